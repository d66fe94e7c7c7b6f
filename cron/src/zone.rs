//! Parses and names time zones, and suggests the right name for a mistyped one.

use jiff::Timestamp;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;

/// Finds a zone by its IANA name in any letter case, or by an offset such as `+05:30`.
///
/// # Errors
///
/// Returns a sentence for the user, with the nearest known name if there is one.
pub fn zone(name: &str) -> Result<TimeZone, String> {
    let name = name.trim();
    if name.starts_with(['+', '-']) {
        return DateTimeParser::new()
            .parse_time_zone(name)
            .map_err(|_| format!("{name:?} is no offset such as +05:30"));
    }
    let typed = name.replace(' ', "_").to_lowercase();
    TimeZone::get(&typed).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let hint = match offset_from_utc(&typed).or_else(|| nearest_name(&typed)) {
            Some(known) => format!("did you mean {known:?}?"),
            None => "give an IANA name such as Europe/Berlin".into(),
        };
        format!("there is no time zone {name:?} ({hint})")
    })
}

/// A zone's IANA name, or its offset if it has no name.
pub fn zone_name(zone: &TimeZone) -> String {
    match zone.iana_name() {
        Some(name) => name.into(),
        None => Timestamp::UNIX_EPOCH.to_zoned_datetime(zone.clone()).strftime("%:z").to_string(),
    }
}

/// The offset that people mean by `gmt+2` or `utc-3:30`. The nearest IANA name, `Etc/GMT+2`, has
/// the opposite sign.
fn offset_from_utc(typed: &str) -> Option<String> {
    let offset = typed.strip_prefix("gmt").or(typed.strip_prefix("utc"))?.replace('_', "");
    let (sign, time) = offset.split_at_checked(1)?;
    let (hours, minutes) = time.split_once(':').unwrap_or((time, ""));
    let zone = DateTimeParser::new().parse_time_zone(format!("{sign}{hours:0>2}{minutes}"));
    zone.ok().as_ref().map(zone_name)
}

fn nearest_name(typed: &str) -> Option<String> {
    let distance = |known: &str| {
        let known = known.to_lowercase();
        let city = known.rsplit('/').next().unwrap_or_default();
        strsim::damerau_levenshtein(&known, typed).min(strsim::damerau_levenshtein(city, typed))
    };
    let known = jiff::tz::db().available().map(|known| known.to_string());
    known.min_by_key(|known| distance(known)).filter(|known| distance(known) <= 3)
}
