//! Rules and zones as they come from a crontab, a calendar or another scheduler.

use huey::Rule;

use crate::rules::times;
use crate::world::World;

#[test]
fn a_stepped_range_is_a_list_of_fixed_times() {
    for after in ["2027-10-30T22:00:00Z", "2027-03-27T22:00:00Z"] {
        let [stepped, listed] = ["30 2-18/4 * * *", "30 2,6,10,14,18 * * *"]
            .map(|line| times(Rule::cron(line).tz("Europe/Berlin"), after, 12));
        assert_eq!(stepped, listed);
        let [quartz, starred] = ["0 0/45 0/1 * * ?", "*/45 * * * *"]
            .map(|line| times(Rule::cron(line).tz("Europe/Berlin"), after, 12));
        assert_eq!(quartz, starred);
    }
}

#[test]
fn a_cron_line_can_name_its_zone() {
    for line in ["CRON_TZ=Asia/Tokyo 0 9 * * *", "TZ=\"Asia/Tokyo\"\n0 9 * * *"] {
        assert_eq!(times(Rule::cron(line), "2027-01-01T01:00:00Z", 1), ["2027-01-02T00:00:00Z"]);
        assert!(Rule::cron(line).describe().unwrap().ends_with("(Asia/Tokyo)"));
        let conflict = Rule::cron(line).tz("Europe/Berlin").describe().unwrap_err().to_string();
        assert!(conflict.contains("Asia/Tokyo, but its `tz` is Europe/Berlin"), "{conflict}");
    }
}

#[test]
fn a_short_rrule_skips_no_day_and_goes_on_through_a_repeated_hour() {
    let mondays = Rule::rrule("FREQ=MINUTELY;INTERVAL=60;BYDAY=MO;BYHOUR=9");
    let expected = ["04", "11", "18"].map(|day| format!("2027-01-{day}T09:00:00Z"));
    assert_eq!(times(mondays, "2027-01-04T08:00:00Z", 3), expected);
    let quarters = Rule::rrule("FREQ=MINUTELY;INTERVAL=15").tz("America/New_York");
    let expected =
        ["05:30", "05:45", "06:00", "06:15"].map(|time| format!("2027-11-07T{time}:00Z"));
    assert_eq!(times(quarters, "2027-11-07T05:20:00Z", 4), expected);
}

#[test]
fn an_rrule_is_read_as_calendars_write_it() {
    let same = |text: &str| times(Rule::rrule(text), "2027-01-01T00:00:00Z", 20);
    let clean = "DTSTART;TZID=America/New_York:20270104T090000 FREQ=WEEKLY;BYDAY=MO,FR";
    for typed in [
        "DTSTART;TZID=America/New_York:20270104T090000\r\nRRULE:FREQ=WEEKLY;UNTIL=99991231;BYDAY=MO,FR\r\n",
        "RRULE:FREQ=WEEKLY;BYDAY=MO,FR;UNTIL=99991231T235959Z;\nDTSTART;TZID=\"America/New_York\":20270104T090000",
        "DTSTART;VALUE=DATE-TIME;TZID=America/New\r\n _York:20270104T090000\r\nRRULE:FREQ=WEEKLY;BY\r\n DAY=MO,FR",
        "DTSTART;TZID=America/New_York:20270104T090000\r\n RRULE:FREQ=WEEKLY;BYDAY=MO,FR;BYMONTHDAY=0",
        "dtstart;tzid=america/new york:20270104t090000\\nrrule:freq=weekly; byday=mo, fr",
    ] {
        assert_eq!(same(typed), same(clean), "{typed}");
    }
    let days = same("FREQ=MONTHLY;BYDAY=1MO,FR");
    assert_eq!(days[..3], ["04", "08", "15"].map(|day| format!("2027-01-{day}T00:00:00Z")));
}

#[test]
fn what_cannot_be_read_is_named_as_the_cause() {
    for (rule, expected) in [
        (
            Rule::rrule("DTSTART;TZID=W. Europe Standard Time:20270104T090000 FREQ=DAILY"),
            "there is no time zone \"W. Europe Standard Time\" (give an IANA name",
        ),
        (Rule::rrule("RRULE:FREQ=DAILY\nEXDATE:20270105T090000"), "no EXDATE lines"),
        (Rule::rrule("FREQ=DAILY;BYHOUR=24"), "BYHOUR has 24"),
        (Rule::rrule("FREQ=DAILY;BYHOURS=2"), "no part BYHOURS"),
        (Rule::rrule("FREQ=SECONDLY;INTERVAL=2;BYSECOND=1"), "never fires"),
        (Rule::cron("0 12 * * ? *"), "EventBridge's year"),
        (Rule::cron("@daily").tz("GMT+2"), "did you mean \"+02:00\""),
        (Rule::cron("@daily").tz("UTC-3:30"), "did you mean \"-03:30\""),
    ] {
        let error = rule.describe().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_doubtful_rule_keeps_its_meaning_and_is_warned_of() {
    let world = World::new();
    for (rule, expected) in [
        (
            &["--cron", "0 0 10 ? * 2-6"][..],
            "means tue-sat here, where Sunday is 0, but mon-fri in Quartz",
        ),
        (&["--cron", "*/90 * * * *"], "*/90 stands for only one minute"),
        (&["--every", "15M"], "15M means 15 months"),
        (&["--cron", "@daily", "--tz", "Etc/GMT+2"], "has the offset -02:00"),
    ] {
        for command in ["schedule preview", "schedule add name add [1,2]"] {
            let printed = world.spawn(world.command(command).args(rule)).succeeds();
            assert_eq!(printed.matches(expected).count(), 1, "{printed}");
        }
    }
    world.prints("enqueue add [1,2] --delay 15M", &["the M in \"15M\" means months"]);
    for line in ["0 0 10 ? * MON-FRI", "*/60 */24 * * *", "0 0 10 ? * */2", "0 10 * * 2-6"] {
        assert_eq!(huey::internal::util::rule_warnings(&Rule::cron(line)), [""; 0]);
    }
}

#[test]
fn a_zone_can_be_an_offset() {
    let world = World::new();
    let preview = "schedule preview --after 2027-01-01T00:00:00Z --cron @daily --tz";
    world.prints(&format!("{preview} -03:00"), &["(-03:00)", "2027-01-01T03:00:00Z"]);
    world.prints(&format!("{preview} +05:30"), &["(+05:30)", "2027-01-01T18:30:00Z"]);
}
