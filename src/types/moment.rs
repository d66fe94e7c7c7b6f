//! The types that stand for a point in time.

use std::time::SystemTime;

use crate::types::error::Result;

/// A point in time: a [`SystemTime`] or anything that converts into one, as chrono's `DateTime`
/// does. With the `chrono` feature, also a `NaiveDateTime`, taken as local.
///
/// The `Kind` parameter only keeps those implementations from overlapping, and is always inferred.
pub trait Moment<Kind> {
    /// Converts this value to a `SystemTime`.
    fn time(self) -> SystemTime;
}

impl<T: Into<SystemTime>> Moment<SystemTime> for T {
    fn time(self) -> SystemTime {
        self.into()
    }
}

/// A time in an hour that a clock change skips is read as an hour later. A time in a repeated hour
/// is read as its first occurrence.
#[cfg(feature = "chrono")]
impl Moment<chrono::NaiveDateTime> for chrono::NaiveDateTime {
    fn time(self) -> SystemTime {
        use jiff::tz::TimeZone;

        let as_if_utc = SystemTime::from(self.and_utc());
        let local = jiff::Timestamp::try_from(as_if_utc)
            .and_then(|time| TimeZone::system().to_timestamp(TimeZone::UTC.to_datetime(time)))
            .and_then(SystemTime::try_from);
        // The conversion fails only for a year beyond 9999, where the zone makes no difference.
        local.unwrap_or(as_if_utc)
    }
}

/// Parses a time in RFC 3339. A date or time without an offset is read in `zone`.
pub fn parse_time(text: &str, zone: &str) -> Result<SystemTime, String> {
    let text = text.trim();
    let zone = huey_cron::zone(zone)?;
    let time = text.parse().or_else(|_| zone.to_timestamp(text.parse()?));
    time.and_then(SystemTime::try_from)
        .map_err(|_| format!("{text:?} is not a time such as 2030-01-31T09:00:00Z"))
}

/// Formats a time for people to read, in `zone`.
pub fn local_time(time: SystemTime, zone: &str) -> String {
    let time = jiff::Timestamp::try_from(time).unwrap_or_default();
    let zone = huey_cron::zone(zone).unwrap_or(jiff::tz::TimeZone::UTC);
    time.to_zoned_datetime(zone).strftime("%a %d %b %Y %H:%M:%S %Z").to_string()
}

/// Serializes times as RFC 3339 in UTC.
pub(crate) mod rfc3339 {
    use std::time::SystemTime;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn text(time: SystemTime) -> String {
        jiff::Timestamp::try_from(time).unwrap_or(jiff::Timestamp::MAX).to_string()
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Option<SystemTime>, D::Error> {
        let text = Option::<String>::deserialize(from)?;
        text.map(|text| super::parse_time(&text, "UTC").map_err(D::Error::custom)).transpose()
    }

    pub fn serialize<S: Serializer>(
        time: &(impl Into<Option<SystemTime>> + Copy),
        to: S,
    ) -> Result<S::Ok, S::Error> {
        (*time).into().map(text).serialize(to)
    }
}
