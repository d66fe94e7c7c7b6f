//! Parses a whole cron expression. The croner crate finds its wall-clock times, and [`ClockChange`]
//! turns those into instants.

use croner::parser::{CronParser, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::ClockChange;
use crate::field::FIELDS;

/// A cron expression with its time zone. It is known to fire at least once.
#[derive(Debug, Clone)]
pub struct Cron {
    times: croner::Cron,
    zone: TimeZone,
    clock_change: ClockChange,
}

impl Cron {
    /// Parses five fields, six fields with the seconds first, or a name such as `@daily`.
    ///
    /// # Errors
    ///
    /// Returns a sentence for the user if the expression is malformed or never fires.
    pub fn parse(expression: &str, zone: TimeZone) -> Result<Self, String> {
        let wrong = |why: String| format!("cron {expression:?}: {why}");
        let plain = plain(expression).map_err(wrong)?;
        let parser = CronParser::builder().year(Year::Disallowed).sloppy_ranges(true).build();
        let times = parser.parse(&plain).map_err(|error| wrong(error.to_string()))?;
        let cron = Self { times, zone, clock_change: clock_change(&plain) };
        cron.next(Timestamp::now()).ok_or_else(|| format!("cron {expression:?} never fires"))?;
        Ok(cron)
    }

    /// Returns the first time after `time` at which the expression fires.
    pub fn next(&self, time: Timestamp) -> Option<Timestamp> {
        let next_wall = |wall| self.times.find_next_occurrence(&wall, false).ok();
        self.clock_change.next(&self.zone, time, next_wall)
    }

    /// Describes the expression in English.
    pub fn words(&self) -> String {
        self.times.describe().trim_end_matches('.').into()
    }
}

/// Chooses what an expression does at a clock change. As in Debian's cron, it follows the clock
/// only if its second, minute or hour starts with a star. `0/5` counts too, because that is how
/// Quartz writes `*/5`.
fn clock_change(plain: &str) -> ClockChange {
    let mut time_fields = plain.rsplit(' ').skip(3);
    if time_fields.any(|field| field.starts_with('*') || field.starts_with("0/")) {
        ClockChange::FollowClock
    } else {
        ClockChange::FireOnce
    }
}

/// Takes a leading `CRON_TZ=ZONE` or `TZ=ZONE` off a line, and returns the zone and the rest.
pub fn split_zone(line: &str) -> (Option<&str>, &str) {
    let setting = line.trim_start().split_once('=').filter(|(name, _)| {
        ["CRON_TZ", "TZ"].iter().any(|known| name.trim_end().eq_ignore_ascii_case(known))
    });
    match setting.and_then(|(_, rest)| rest.trim_start().split_once(char::is_whitespace)) {
        Some((zone, expression)) => (Some(zone.trim_matches(['"', '\''])), expression),
        None => (None, line),
    }
}

/// Rewrites an expression in its plain form, which has numbers in place of names and no range that
/// wraps around. In that form, a `+` before the day of the week means that both the day of the
/// month and the day of the week must match.
///
/// # Errors
///
/// Returns a sentence for the user if the number of fields is wrong, or if a name or a value is not
/// valid for its field.
pub fn plain(expression: &str) -> Result<String, String> {
    let expression = expression.trim().to_lowercase();
    let words: Vec<_> = match expression.as_str() {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        name if name.starts_with('@') => {
            return Err("the names are @yearly, @monthly, @weekly, @daily and @hourly".into());
        }
        fields => fields,
    }
    .split_whitespace()
    .collect();
    if let [_, _, "?", _, _, _] | [_, _, _, _, "?", _] = words[..] {
        return Err("six fields start with the seconds here; leave out EventBridge's year".into());
    }
    let [.., day, _, weekday] = words[..] else { return Err(miscounted(&words)) };
    let fields = FIELDS.get(6_usize.wrapping_sub(words.len())..).filter(|it| it.len() >= 5);
    let fields = fields.ok_or_else(|| miscounted(&words))?.iter().zip(&words);
    let mut plain = fields.map(|(field, text)| field.plain(text)).collect::<Result<Vec<_>, _>>()?;
    // As in cron, a date need match only the day of the month or the day of the week, unless one of
    // those fields starts with a star.
    let is_stepped = |field: &str| field.starts_with("*/");
    if (is_stepped(day) || is_stepped(weekday)) && !weekday.starts_with('+') {
        plain.last_mut().into_iter().for_each(|weekday| weekday.insert(0, '+'));
    }
    Ok(plain.join(" "))
}

fn miscounted(words: &[&str]) -> String {
    format!("it has {} fields, and must have five, or six with the seconds first", words.len())
}
