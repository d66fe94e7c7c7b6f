//! Cron expressions and time zones, shared by `#[task]` and the scheduler so that both accept the
//! same ones. This is released with huey-rs at one version, and is not public API.

mod field;

use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use self::field::FIELDS;

/// An expression that fires at least once, in a zone.
#[derive(Debug, Clone)]
pub struct Cron(croner::Cron, TimeZone);

impl Cron {
    /// Five fields, six with the seconds first, or a name such as `@daily`.
    pub fn parse(expression: &str, zone: TimeZone) -> Result<Self, String> {
        let wrong = |why: String| format!("cron {expression:?}: {why}");
        let parser = CronParser::builder().year(Year::Disallowed).sloppy_ranges(true);
        let parser = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build();
        let parsed = parser.parse(&plain(expression).map_err(wrong)?);
        let cron = Self(parsed.map_err(|error| wrong(error.to_string()))?, zone);
        cron.next(Timestamp::now()).ok_or_else(|| format!("cron {expression:?} never fires"))?;
        Ok(cron)
    }

    /// The first time after `time`.
    pub fn next(&self, time: Timestamp) -> Option<Timestamp> {
        let time = Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.1.clone());
        Some(self.0.find_next_occurrence(&time, false).ok()?.timestamp())
    }

    /// The expression in English.
    pub fn words(&self) -> String {
        self.0.describe().trim_end_matches('.').into()
    }
}

/// The fields of an expression, with numbers for names and no range that wraps around.
/// A `+` before the day of the week says that both kinds of day must match.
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
    let [.., day, _, weekday] = words[..] else { return Err(miscounted(&words)) };
    let fields = FIELDS.get(6_usize.wrapping_sub(words.len())..).filter(|it| it.len() >= 5);
    let fields = fields.ok_or_else(|| miscounted(&words))?.iter().zip(&words);
    let mut plain = fields.map(|(field, text)| field.plain(text)).collect::<Result<Vec<_>, _>>()?;
    // As in cron, either kind of day will do, unless one of them starts with a star.
    let is_stepped = |field: &str| field.starts_with("*/");
    if (is_stepped(day) || is_stepped(weekday)) && !weekday.starts_with('+') {
        plain.last_mut().into_iter().for_each(|weekday| weekday.insert(0, '+'));
    }
    Ok(plain.join(" "))
}

fn miscounted(words: &[&str]) -> String {
    format!("it has {} fields, and must have five, or six with the seconds first", words.len())
}

/// An IANA zone in any letter case, or an offset such as `+05:30`.
pub fn zone(name: &str) -> Result<TimeZone, String> {
    if name.starts_with(['+', '-']) {
        let parser = jiff::fmt::temporal::DateTimeParser::new();
        return parser
            .parse_time_zone(name)
            .map_err(|_| format!("{name:?} is no offset such as +05:30"));
    }
    let typed = name.trim().replace(' ', "_").to_lowercase();
    TimeZone::get(&typed).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let distance = |known: &str| {
            let known = known.to_lowercase();
            let city = known.rsplit('/').next().unwrap_or_default();
            strsim::damerau_levenshtein(&known, &typed)
                .min(strsim::damerau_levenshtein(city, &typed))
        };
        let known = jiff::tz::db().available().map(|known| known.to_string());
        let nearest = known.min_by_key(|known| distance(known)).filter(|it| distance(it) <= 3);
        let hint = nearest.map(|known| format!(" (did you mean {known:?}?)"));
        format!("there is no time zone {name:?}{}", hint.unwrap_or_default())
    })
}
