//! Which days a rule allows.

use jiff::ToSpan;
use jiff::civil::{Date, Weekday};

use crate::schedule::rrule::parts::{Frequency, Parts};

impl Parts {
    /// If the rule names no day, gives it the day of `start` within each period.
    pub fn default_days_from(&mut self, start: Date) {
        let numbered =
            [&self.weeks, &self.days_of_year, &self.days_of_month, &self.days_from_easter];
        if !self.weekdays.is_empty() || numbered.iter().any(|list| !list.is_empty()) {
            return;
        }
        if self.frequency == Frequency::Weekly {
            self.weekdays = vec![(start.weekday(), None)];
        }
        if self.frequency >= Frequency::Monthly {
            self.days_of_month = vec![start.day().into()];
        }
        if self.frequency == Frequency::Yearly && self.months.is_empty() {
            self.months = vec![start.month().into()];
        }
    }

    pub fn allows_day(&self, day: Date) -> bool {
        allows(&self.months, day.month().into())
            && allows_position(&self.days_of_month, || in_month(day))
            && allows_position(&self.days_of_year, || in_year(day))
            && allows_position(&self.weeks, || week_in_year(day, self.week_start))
            && (self.weekdays.is_empty() || self.names_weekday(day))
            && (self.days_from_easter.is_empty()
                || self.days_from_easter.contains(&from_easter(day)))
    }

    /// The number in `2TU` counts within the month, or within the year in a yearly rule without
    /// `BYMONTH`. It has no effect in a rule with shorter periods.
    fn names_weekday(&self, day: Date) -> bool {
        let (position, days) = match self.frequency {
            Frequency::Yearly if self.months.is_empty() => in_year(day),
            _ => in_month(day),
        };
        let numbers = [(position - 1) / 7 + 1, -((days - position) / 7 + 1)];
        let has_number = |number| self.frequency < Frequency::Monthly || numbers.contains(&number);
        self.weekdays
            .iter()
            .any(|&(weekday, number)| weekday == day.weekday() && number.is_none_or(has_number))
    }
}

/// Whether a part has `value`, or was not given.
pub(super) fn allows(part: &[i64], value: i64) -> bool {
    part.is_empty() || part.contains(&value)
}

/// Like [`allows`], for a position that the part may count from either end. `position` returns the
/// position from 1, and the number of positions.
fn allows_position(part: &[i64], position: impl FnOnce() -> (i64, i64)) -> bool {
    part.is_empty() || {
        let (position, count) = position();
        part.contains(&position) || part.contains(&(position - count - 1))
    }
}

fn in_month(day: Date) -> (i64, i64) {
    (day.day().into(), day.days_in_month().into())
}

fn in_year(day: Date) -> (i64, i64) {
    (day.day_of_year().into(), day.days_in_year().into())
}

/// The number of a day's week, and the number of weeks in that week's year. A week belongs to the
/// year that has its fourth day.
fn week_in_year(day: Date, week_start: Weekday) -> (i64, i64) {
    let fourth = day.saturating_add((3 - i64::from(day.weekday().since(week_start))).days());
    let (position, days) = in_year(fourth);
    let week = (position - 1) / 7 + 1;
    (week, week + (days - position) / 7)
}

/// How many days `day` is after Easter Sunday of its year, by the Gregorian computus.
fn from_easter(day: Date) -> i64 {
    let year = i64::from(day.year());
    let golden_number = year % 19;
    let century = year / 100;
    let correction = century - century / 4 - (8 * century + 13) / 25;
    let moon = (19 * golden_number + 15 + correction) % 30;
    let moon = moon - i64::from(moon == 29 || (moon == 28 && golden_number > 10));
    // The Paschal full moon is `moon` days after 21 March, and Easter is the Sunday after it.
    let full_moon = 80 + i64::from(day.in_leap_year()) + moon;
    let since_full_moon = i64::from(day.day_of_year()) - full_moon;
    let weekday = i64::from(day.weekday().to_sunday_zero_offset());
    since_full_moon - (7 - (weekday - since_full_moon).rem_euclid(7))
}
