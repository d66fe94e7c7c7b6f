//! RFC 5545 rules. The rrule crate expands them in wall-clock time only, since its zone data is
//! frozen, and jiff then places each time in the zone.

use jiff::Timestamp;
use jiff::civil::{DateTime, date};
use jiff::tz::{AmbiguousOffset, TimeZone};
use rrule::{Frequency, RRule, Tz, Unvalidated};

/// A rule with a count is walked from its start at every tick.
const MOST_COUNTED: u32 = 100_000;

#[derive(Clone)]
pub(super) struct Recurring {
    rule: RRule<Unvalidated>,
    /// Its parts, apart from `UNTIL`.
    parts: Vec<String>,
    start: DateTime,
    until: Option<Timestamp>,
    zone: TimeZone,
}

impl Recurring {
    pub fn parse(text: &str, zone: TimeZone) -> Result<Self, String> {
        Self::read(text, zone).map_err(|why| format!("rrule {text:?}: {why}"))
    }

    fn read(text: &str, mut zone: TimeZone) -> Result<Self, String> {
        let (mut start, mut parts) = (None, Vec::new());
        for line in text.replace("\\n", " ").to_uppercase().split_whitespace() {
            match line.rsplit_once(':').unwrap_or(("RRULE", line)) {
                ("RRULE", rule) if parts.is_empty() => {
                    parts.extend(rule.split_terminator(';').map(String::from))
                }
                (head, time) if head.starts_with("DTSTART") => {
                    if let Some(name) = head.split(';').find_map(|it| it.strip_prefix("TZID=")) {
                        zone = huey_cron::zone(name)?;
                    }
                    start = Some(wall(time, &zone)?);
                }
                _ => return Err("it takes one rule and a DTSTART, and no other lines".into()),
            }
        }
        let until = parts.extract_if(.., |part| part.starts_with("UNTIL=")).last().map(|part| {
            let time = &part["UNTIL=".len()..];
            let time = if time.len() == 8 { format!("{time}T235959") } else { time.into() };
            place(wall(&time, &zone)?, &zone).ok_or("UNTIL is out of range".to_owned())
        });
        let rule: RRule<Unvalidated> =
            parts.join(";").parse().map_err(|error| format!("{error}"))?;
        match rule.get_count() {
            Some(_) if start.is_none() => return Err("COUNT needs a DTSTART to count from".into()),
            Some(count) if count > MOST_COUNTED => {
                return Err(format!("COUNT is over {MOST_COUNTED}"));
            }
            _ if rule.get_interval() == 0 => return Err("INTERVAL must be at least 1".into()),
            _ => {}
        }
        let start = start.unwrap_or(date(2000, 1, 3).at(0, 0, 0, 0));
        let recurring = Self { rule, parts, start, until: until.transpose()?, zone };
        recurring.expand(seconds(start))?.next().ok_or("it never fires")?;
        Ok(recurring)
    }

    /// Its wall-clock times as if it had started at `start`.
    fn expand(&self, start: i64) -> Result<impl Iterator<Item = i64> + use<>, String> {
        let start = chrono::DateTime::from_timestamp(start, 0).ok_or("DTSTART is out of range")?;
        let set =
            self.rule.clone().build(start.with_timezone(&Tz::UTC)).map_err(|it| it.to_string())?;
        Ok((&set.limit()).into_iter().map(|time| time.timestamp()))
    }

    pub fn next(&self, after: Timestamp) -> Option<Timestamp> {
        let (from, mut start) = (seconds(self.zone.to_datetime(after)), seconds(self.start));
        let unit = match self.rule.get_freq() {
            Frequency::Secondly => 1,
            Frequency::Minutely => 60,
            Frequency::Hourly => 3600,
            Frequency::Daily => 86_400,
            Frequency::Weekly => 7 * 86_400,
            Frequency::Monthly | Frequency::Yearly => 0,
        };
        // Whole periods that have passed change nothing. One is kept, since BYSETPOS counts in it.
        let period = unit * i64::from(self.rule.get_interval());
        if period > 0 && self.rule.get_count().is_none() {
            start += ((from - start) / period - 1).max(0) * period;
        }
        let walls = self.expand(start).ok()?.skip_while(|wall| *wall < from);
        let mut times = walls.map_while(|it| {
            place(TimeZone::UTC.to_datetime(Timestamp::from_second(it).ok()?), &self.zone)
        });
        times
            .find(|time| *time > after)
            .filter(|time| self.until.is_none_or(|until| *time <= until))
    }

    pub fn words(&self) -> String {
        let unit = format!("{:?}", self.rule.get_freq())
            .to_lowercase()
            .replace("dai", "day")
            .replace("ly", "");
        let mut words = match self.rule.get_interval() {
            1 => format!("Every {unit}"),
            interval => format!("Every {interval} {unit}s"),
        };
        for (name, values) in self.parts.iter().filter_map(|part| part.split_once('=')) {
            let (before, after) = match name {
                "BYDAY" => ("on", ""),
                "BYMONTH" => ("in month", ""),
                "BYMONTHDAY" => ("on day", " of the month"),
                "BYYEARDAY" => ("on day", " of the year"),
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
        let until = self.until.map(|until| format!(" until {until}")).unwrap_or_default();
        format!("{words}, from {}{until} ({})", self.start, self.zone.iana_name().unwrap_or("UTC"))
    }
}

/// A date or time as RFC 5545 writes it, on the clocks of `zone`.
fn wall(text: &str, zone: &TimeZone) -> Result<DateTime, String> {
    let time = if text.ends_with('Z') {
        text.parse().map(|it| zone.to_datetime(it))
    } else {
        text.parse()
    };
    time.map_err(|_| format!("{text:?} is not a time such as 20300131T090000"))
}

fn seconds(wall: DateTime) -> i64 {
    TimeZone::UTC.to_timestamp(wall).unwrap_or_default().as_second()
}

/// When the clocks first show `wall`, or the end of the gap that skips it.
fn place(wall: DateTime, zone: &TimeZone) -> Option<Timestamp> {
    let time = zone.to_ambiguous_timestamp(wall);
    let is_skipped = matches!(time.offset(), AmbiguousOffset::Gap { .. });
    let earlier = time.earlier().ok()?;
    if is_skipped { Some(zone.following(earlier).next()?.timestamp()) } else { Some(earlier) }
}
