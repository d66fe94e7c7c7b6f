//! The parts of a rule, such as `FREQ` and `BYDAY`, with their values checked.

use std::ops::RangeInclusive;

use huey_cron::ClockChange;
use jiff::civil::Weekday;

use crate::types::error::Result;

const WEEKDAYS: [&str; 7] = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"];
/// Each frequency with its name in a rule.
const FREQUENCIES: [(Frequency, &str); 7] = [
    (Frequency::Secondly, "SECONDLY"),
    (Frequency::Minutely, "MINUTELY"),
    (Frequency::Hourly, "HOURLY"),
    (Frequency::Daily, "DAILY"),
    (Frequency::Weekly, "WEEKLY"),
    (Frequency::Monthly, "MONTHLY"),
    (Frequency::Yearly, "YEARLY"),
];

/// The length of a rule's periods, from the shortest to the longest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Frequency {
    Secondly,
    Minutely,
    Hourly,
    Daily,
    Weekly,
    Monthly,
    Yearly,
}

impl Frequency {
    /// The name of one period in English.
    fn period_name(self) -> &'static str {
        match self {
            Self::Secondly => "second",
            Self::Minutely => "minute",
            Self::Hourly => "hour",
            Self::Daily => "day",
            Self::Weekly => "week",
            Self::Monthly => "month",
            Self::Yearly => "year",
        }
    }

    /// The length of a period in seconds, or of one of its days if it is longer than a day.
    pub fn unit(self) -> i64 {
        match self {
            Self::Secondly => 1,
            Self::Minutely => 60,
            Self::Hourly => 3600,
            _ => 86_400,
        }
    }
}

/// An empty list stands for a part that was not given. A negative number counts from the end.
#[derive(Debug, Clone)]
pub(super) struct Parts {
    pub frequency: Frequency,
    pub interval: u32,
    pub count: Option<u32>,
    pub week_start: Weekday,
    pub months: Vec<i64>,
    pub weeks: Vec<i64>,
    pub days_of_year: Vec<i64>,
    pub days_of_month: Vec<i64>,
    /// Days after Easter Sunday. This is an extension by dateutil that RedBeat can store.
    pub days_from_easter: Vec<i64>,
    /// Each weekday with its position within the month or year, as in `2TU`, if it has one.
    pub weekdays: Vec<(Weekday, Option<i64>)>,
    pub hours: Vec<i64>,
    pub minutes: Vec<i64>,
    pub seconds: Vec<i64>,
    pub positions: Vec<i64>,
}

impl Parts {
    pub fn parse(written: &[(String, String)]) -> Result<Self, String> {
        let mut unread: Vec<_> = written.iter().collect();
        let mut take = |names: &[&str]| {
            let found = unread.extract_if(.., |(name, _)| names.contains(&name.as_str())).last();
            found.map(|(name, text)| Part { name, text })
        };
        let mut numbers =
            |name, range| take(&[name]).map_or(Ok(Vec::new()), |part| part.numbers(range));
        let parts = Self {
            months: numbers("BYMONTH", 1..=12)?,
            weeks: numbers("BYWEEKNO", -53..=53)?,
            days_of_year: numbers("BYYEARDAY", -366..=366)?,
            // As in dateutil, day 0 of the month is ignored.
            days_of_month: numbers("BYMONTHDAY", -31..=31)?
                .into_iter()
                .filter(|day| *day != 0)
                .collect(),
            days_from_easter: numbers("BYEASTER", -366..=366)?,
            hours: numbers("BYHOUR", 0..=23)?,
            minutes: numbers("BYMINUTE", 0..=59)?,
            seconds: numbers("BYSECOND", 0..=59)?,
            positions: numbers("BYSETPOS", -366..=366)?,
            frequency: take(&["FREQ"]).ok_or("it has no FREQ")?.frequency()?,
            interval: take(&["INTERVAL"]).map_or(Ok(1), |part| part.positive())?,
            count: take(&["COUNT"]).map(|part| part.positive()).transpose()?,
            week_start: take(&["WKST"]).map_or(Ok(Weekday::Monday), |part| weekday(part.text))?,
            weekdays: take(&["BYDAY", "BYWEEKDAY"])
                .map_or(Ok(Vec::new()), |part| part.weekdays())?,
        };
        match unread.first() {
            Some((name, _)) => Err(format!("a rule has no part {name}")),
            None => Ok(parts),
        }
    }

    /// A rule that only says "every so many minutes" or "every hour" follows the clock, as a cron
    /// line with a star does. A rule with a count does not, or it could fire more often than that.
    pub fn clock_change(&self) -> ClockChange {
        let period = self.frequency.unit() * i64::from(self.interval);
        let any_minute = period < 3600 && self.minutes.is_empty();
        let any_hour = period <= 3600 && self.hours.is_empty();
        if (any_minute || any_hour) && self.count.is_none() {
            ClockChange::FollowClock
        } else {
            ClockChange::FireOnce
        }
    }

    /// The parts in English, in the order in which they were written.
    pub fn words(&self, written: &[(String, String)]) -> String {
        let period = self.frequency.period_name();
        let mut words = match self.interval {
            1 => format!("Every {period}"),
            interval => format!("Every {interval} {period}s"),
        };
        for (name, values) in written.iter().filter(|(_, values)| !values.is_empty()) {
            let (before, after) = match name.as_str() {
                "BYDAY" | "BYWEEKDAY" => ("on", ""),
                "BYMONTH" => ("in month", ""),
                "BYMONTHDAY" => ("on day", " of the month"),
                "BYYEARDAY" => ("on day", " of the year"),
                "BYEASTER" => ("on day", " from Easter"),
                "BYWEEKNO" => ("in week", ""),
                "BYHOUR" => ("at hour", ""),
                "BYMINUTE" => ("at minute", ""),
                "BYSECOND" => ("at second", ""),
                "BYSETPOS" => ("only number", " of those"),
                "COUNT" => ("for", " times"),
                _ => continue,
            };
            words += &format!(", {before} {values}{after}");
        }
        words
    }
}

/// One `NAME=text` of a rule.
struct Part<'a> {
    name: &'a str,
    text: &'a str,
}

impl Part<'_> {
    fn items(&self) -> impl Iterator<Item = &str> {
        self.text.split(',').filter(|item| !item.is_empty())
    }

    fn frequency(&self) -> Result<Frequency, String> {
        let found = FREQUENCIES.iter().find(|(_, name)| *name == self.text);
        found.map(|(frequency, _)| *frequency).ok_or_else(|| {
            format!(
                "FREQ={} is none of {}",
                self.text,
                FREQUENCIES.map(|(_, name)| name).join(", ")
            )
        })
    }

    fn positive(&self) -> Result<u32, String> {
        let number = self.text.parse().ok().filter(|number| *number > 0);
        number.ok_or_else(|| format!("{} must be a whole number of at least 1", self.name))
    }

    /// The numbers in order, each once.
    fn numbers(&self, range: RangeInclusive<i64>) -> Result<Vec<i64>, String> {
        let mut numbers =
            self.items().map(|item| self.number(item, &range)).collect::<Result<Vec<_>, _>>()?;
        numbers.sort_unstable();
        numbers.dedup();
        Ok(numbers)
    }

    fn number(&self, item: &str, range: &RangeInclusive<i64>) -> Result<i64, String> {
        let name = self.name;
        let min = range.start();
        let max = range.end();
        match item.parse() {
            Ok(0) if *min < 0 && !["BYEASTER", "BYMONTHDAY"].contains(&name) => {
                Err(format!("{name} counts from 1, or back from -1, and cannot be 0"))
            }
            Ok(number) if range.contains(&number) => Ok(number),
            _ => Err(format!("{name} has {item}, which is not a number from {min} to {max}")),
        }
    }

    fn weekdays(&self) -> Result<Vec<(Weekday, Option<i64>)>, String> {
        let read = |item: &str| {
            let name = item.trim_start_matches(|c: char| "+-0123456789".contains(c));
            let number = match &item[..item.len() - name.len()] {
                "" | "0" => None,
                number => Some(self.number(number, &(-53..=53))?),
            };
            Ok((weekday(name)?, number))
        };
        self.items().map(read).collect()
    }
}

fn weekday(name: &str) -> Result<Weekday, String> {
    let found = Weekday::Monday.cycle_forward().zip(WEEKDAYS).find(|(_, known)| *known == name);
    found.map(|(day, _)| day).ok_or_else(|| format!("{name:?} is none of {}", WEEKDAYS.join(", ")))
}
