//! Warnings about expressions and zones that are valid, but probably not what their writer meant.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::field::{DAYS, FIELDS, Field};
use crate::zone_name;

/// The warnings about a valid cron expression.
pub fn cron_warnings(expression: &str) -> Vec<String> {
    let words: Vec<_> = expression.split_whitespace().collect();
    let fields = FIELDS.iter().rev().zip(words.iter().rev());
    let steps = fields.flat_map(|(field, text)| text.split(',').map(move |item| (field, item)));
    let long_steps = steps.filter_map(|(field, item)| long_step(field, item));
    long_steps
        .chain(quartz_weekdays(&words))
        .map(|why| format!("cron {expression:?}: {why}"))
        .collect()
}

fn long_step(field: &Field, item: &str) -> Option<String> {
    let step: u32 = item.split_once('/')?.1.parse().ok()?;
    (step > field.max - field.min + 1).then(|| {
        format!(
            "a step counts within its own field, so {item} stands for only one {}; \
             for a longer interval use `every`",
            field.name
        )
    })
}

/// Six fields with a question mark for the day suggest that the line was written for Quartz.
fn quartz_weekdays(words: &[&str]) -> Option<String> {
    let [_, _, _, "?", _, weekdays] = words else { return None };
    let (here, in_quartz) = (weekday_names(weekdays, 0), weekday_names(weekdays, 1));
    (here != in_quartz).then(|| {
        format!(
            "{weekdays} means {here} here, where Sunday is 0, but {in_quartz} in Quartz, where \
             Sunday is 1; write the days by name"
        )
    })
}

/// Replaces the numbers in a day-of-week field with names. `sunday` is the number that stands for
/// Sunday.
fn weekday_names(field: &str, sunday: usize) -> String {
    let mut named = String::new();
    for character in field.chars() {
        let is_count = named.trim_end_matches(char::is_numeric).ends_with(['/', '#']);
        match character.to_digit(10).filter(|_| !is_count) {
            Some(number) => named += &DAYS[(number as usize + 7 - sunday) % 7][..3],
            None => named.push(character),
        }
    }
    named
}

/// A warning about a zone such as `Etc/GMT+2`, whose sign is the opposite of its offset's.
pub fn zone_warning(zone: &TimeZone) -> Option<String> {
    let offset = zone.to_offset(Timestamp::UNIX_EPOCH);
    let name = zone.iana_name().filter(|name| name.starts_with("Etc/GMT") && !offset.is_zero())?;
    let (actual, opposite) = (TimeZone::fixed(offset), TimeZone::fixed(-offset));
    Some(format!(
        "the zone {name} has the offset {}; if you meant {}, give that as the zone",
        zone_name(&actual),
        zone_name(&opposite)
    ))
}
