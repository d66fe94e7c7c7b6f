//! When a schedule entry fires, as it is written down.

use std::fmt;
use std::time::{Duration, SystemTime};

use huey_cron::{Cron, split_zone};
use huey_storage::Time;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::schedule::rrule::Rrule;
use crate::schedule::ticks::Ticks;
use crate::types::error::{Error, Result};
use crate::types::moment::{Moment, rfc3339};
use crate::types::options::seconds;

/// What the `M` of a duration such as `15M` stands for.
const AVERAGE_MONTH: Duration = Duration::from_secs(2_630_016);

/// When a schedule entry fires. It is checked when it is used.
///
/// A fixed time in an hour that a clock change skips fires once, when the gap ends. One in an hour
/// that is repeated fires once, the first time round.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[must_use]
pub struct Rule {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) cron: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none", with = "seconds")]
    pub(super) every: Option<Duration>,
    #[serde(skip_serializing_if = "Option::is_none", with = "rfc3339")]
    pub(super) at: Option<SystemTime>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) rrule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) tz: Option<String>,
}

impl Rule {
    /// Five fields, six with the seconds first, or a name such as `@daily`. If both the day of the
    /// month and the day of the week are given, either will do, as in cron. A leading
    /// `CRON_TZ=Asia/Tokyo` sets the zone.
    pub fn cron(expression: impl Into<String>) -> Self {
        Self { cron: Some(expression.into()), ..Self::default() }
    }

    /// An interval of at least a second, counted from when the entry is first seen.
    pub fn every(interval: Duration) -> Self {
        Self { every: Some(interval), ..Self::default() }
    }

    /// Once.
    pub fn at<K>(time: impl Moment<K>) -> Self {
        Self { at: Some(Time::from(time.time()).into()), ..Self::default() }
    }

    /// An RFC 5545 rule such as `FREQ=WEEKLY;INTERVAL=2;BYDAY=TU;BYHOUR=9`, after an optional
    /// `DTSTART` line. Without one it counts from Monday, 3 January 2000, at midnight.
    pub fn rrule(rule: impl Into<String>) -> Self {
        Self { rrule: Some(rule.into()), ..Self::default() }
    }

    /// The zone of its times of day: an IANA name, or an offset such as `-03:00`. The default is UTC.
    pub fn tz(self, zone: impl Into<String>) -> Self {
        Self { tz: Some(zone.into()), ..self }
    }

    /// The times after `time`, as far as there are any.
    pub fn after<K, M: Moment<K>>(
        &self,
        time: M,
    ) -> Result<impl Iterator<Item = SystemTime> + use<K, M>> {
        let ticks = self.ticks().map_err(Error::Invalid)?;
        let first = ticks.next(time.time().into());
        Ok(std::iter::successors(first, move |last| ticks.next(*last)).map(SystemTime::from))
    }

    /// The rule in English.
    pub fn describe(&self) -> Result<String> {
        Ok(match self.ticks().map_err(Error::Invalid)? {
            Ticks::Cron(cron) => format!("{} ({})", cron.words(), self.zone_name()),
            Ticks::Rrule(rule) => format!("{} ({})", rule.words(), self.zone_name()),
            Ticks::Every(every) => {
                format!("Every {:#}", jiff::SignedDuration::try_from(every).unwrap_or_default())
            }
            Ticks::At(time) => format!("Once, at {}", rfc3339::text(time.into())),
        })
    }

    /// The zone of a valid rule, whether it was given by [`tz`](Self::tz) or in the rule's text.
    pub(crate) fn zone_name(&self) -> String {
        huey_cron::zone_name(&match self.ticks() {
            Ok(Ticks::Rrule(rule)) => rule.zone,
            _ => self.zone().unwrap_or(TimeZone::UTC),
        })
    }

    /// What a valid rule does that its writer probably did not mean.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let cron = self.cron.iter().flat_map(|line| huey_cron::cron_warnings(split_zone(line).1));
        let zone = self.zone().ok().as_ref().and_then(huey_cron::zone_warning);
        let months = self.every.filter(|every| every.as_nanos() % AVERAGE_MONTH.as_nanos() == 0);
        let months = months.map(|every| {
            let count = every.as_secs() / AVERAGE_MONTH.as_secs();
            format!(
                "{count}M means {count} months of 30.44 days; write {count}m for minutes, \
                 or use a cron rule for calendar months"
            )
        });
        cron.chain(zone).chain(months).collect()
    }

    /// Checks the rule, and returns what computes its times.
    pub(super) fn ticks(&self) -> Result<Ticks, String> {
        let zone = self.zone()?;
        match (&self.cron, self.every, self.at, &self.rrule) {
            (Some(line), None, None, None) => {
                let (_, expression) = huey_cron::split_zone(line);
                Ok(Ticks::Cron(Cron::parse(expression, zone)?.into()))
            }
            (None, Some(every), None, None) if every.as_secs() > 0 => Ok(Ticks::Every(every)),
            (None, Some(_), None, None) => Err("`every` must be at least one second".into()),
            (None, None, Some(time), None) => Ok(Ticks::At(time.into())),
            (None, None, None, Some(text)) => Ok(Ticks::Rrule(Rrule::parse(text, zone)?.into())),
            _ => Err("a rule has exactly one of `cron`, `every`, `at` and `rrule`".into()),
        }
    }

    pub(super) fn zone(&self) -> Result<TimeZone, String> {
        let in_line = self.cron.as_deref().and_then(|line| split_zone(line).0);
        let zone = huey_cron::zone(in_line.or(self.tz.as_deref()).unwrap_or("UTC"))?;
        match (in_line, &self.tz) {
            (Some(in_line), Some(given)) if huey_cron::zone(given)? != zone => {
                Err(format!("its cron line has the zone {in_line}, but its `tz` is {given}"))
            }
            _ => Ok(zone),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let zone = self.tz.as_deref().unwrap_or("UTC");
        match self {
            Self { cron: Some(line), .. } if split_zone(line).0.is_some() => {
                write!(f, "cron {line}")
            }
            Self { cron: Some(expression), .. } => write!(f, "cron {expression}, {zone}"),
            Self { every: Some(every), .. } => write!(f, "every {every:?}"),
            Self { at: Some(time), .. } => write!(f, "at {}", rfc3339::text(*time)),
            Self { rrule: Some(rule), .. } => {
                f.write_str(&rule.split_whitespace().collect::<Vec<_>>().join(" "))
            }
            _ => f.write_str("never"),
        }
    }
}

/// A cron rule by field. See [`crontab`].
#[derive(Debug, Clone)]
#[must_use]
pub struct Crontab([String; 5]);

/// Every minute, until its fields are narrowed. Unlike in [`Rule::cron`], a day must match both
/// the day of the month and the day of the week, as in huey and Celery.
///
/// ```
/// let friday_the_13th: huey::Rule = huey::crontab().minute(0).hour(9).day(13).day_of_week("fri").into();
/// ```
pub fn crontab() -> Crontab {
    Crontab(["*"; 5].map(String::from))
}

macro_rules! fields {
    ($($(#[$doc:meta])* $name:ident = $index:literal;)*) => {
        impl Crontab {$(
            $(#[$doc])*
            pub fn $name(mut self, field: impl fmt::Display) -> Self {
                self.0[$index] = field.to_string().split_whitespace().collect();
                self
            }
        )*}
    };
}

fields! {
    /// From 0 to 59. Each field takes a number, or text such as `"*/15"`, `"9-17"` or `"1,15"`.
    minute = 0;
    /// From 0 to 23.
    hour = 1;
    /// The day of the month, from 1 to 31, or `"L"` for the last.
    day = 2;
    /// From 1 to 12, or by name.
    month = 3;
    /// From 0 for Sunday, or by name.
    day_of_week = 4;
}

impl Crontab {
    /// The rule, in an IANA zone.
    pub fn tz(self, zone: impl Into<String>) -> Rule {
        Rule::from(self).tz(zone)
    }
}

impl From<Crontab> for Rule {
    fn from(Crontab([minute, hour, day, month, weekday]): Crontab) -> Self {
        let both = if day == "*" || weekday == "*" { "" } else { "+" };
        Self::cron(format!("{minute} {hour} {day} {month} {both}{weekday}"))
    }
}
