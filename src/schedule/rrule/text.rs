//! The `DTSTART` and `RRULE` lines, as calendars write them and as people paste them.

use huey_cron::ClockChange;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::types::error::Result;

/// The parsed lines of a rule.
pub(super) struct Text {
    pub zone: TimeZone,
    pub start: Option<DateTime>,
    pub until: Option<Timestamp>,
    /// The names and values of the rule's other parts, in upper case.
    pub parts: Vec<(String, String)>,
}

impl Text {
    pub fn parse(text: &str, mut zone: TimeZone) -> Result<Self, String> {
        let mut text = unfold(text).replace("\\n", " ");
        let mut start = None;
        while let Some(line) = take_start_line(&mut text) {
            let (parameters, time) = line.rsplit_once(':').unwrap_or(("", &line));
            let mut pairs = parameters.split(';').filter_map(|pair| pair.split_once('='));
            if let Some((_, name)) = pairs.find(|(key, _)| key.eq_ignore_ascii_case("TZID")) {
                zone = huey_cron::zone(name.trim_matches('"'))?;
            }
            start = Some(wall_time(&time.to_uppercase(), &zone)?);
        }

        let rule = text.to_uppercase().split_whitespace().collect::<String>();
        let rule = rule.strip_prefix("RRULE:").unwrap_or(&rule);
        if rule.contains(':') {
            let mut others = ["EXDATE", "RDATE", "EXRULE", "DTEND"].into_iter();
            let other = others.find(|name| rule.contains(name)).unwrap_or("other");
            return Err(format!("it takes one rule and a DTSTART, and no {other} lines"));
        }
        let mut until = None;
        let mut parts = Vec::new();
        for part in rule.split(';').filter(|part| !part.is_empty()) {
            match part.split_once('=') {
                Some(("UNTIL", time)) => until = end(time, &zone)?,
                Some((name, values)) => parts.push((name.to_owned(), values.to_owned())),
                None => return Err(format!("{part:?} is not a part such as FREQ=DAILY")),
            }
        }
        Ok(Self { zone, start, until, parts })
    }
}

/// A calendar folds a long line by continuing it after a line break and a space. An indented line
/// of its own is not such a continuation.
fn unfold(text: &str) -> String {
    let mut unfolded = String::new();
    for piece in text.split("\r\n ") {
        let word = piece.split([':', ';', '=']).next().unwrap_or_default().trim().to_uppercase();
        if ["RRULE", "DTSTART", "FREQ", "INTERVAL"].contains(&&*word) || piece.starts_with(' ') {
            unfolded.push(' ');
        }
        unfolded += piece;
    }
    unfolded
}

/// Removes a `DTSTART` line and returns it. The name of its zone may contain spaces and colons,
/// so the line ends at the first white space after a colon and a year.
fn take_start_line(text: &mut String) -> Option<String> {
    let from = text.to_ascii_uppercase().find("DTSTART")?;
    let line = &text[from..];
    let is_year = |window: &[u8]| window[0] == b':' && window[1..].iter().all(u8::is_ascii_digit);
    let time = line.as_bytes().windows(5).position(is_year).unwrap_or(0);
    let length = line[time..].find(char::is_whitespace).map_or(line.len(), |end| time + end);
    Some(text.drain(from..from + length).collect())
}

/// The instant of an `UNTIL`. A date alone includes its whole day, and calendars write the year
/// 9999 for a rule without an end.
fn end(time: &str, zone: &TimeZone) -> Result<Option<Timestamp>, String> {
    if time.starts_with("9999") {
        return Ok(None);
    }
    let zone = if time.ends_with('Z') { &TimeZone::UTC } else { zone };
    let time = if time.len() == 8 { format!("{time}T235959") } else { time.into() };
    let instant = ClockChange::first_instant(wall_time(&time, zone)?, zone);
    instant.map(Some).ok_or("UNTIL is out of range".into())
}

/// A date or time as RFC 5545 writes it, on the clocks of `zone`.
fn wall_time(text: &str, zone: &TimeZone) -> Result<DateTime, String> {
    let time = if text.ends_with('Z') {
        text.parse().map(|instant| zone.to_datetime(instant))
    } else {
        text.parse()
    };
    time.map_err(|_| format!("{text:?} is not a time such as 20300131T090000"))
}
