//! The readers of what people type: rules, times, patterns and storage URLs.

use std::time::{Duration, SystemTime};

use huey::Rule;
use huey::internal::util::{failure_pattern, matches_pattern, parse_time, rule_warnings};
use serde_json::json;

/// Reads the bytes as each kind of text, and says whether they were a rule, a time or a URL.
pub fn text(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let (first_line, rest) = text.split_once('\n').unwrap_or((&text, ""));
    matches_pattern(first_line, rest);
    failure_pattern(&serde_json::from_value(json!({"kind": "error", "message": text})).unwrap());
    let is_rule =
        [Rule::cron(&*text), Rule::rrule(&*text)].map(|rule| is_rule(&rule.tz("Europe/Berlin")));
    // This only reads the URL. A storage connects when it is first used.
    let is_url = huey::storage::open(&text, "fuzz").is_ok();
    is_rule.contains(&true) | parse_time(&text, "Europe/Berlin").is_ok() | is_url
}

fn is_rule(rule: &Rule) -> bool {
    let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    let Ok(ticks) = rule.after(now) else { return false };
    let times = Vec::from_iter(std::iter::once(now).chain(ticks.take(3)));
    assert!(times.is_sorted_by(|earlier, later| earlier < later), "{rule:?} fires at {times:?}");
    rule_warnings(rule);
    rule.describe().is_ok()
}
