//! The wall-clock times of a rule, counted here in seconds since 1970.
//!
//! A rule uses every `INTERVAL`th period from its start. A period consists of units: its days, or
//! itself if it is shorter than a day. The `BY` parts for a unit or anything longer say which units
//! are used, and the shorter ones give the times within each unit.

use std::ops::Range;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, date};

use crate::schedule::rrule::days::allows;
use crate::schedule::rrule::parts::{Frequency, Parts};

const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
const DAY: i64 = 86_400;
const WEEK: i64 = 7 * DAY;
/// A search gives up after looking at this many units. That is more than the days of the 400 years
/// after which the calendar repeats.
const MAX_UNITS: i64 = 300_000;

#[derive(Clone)]
pub(super) struct Times {
    parts: Parts,
    start: i64,
    /// The times within a unit, as seconds from its start, in order.
    offsets: Vec<i64>,
}

impl Times {
    pub fn new(parts: &Parts, start: DateTime) -> Self {
        let mut parts = parts.clone();
        parts.default_days_from(start.date());
        let mut offsets = vec![0];
        for (values, of_start, length) in [
            (&parts.hours, start.hour(), 3600),
            (&parts.minutes, start.minute(), 60),
            (&parts.seconds, start.second(), 1),
        ] {
            if length < parts.frequency.unit() {
                let values = if values.is_empty() { &[of_start.into()][..] } else { values };
                let within = |offset| values.iter().map(move |value| offset + value * length);
                offsets = offsets.into_iter().flat_map(within).collect();
            }
        }
        Self { parts, start: seconds(start), offsets }
    }

    pub fn first(&self) -> Option<DateTime> {
        self.search(self.start).and_then(wall)
    }

    pub fn after(&self, time: DateTime) -> Option<DateTime> {
        self.search(self.start.max(seconds(time) + 1)).and_then(wall)
    }

    /// The first time at or after `from`.
    fn search(&self, mut from: i64) -> Option<i64> {
        let unit = self.parts.frequency.unit();
        let interval = i64::from(self.parts.interval);
        let first_period = self.period_at(self.start)?;
        let mut units_left = MAX_UNITS;
        while units_left > 0 {
            let number = self.period_at(from)?;
            let period = self.period(number + (first_period - number).rem_euclid(interval))?;
            let found = if self.parts.positions.is_empty() {
                self.first_in(&period, from)
            } else {
                self.first_position_in(&period, from)
            };
            if found.is_some() {
                return found;
            }
            units_left -= (period.end - period.start) / unit;
            from = period.end.max(self.refused_until(period.start).unwrap_or(period.end));
        }
        None
    }

    fn first_in(&self, period: &Range<i64>, from: i64) -> Option<i64> {
        let unit_of_from = from - from.rem_euclid(self.parts.frequency.unit());
        self.units(period.start.max(unit_of_from)..period.end).find_map(|unit| {
            let passed = self.offsets.partition_point(|offset| unit + offset < from);
            Some(unit + self.offsets.get(passed)?)
        })
    }

    /// `BYSETPOS` picks from all the times of a period, including those that have passed.
    fn first_position_in(&self, period: &Range<i64>, from: i64) -> Option<i64> {
        // In dateutil, the first week of a rule begins on the day of its start.
        let first_unit = match self.parts.frequency {
            Frequency::Weekly => period.start.max(self.start - self.start.rem_euclid(DAY)),
            _ => period.start,
        };
        let units: Vec<_> = self.units(first_unit..period.end).collect();
        let per_unit = self.offsets.len();
        let time_at = |&position: &i64| {
            let count = (units.len() * per_unit) as i64;
            let index = if position > 0 { position - 1 } else { count + position };
            let index = usize::try_from(index).ok()?;
            Some(units.get(index / per_unit)? + self.offsets[index % per_unit])
        };
        self.parts.positions.iter().filter_map(time_at).filter(|time| *time >= from).min()
    }

    /// The starts of the units in `range` that the rule uses.
    fn units(&self, range: Range<i64>) -> impl Iterator<Item = i64> {
        let starts = range.step_by(self.parts.frequency.unit() as usize);
        starts.filter(|start| self.refused_until(*start).is_none())
    }

    /// If the rule excludes the unit at `start`, returns the end of the excluded day, hour, minute
    /// or second, so that a search can skip to there.
    fn refused_until(&self, start: i64) -> Option<i64> {
        let end_of = |length: i64| start - start.rem_euclid(length) + length;
        let Some(time) = wall(start).filter(|time| self.parts.allows_day(time.date())) else {
            return Some(end_of(DAY));
        };
        let Parts { hours, minutes, seconds, frequency, .. } = &self.parts;
        [(hours, time.hour(), 3600), (minutes, time.minute(), 60), (seconds, time.second(), 1)]
            .into_iter()
            .find(|&(part, value, length)| {
                length >= frequency.unit() && !allows(part, value.into())
            })
            .map(|(.., length)| end_of(length))
    }

    /// The number of the period that contains `time`. Consecutive periods have consecutive numbers.
    fn period_at(&self, time: i64) -> Option<i64> {
        let day = wall(time)?;
        Some(match self.parts.frequency {
            Frequency::Yearly => day.year().into(),
            Frequency::Monthly => i64::from(day.year()) * 12 + i64::from(day.month() - 1),
            Frequency::Weekly => (time - self.week_zero()).div_euclid(WEEK),
            shorter => time.div_euclid(shorter.unit()),
        })
    }

    fn period(&self, number: i64) -> Option<Range<i64>> {
        let month_start = |month: i64| {
            let year = month.div_euclid(12).try_into().ok()?;
            Some(seconds(Date::new(year, month.rem_euclid(12) as i8 + 1, 1).ok()?.into()))
        };
        let start = |number: i64| match self.parts.frequency {
            Frequency::Yearly => month_start(number * 12),
            Frequency::Monthly => month_start(number),
            Frequency::Weekly => Some(self.week_zero() + number * WEEK),
            shorter => Some(number * shorter.unit()),
        };
        Some(start(number)?..start(number + 1)?)
    }

    /// The start of the first week that begins in 1970.
    fn week_zero(&self) -> i64 {
        i64::from(self.parts.week_start.since(EPOCH.weekday())) * DAY
    }
}

fn seconds(time: DateTime) -> i64 {
    time.duration_since(EPOCH).as_secs()
}

fn wall(seconds: i64) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::from_secs(seconds)).ok()
}
