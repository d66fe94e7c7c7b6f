//! Parses one field of a cron expression, and rewrites it in the plain form that croner takes.

pub struct Field {
    pub name: &'static str,
    pub min: u32,
    pub max: u32,
    /// The name of each value, starting with `min`. A name may be shortened to three letters or
    /// more.
    names: &'static [&'static str],
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
pub const DAYS: [&str; 7] =
    ["sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday"];

pub const FIELDS: [Field; 6] = [
    Field { name: "second", min: 0, max: 59, names: &[] },
    Field { name: "minute", min: 0, max: 59, names: &[] },
    Field { name: "hour", min: 0, max: 23, names: &[] },
    Field { name: "day", min: 1, max: 31, names: &[] },
    Field { name: "month", min: 1, max: 12, names: &MONTHS },
    // Both 0 and 7 are Sunday.
    Field { name: "day of the week", min: 0, max: 7, names: &DAYS },
];

impl Field {
    /// Rewrites the field with numbers in place of names, and lists in place of ranges that wrap
    /// around.
    pub fn plain(&self, text: &str) -> Result<String, String> {
        let (both, list) = text.strip_prefix('+').map_or(("", text), |list| ("+", list));
        let items = list.split(',').map(|item| self.item(item)).collect::<Result<Vec<_>, _>>()?;
        Ok([both, &items.join(",")].concat())
    }

    fn item(&self, item: &str) -> Result<String, String> {
        let (range, rest) = item.split_at(item.find(['/', '#']).unwrap_or(item.len()));
        let Some((from, to)) = range.split_once('-').filter(|(from, _)| *from != "l") else {
            // A trailing `l` means the last such weekday of the month. A trailing `w` means the
            // working day nearest to that day of the month.
            let marked = range.strip_suffix(['l', 'w']).filter(|_| self.value(range).is_err());
            return match (range, marked) {
                ("*" | "?" | "l" | "lw", _) => Ok(item.into()),
                (_, Some(value)) => Ok(format!("{}{}", self.value(value)?, &item[value.len()..])),
                _ if range.starts_with("l-") => Ok(item.into()),
                _ => Ok(format!("{}{rest}", self.value(range)?)),
            };
        };
        let (from, to) = (self.value(from)?, self.value(to)?);
        if from <= to {
            return Ok(format!("{from}-{to}{rest}"));
        }
        // The range wraps around, as `fri-mon` does, so its values are listed one by one.
        let step = if rest.is_empty() {
            Some(1)
        } else {
            rest.strip_prefix('/').and_then(|it| it.parse().ok())
        };
        let step = step.filter(|step| *step > 0).ok_or(format!("{item:?} has no usable step"))?;
        let last = if self.names == DAYS { 6 } else { self.max };
        let values = (from..=last).chain(self.min..=to).step_by(step);
        Ok(values.map(|value| value.to_string()).collect::<Vec<_>>().join(","))
    }

    fn value(&self, text: &str) -> Result<u32, String> {
        let Self { name, min, max, names } = self;
        match text.parse() {
            Ok(value) if (*min..=*max).contains(&value) => Ok(value),
            Ok(value) => Err(format!("{name} {value} is outside {min}-{max}")),
            Err(_) => {
                let found =
                    (*min..).zip(*names).find(|(_, it)| text.len() >= 3 && it.starts_with(text));
                found.map(|(value, _)| value).ok_or(format!("{text:?} is no {name}"))
            }
        }
    }
}
