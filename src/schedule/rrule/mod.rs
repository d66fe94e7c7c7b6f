//! Recurrence rules of RFC 5545. A rule is expanded in wall-clock time, and each time is then
//! placed in its zone. Where the RFC leaves room, the times are those of Python's dateutil.

mod days;
mod parts;
mod text;
mod times;

use huey_cron::ClockChange;
use jiff::Timestamp;
use jiff::civil::{DateTime, date};
use jiff::tz::TimeZone;

use self::parts::Parts;
use self::text::Text;
use self::times::Times;
use crate::types::error::Result;

/// The largest `COUNT`. It is limited because every tick counts the rule's times from its start.
const MAX_COUNT: u32 = 100_000;
/// A Monday at midnight.
const DEFAULT_START: DateTime = date(2000, 1, 3).at(0, 0, 0, 0);

/// A rule that fires at least once, in a zone.
#[derive(Clone)]
pub(super) struct Rrule {
    pub zone: TimeZone,
    times: Times,
    count: Option<u32>,
    until: Option<Timestamp>,
    clock_change: ClockChange,
    words: String,
}

impl Rrule {
    /// The rule is in `zone` unless its `DTSTART` has a `TZID`.
    pub fn parse(text: &str, zone: TimeZone) -> Result<Self, String> {
        Self::read(text, zone).map_err(|why| format!("rrule {text:?}: {why}"))
    }

    fn read(text: &str, zone: TimeZone) -> Result<Self, String> {
        let Text { zone, start, until, parts: written } = Text::parse(text, zone)?;
        let parts = Parts::parse(&written)?;
        match parts.count {
            Some(_) if start.is_none() => return Err("COUNT needs a DTSTART to count from".into()),
            Some(count) if count > MAX_COUNT => return Err(format!("COUNT is over {MAX_COUNT}")),
            _ => {}
        }
        let start = start.unwrap_or(DEFAULT_START);
        let times = Times::new(&parts, start);
        times.first().ok_or("it never fires")?;

        let end = until.map(|until| format!(" until {until}")).unwrap_or_default();
        let words = format!("{}, from {start}{end}", parts.words(&written));
        Ok(Self {
            zone,
            times,
            count: parts.count,
            until,
            clock_change: parts.clock_change(),
            words,
        })
    }

    /// The first time after `time`.
    pub fn next(&self, time: Timestamp) -> Option<Timestamp> {
        let next = self.clock_change.next(&self.zone, time, |wall| self.times.after(wall))?;
        let has_ended = self.until.is_some_and(|until| until < next) || self.is_past_count(next);
        (!has_ended).then_some(next)
    }

    fn is_past_count(&self, time: Timestamp) -> bool {
        let all = std::iter::successors(self.times.first(), |wall| self.times.after(*wall));
        let is_earlier = |wall| ClockChange::first_instant(wall, &self.zone) < Some(time);
        self.count.is_some_and(|count| all.take(count as usize).all(is_earlier))
    }

    /// The rule in English.
    pub fn words(&self) -> &str {
        &self.words
    }
}
