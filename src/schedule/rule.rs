//! The rule of a schedule entry, in the form in which users write it.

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

/// When a schedule entry fires. A rule is checked when it is used, and not when it is made.
///
/// If a clock change skips a fixed time, that time fires once, at the end of the gap. If a clock
/// change repeats a fixed time, only the first occurrence fires.
///
/// ```
/// use std::time::{Duration, UNIX_EPOCH};
///
/// let nightly = huey::Rule::cron("0 3 * * *");
/// let first = nightly.after(UNIX_EPOCH)?.next();
/// assert_eq!(first, Some(UNIX_EPOCH + Duration::from_secs(3 * 3600)));
/// # Ok::<(), huey::Error>(())
/// ```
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
    /// A cron expression: five fields, six with the seconds first, or a name such as `@daily`. If
    /// both the day of the month and the day of the week are given, a day that matches either
    /// fires, as in cron. A leading `CRON_TZ=Asia/Tokyo` sets the zone.
    pub fn cron(expression: impl Into<String>) -> Self {
        Self { cron: Some(expression.into()), ..Self::default() }
    }

    /// An interval of at least a second, counted from when the entry is first seen.
    pub fn every(interval: Duration) -> Self {
        Self { every: Some(interval), ..Self::default() }
    }

    /// Fires once, at `time`.
    pub fn at<K>(time: impl Moment<K>) -> Self {
        Self { at: Some(Time::from(time.time()).into()), ..Self::default() }
    }

    /// An RFC 5545 rule such as `FREQ=WEEKLY;INTERVAL=2;BYDAY=TU;BYHOUR=9`, after an optional
    /// `DTSTART` line. Without that line the rule counts from Monday, 3 January 2000, at midnight.
    pub fn rrule(rule: impl Into<String>) -> Self {
        Self { rrule: Some(rule.into()), ..Self::default() }
    }

    /// Sets the rule's time zone: an IANA name, or an offset such as `-03:00`. The default is UTC.
    pub fn tz(self, zone: impl Into<String>) -> Self {
        Self { tz: Some(zone.into()), ..self }
    }

    /// The times after `time` at which the rule fires, in order.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the rule or its time zone is invalid.
    pub fn after<K, M: Moment<K>>(
        &self,
        time: M,
    ) -> Result<impl Iterator<Item = SystemTime> + use<K, M>> {
        let ticks = self.ticks().map_err(Error::Invalid)?;
        let first = ticks.next(time.time().into());
        Ok(std::iter::successors(first, move |last| ticks.next(*last)).map(SystemTime::from))
    }

    /// The rule in English.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the rule or its time zone is invalid.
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

    /// Warnings about a rule that is valid, but probably does not do what its author meant.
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

    /// Checks and parses the rule.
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
pub struct Crontab {
    minute: String,
    hour: String,
    day: String,
    month: String,
    day_of_week: String,
}

/// Builds a cron rule field by field. Each field starts as `*`, so the rule fires every minute
/// until you narrow it. Unlike in [`Rule::cron`], a day must match both the day of the month and
/// the day of the week, as in huey and Celery.
///
/// ```
/// let friday_the_13th: huey::Rule = huey::crontab().minute(0).hour(9).day(13).day_of_week("fri").into();
/// ```
pub fn crontab() -> Crontab {
    let any = || String::from("*");
    Crontab { minute: any(), hour: any(), day: any(), month: any(), day_of_week: any() }
}

macro_rules! fields {
    ($($(#[$doc:meta])* $name:ident;)*) => {
        impl Crontab {$(
            $(#[$doc])*
            pub fn $name(mut self, field: impl fmt::Display) -> Self {
                self.$name = field.to_string().split_whitespace().collect();
                self
            }
        )*}
    };
}

fields! {
    /// The minute, from 0 to 59. Each field takes a number, or text such as
    /// `"*/15"`, `"9-17"` or `"1,15"`.
    minute;
    /// The hour, from 0 to 23.
    hour;
    /// The day of the month, from 1 to 31, or `"L"` for the last.
    day;
    /// The month, from 1 to 12 or by name.
    month;
    /// The day of the week, from 0 for Sunday or by name.
    day_of_week;
}

impl Crontab {
    /// The rule, in an IANA zone.
    pub fn tz(self, zone: impl Into<String>) -> Rule {
        Rule::from(self).tz(zone)
    }
}

impl From<Crontab> for Rule {
    fn from(Crontab { minute, hour, day, month, day_of_week }: Crontab) -> Self {
        // A `+` before the day of the week makes a day match both fields, instead of either.
        let both = if day == "*" || day_of_week == "*" { "" } else { "+" };
        Self::cron(format!("{minute} {hour} {day} {month} {both}{day_of_week}"))
    }
}
