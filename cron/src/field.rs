//! One field of an expression, as people type it.

pub struct Field {
    pub name: &'static str,
    pub least: u32,
    pub most: u32,
    /// For each value from the least. Any start of one with three letters or more will do.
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
    Field { name: "second", least: 0, most: 59, names: &[] },
    Field { name: "minute", least: 0, most: 59, names: &[] },
    Field { name: "hour", least: 0, most: 23, names: &[] },
    Field { name: "day", least: 1, most: 31, names: &[] },
    Field { name: "month", least: 1, most: 12, names: &MONTHS },
    // Sunday is 7 too.
    Field { name: "day of the week", least: 0, most: 7, names: &DAYS },
];

impl Field {
    pub fn plain(&self, text: &str) -> Result<String, String> {
        let (both, list) = text.strip_prefix('+').map_or(("", text), |list| ("+", list));
        let items = list.split(',').map(|item| self.item(item)).collect::<Result<Vec<_>, _>>()?;
        Ok([both, &items.join(",")].concat())
    }

    fn item(&self, item: &str) -> Result<String, String> {
        let (range, rest) = item.split_at(item.find(['/', '#']).unwrap_or(item.len()));
        let Some((from, to)) = range.split_once('-').filter(|(from, _)| *from != "l") else {
            // The last such day of the week, or the working day nearest to a day of the month.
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
        let step = if rest.is_empty() {
            Some(1)
        } else {
            rest.strip_prefix('/').and_then(|it| it.parse().ok())
        };
        let step = step.filter(|step| *step > 0).ok_or(format!("{item:?} has no usable step"))?;
        let last = if self.names == DAYS { 6 } else { self.most };
        let values = (from..=last).chain(self.least..=to).step_by(step);
        Ok(values.map(|value| value.to_string()).collect::<Vec<_>>().join(","))
    }

    fn value(&self, text: &str) -> Result<u32, String> {
        let Self { name, least, most, names } = self;
        match text.parse() {
            Ok(value) if (*least..=*most).contains(&value) => Ok(value),
            Ok(value) => Err(format!("{name} {value} is outside {least}-{most}")),
            Err(_) => {
                let found =
                    (*least..).zip(*names).find(|(_, it)| text.len() >= 3 && it.starts_with(text));
                found.map(|(value, _)| value).ok_or(format!("{text:?} is no {name}"))
            }
        }
    }
}
