//! The times that rules stand for.

use std::time::{Duration, SystemTime};

use huey::{Rule, crontab};
use jiff::Timestamp;
use serde_json::Value;

/// The same as `TIMES` in `cases/generate.py`.
const TIMES_IN_A_FULL_CASE: usize = 6;

pub fn time(text: &str) -> SystemTime {
    text.parse::<Timestamp>().unwrap().try_into().unwrap()
}

pub fn times(rule: impl Into<Rule>, after: &str, count: usize) -> Vec<String> {
    let times = rule.into().after(time(after)).unwrap().take(count);
    times.map(|it| Timestamp::try_from(it).unwrap().to_string()).collect()
}

/// Checks each line of a file in `tests/cases`, and returns how many there were.
fn check_cases(file: &str) -> usize {
    let lines = std::fs::read_to_string(format!("{}/cases/{file}", env!("CARGO_MANIFEST_DIR")));
    let (lines, mut wrong) = (lines.unwrap(), Vec::new());
    for line in lines.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let rule: Rule = serde_json::from_str(line).unwrap();
        let after = case["after"].as_str().unwrap();
        let listed = case["next"].as_array().unwrap().len();
        let found = match rule.describe() {
            // A short list says that the rule has no further time before 2100, so ask for one more.
            Ok(_) if case["rrule"].is_string() && listed < TIMES_IN_A_FULL_CASE => {
                let mut found = times(rule, after, listed + 1);
                found.retain(|time| time.as_str() < "2100");
                found
            }
            Ok(_) => times(rule, after, listed),
            Err(error) => vec![error.to_string()],
        };
        if Value::from(found.clone()) != case["next"] {
            wrong.push(format!("{line}\n  gave {found:?}"));
        }
    }
    assert!(
        wrong.is_empty(),
        "{} are wrong:\n{}",
        wrong.len(),
        wrong[..wrong.len().min(20)].join("\n")
    );
    lines.lines().count()
}

#[test]
fn cron_lines_fire_when_cronsim_says() {
    assert_eq!(check_cases("cron.jsonl"), 141);
    assert!(check_cases("random-cron.jsonl") >= 200);
}

#[test]
fn rrules_fire_when_dateutil_says() {
    assert!(check_cases("random-rrule.jsonl") >= 200);
}

#[test]
fn cron_is_read_as_people_type_it() {
    let same = |rule: Rule| times(rule, "2024-01-01T00:00:00Z", 40);
    for (typed, clean) in [
        (" 0\t9  * *   MON ", "0 9 * * 1"),
        ("0 9 * * monday", "0 9 * * 1"),
        ("0 9 * * Tues-thurs", "0 9 * * 2-4"),
        ("0/10 * * * *", "*/10 * * * *"),
        ("0 0 * * 7", "0 0 * * 0"),
        ("0 0 * * sat-sun", "0 0 * * 0,6"),
        ("0 0 * * 5-7", "0 0 * * 0,5,6"),
        ("0 22-2/2 * * fri-mon", "0 0,2,22 * * 0,1,5,6"),
        ("0 0 1 April,jul *", "0 0 1 4,7 *"),
        ("@Daily", "0 0 0 * * *"),
        ("0 0 * * friL", "0 0 * * 5L"),
    ] {
        assert_eq!(
            same(Rule::cron(typed).tz("europe/BERLIN")),
            same(Rule::cron(clean).tz("Europe/Berlin")),
            "{typed}"
        );
    }
}

#[test]
fn days_combine_as_in_cron_but_as_in_huey_for_crontab() {
    let days = |rule: Rule| {
        times(rule, "2024-01-01T00:00:00Z", 3)
            .iter()
            .map(|it| it[5..10].to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(days(Rule::cron("0 0 13 * fri")), ["01-05", "01-12", "01-13"]);
    assert_eq!(
        days(crontab().minute(0).hour(0).day(13).day_of_week("fri").into()),
        ["09-13", "12-13", "06-13"]
    );
    assert_eq!(days(Rule::cron("0 0 */2 * fri")), ["01-05", "01-19", "02-09"]);
    assert_eq!(days(Rule::cron("0 0 L * *")), ["01-31", "02-29", "03-31"]);
    assert_eq!(days(Rule::cron("0 0 * * tue#2")), ["01-09", "02-13", "03-12"]);
}

#[test]
fn an_rrule_follows_the_clocks_of_its_zone() {
    let nightly = || Rule::rrule("FREQ=DAILY;BYHOUR=2;BYMINUTE=30").tz("Europe/Berlin");
    assert_eq!(
        times(nightly(), "2024-03-30T12:00:00Z", 2),
        ["2024-03-31T01:00:00Z", "2024-04-01T00:30:00Z"]
    );
    assert_eq!(
        times(nightly(), "2024-10-26T12:00:00Z", 2),
        ["2024-10-27T00:30:00Z", "2024-10-28T01:30:00Z"]
    );
    let fortnightly = "DTSTART;TZID=America/New_York:20240102T090000\r\nRRULE:FREQ=WEEKLY;INTERVAL=2;UNTIL=20240326";
    assert_eq!(
        times(Rule::rrule(fortnightly), "2024-02-20T00:00:00Z", 9),
        ["2024-02-27T14:00:00Z", "2024-03-12T13:00:00Z", "2024-03-26T13:00:00Z"]
    );
    let last_working_day = Rule::rrule("freq=monthly;byday=mo,tu,we,th,fr;bysetpos=-1");
    assert_eq!(times(last_working_day, "2024-03-01T00:00:00Z", 1), ["2024-03-29T00:00:00Z"]);
    assert_eq!(
        times(Rule::rrule("FREQ=SECONDLY;INTERVAL=30"), "2090-01-01T00:00:01Z", 1),
        ["2090-01-01T00:00:30Z"]
    );
}

#[test]
fn a_wrong_rule_says_what_is_wrong() {
    for (rule, expected) in [
        (Rule::cron("61 * * * *"), "cron \"61 * * * *\": minute 61 is outside 0-59"),
        (Rule::cron("* * * *"), "it has 4 fields"),
        (Rule::cron("0 0 * * mnoday"), "\"mnoday\" is no day of the week"),
        (Rule::cron("*/0 * * * *"), "*/0"),
        (Rule::cron("0 0 31 apr *"), "never fires"),
        (Rule::cron("@daily").tz("Europe/Berlni"), "did you mean \"Europe/Berlin\""),
        (Rule::cron("@daily").tz("tokyo"), "did you mean \"Asia/Tokyo\""),
        (Rule::every(Duration::from_millis(10)), "at least one second"),
        (Rule::rrule("FREQ=DAILY;COUNT=3"), "needs a DTSTART"),
        (Rule::rrule("FREQ=SOMETIMES"), "SOMETIMES"),
        (Rule::rrule("FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30"), "never fires"),
    ] {
        let error = rule.describe().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn fire_times_strictly_increase_in_every_zone() {
    let mut random = fastrand::Rng::with_seed(5);
    let zones: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
    assert!(zones.len() > 400);
    for name in zones {
        // From shortly before one of the zone's clock changes.
        let since = Timestamp::from_second(random.i64(1_000_000_000..1_800_000_000)).unwrap();
        let change = jiff::tz::TimeZone::get(&name)
            .unwrap()
            .following(since)
            .next()
            .map_or(since, |it| it.timestamp());
        let start =
            SystemTime::try_from(change).unwrap() - Duration::from_secs(random.u64(0..7200));
        let (minute, step) = (random.u8(0..60), random.u8(7..30));
        for rule in [
            Rule::cron(format!("*/{step} * * * *")),
            Rule::cron(format!("{minute} 0-3,23 * * *")),
            Rule::rrule(format!("FREQ=MINUTELY;INTERVAL={step}")),
        ] {
            let rule = rule.tz(&name);
            let times: Vec<_> =
                [start].into_iter().chain(rule.after(start).unwrap().take(30)).collect();
            assert!(
                times.len() == 31 && times.windows(2).all(|pair| pair[0] < pair[1]),
                "{rule} in {name}"
            );
        }
    }
}
