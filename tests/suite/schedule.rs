//! Editing the schedule, and the policies of an entry.

use std::time::{Duration, SystemTime};

use huey::internal::Core;
use huey::{Call, Context, Entry, Huey, Missed, Origin, Query, Rule, TaskState, task};
use huey_consumer::testing::Kit;
use huey_tests::app::{add, fail, ticked};
use serde_json::{Value, json};

use crate::rules::time;
use crate::world::{HOUR, World, result};

const MINUTE: Duration = Duration::from_secs(60);

on_storages!(all: entries_are_edited_while_consumers_run, thousands_of_entries_due_together_fire_once);

fn hourly(name: &str) -> Entry {
    Entry::new(name, add::task(1, 2), Rule::every(HOUR))
}

fn entries_are_edited_while_consumers_run(world: &World) {
    let (schedule, _consumer) = (world.huey.schedule(), world.in_process(1));
    let get = |name: &str| schedule.get(name).unwrap().unwrap();
    schedule.save_all(["ann/a", "ann/b", "ann/c", "bob/a"].map(hourly)).unwrap();
    let first = schedule.list("ann/", None, 2).unwrap();
    let second = schedule.list("ann/", first.next.as_deref(), 2).unwrap();
    assert!(
        first.items.iter().chain(&second.items).map(|it| &it.name).eq(["ann/a", "ann/b", "ann/c"])
    );
    assert_eq!(second.next, None);

    let next = get("bob/a").next_run;
    let now = schedule.run_now::<i64>("bob/a").unwrap();
    assert_eq!(
        (result(&now), now.record().unwrap().origin),
        (3, Some(Origin::Schedule("bob/a".into())))
    );
    schedule.save(hourly("bob/a")).unwrap();
    assert_eq!((get("bob/a").next_run, get("bob/a").total_run_count), (next, 1));

    schedule.disable("ann/a").unwrap();
    for name in ["ann/a", "ann/b"] {
        schedule.set_last_run_at(name, SystemTime::now() - HOUR).unwrap();
    }
    world.await_counts([0, 0, 0, 2, 0]);
    schedule.enable("ann/a").unwrap();
    schedule
        .save(Entry::new(
            "ann/c",
            ticked::task("edited".into()),
            Rule::every(Duration::from_secs(1)),
        ))
        .unwrap();
    world.await_notes("edited", 1);
    assert_eq!(["ann/a", "ann/b"].map(|name| get(name).total_run_count), [0, 1]);

    assert_eq!(schedule.remove_prefix("ann/").unwrap(), 3);
    assert!(schedule.remove("bob/a").unwrap() && !schedule.remove("bob/a").unwrap());
    assert_eq!(world.huey.client().scan_all("due/").unwrap(), []);
}

fn thousands_of_entries_due_together_fire_once(world: &World) {
    let tick = SystemTime::now();
    let entry =
        |n: i64| Entry::new(n.to_string(), add::task(n, 0).queue("unserved"), Rule::at(tick));
    world.huey.schedule().save_all((0..2500).map(entry)).unwrap();
    let scheduler =
        || huey_consumer::Consumer::new(&world.huey).workers(0).burst(true).spawn().unwrap();
    for scheduler in [scheduler(), scheduler()] {
        scheduler.wait().unwrap();
    }
    world.huey.schedule().save(entry(7)).unwrap();
    scheduler().wait().unwrap();
    assert_eq!(world.counts(), [2500, 0, 0, 0, 0]);
}

fn kit(world: &World) -> Kit {
    Kit::manual_at(&world.huey, time("2030-01-01T00:00:00Z"))
}

fn runs(kit: &Kit, name: &str) -> u64 {
    kit.huey().schedule().get(name).unwrap().unwrap().total_run_count
}

#[test]
fn a_thousand_missed_ticks_follow_the_entry_s_policy() {
    for rule in [Rule::every(HOUR), Rule::cron("@hourly"), Rule::rrule("FREQ=HOURLY")] {
        let world = World::on("memory");
        let (kit, policies) = (kit(&world), [Missed::Skip, Missed::Once, Missed::CatchUp(3)]);
        let entry = |it: Missed| {
            Entry::new(format!("{it:?}"), ticked::task(format!("{it:?}")), rule.clone()).missed(it)
        };
        kit.huey().schedule().save_all(policies.map(entry)).unwrap();
        kit.advance(1000 * HOUR + 20 * MINUTE);
        assert_eq!(kit.drain(), 4);
        let tick = |hours: u32| {
            huey::storage::Time::from(time("2030-01-01T00:00:00Z") + hours * HOUR).micros()
        };
        let caught_up = [998, 999, 1000].map(|hours| format!("CatchUp(3) {}", tick(hours)));
        assert_eq!(world.words(), [&caught_up[..], &[format!("Once {}", tick(1000))]].concat());
        assert_eq!([kit.run_for(39 * MINUTE), kit.run_for(MINUTE)], [0, 3]);
    }
}

#[test]
fn editing_an_entry_fires_no_catch_up() {
    let kit = kit(&World::on("memory"));
    let schedule = kit.huey().schedule();
    schedule.save_all(["arguments", "rule", "same"].map(hourly)).unwrap();
    kit.advance(10 * HOUR + 30 * MINUTE);
    let edited = [
        Entry::new("arguments", add::task(2, 2), Rule::every(HOUR)),
        Entry::new("rule", add::task(1, 2), Rule::cron("45 * * * *")),
    ];
    schedule.save_all(edited.into_iter().chain([hourly("same")])).unwrap();
    kit.drain();
    assert_eq!(["arguments", "rule", "same"].map(|name| runs(&kit, name)), [0, 0, 1]);
    assert_eq!([kit.run_for(15 * MINUTE), kit.run_for(15 * MINUTE)], [1, 2]);
}

#[test]
fn an_overlapping_run_is_skipped_and_an_interval_can_count_from_the_last_success() {
    let world = World::on("memory");
    let kit = kit(&world);
    // Each task takes 90 minutes, since its first attempt fails.
    let slow = |name| {
        Entry::new(name, fail::task(2).retries(1).retry_delay(90 * MINUTE), Rule::every(HOUR))
    };
    let failing = Entry::new("failing", fail::task(0), Rule::every(HOUR)).from_last_success(true);
    let entries = [
        slow("plain"),
        slow("apart").skip_overlap(true),
        slow("rested").from_last_success(true),
        failing,
    ];
    kit.huey().schedule().save_all(entries).unwrap();
    kit.run_for(6 * HOUR);
    // "apart" runs at hours 1, 3 and 5, and "rested" at hours 1, 3.5 and 6.
    assert_eq!(["plain", "apart", "rested", "failing"].map(|name| runs(&kit, name)), [6, 3, 3, 6]);
    assert_eq!(kit.huey().schedule().get("rested").unwrap().unwrap().last_run_at, Some(kit.now()));
}

#[test]
fn jitter_delays_a_task_and_not_its_tick() {
    let kit = kit(&World::on("memory"));
    kit.huey().schedule().save(hourly("a").jitter(10 * MINUTE)).unwrap();
    assert_eq!(kit.run_for(20 * HOUR + 10 * MINUTE), 20);
    let records = kit.huey().list(&Query::new(TaskState::Completed)).unwrap().items;
    let delays: std::collections::BTreeSet<_> =
        records.iter().map(|it| it.due.duration_since(it.created).unwrap()).collect();
    assert!(delays.len() > 10 && delays.last() <= Some(&(10 * MINUTE)));
}

#[task(cron = "30 2 * * *", tz = "europe/berlin", args = (2, "b".into()), missed = "skip", skip_overlap)]
fn marked(ctx: &Context, n: u8, text: String) -> (u8, String, SystemTime) {
    (n, text, ctx.tick().unwrap())
}

#[test]
fn a_static_entry_has_arguments_and_can_be_disabled_but_not_removed() {
    let huey = Huey::builder("static").storage("memory://").tasks([marked::DEF]).build().unwrap();
    let kit = Kit::manual_at(&huey, time("2024-03-30T12:00:00Z"));
    let (schedule, name) = (kit.huey().schedule(), marked::DEF.name());
    assert_eq!(kit.run_for(24 * HOUR), 1);
    let record = kit.huey().list(&Query::new(TaskState::Completed)).unwrap().items.remove(0);
    assert_eq!(
        result(&kit.huey().handle::<(u8, String, SystemTime)>(record.id)),
        (2, "b".into(), time("2024-03-31T01:00:00Z"))
    );

    schedule.disable(name).unwrap();
    assert_eq!(kit.run_for(24 * HOUR * 100), 0);
    schedule.enable(name).unwrap();
    assert_eq!((kit.run_for(24 * HOUR), runs(&kit, name)), (1, 2));
    assert!(schedule.remove(name).unwrap_err().to_string().contains("comes from the code"));
    assert!(schedule.list("", None, 9).unwrap().items[0].is_static);
}

#[test]
fn a_wrong_entry_is_refused_with_its_name_and_nothing_is_saved() {
    let schedule = World::on("memory").huey.schedule();
    let every = || Rule::every(HOUR);
    for (entry, expected) in [
        (
            Entry::new("a", Call::<()>::named(add::DEF.name(), ("one", 2)), every()),
            "\"a\": wrong arguments",
        ),
        (Entry::new("a", add::task(1, 2).then(add::piped(3)), every()), "one task"),
        (
            Entry::new("a", add::task(1, 2), Rule::cron("@daily")).from_last_success(true),
            "only an interval",
        ),
        (hourly("a").missed(Missed::CatchUp(0)), "1 to 1,000"),
        (hourly(""), "1 to 200 bytes"),
    ] {
        let error = schedule.save_all([hourly("sound"), entry]).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert!(schedule.list("", None, 9).unwrap().items.is_empty());
}

#[test]
fn the_command_line_edits_exports_and_imports_the_schedule() {
    let (world, other) = (World::new(), World::on("file"));
    let run = |world: &World, words: &str| {
        world.spawn(&mut world.command(&format!("schedule {words}"))).succeeds()
    };
    assert!(
        run(&world, "add sums add [1,2] --every 1h --priority -1 --missed 3")
            .starts_with("next run: 20")
    );
    run(&world, "add night ticked {\"name\":\"x\"} --cron @daily --tz asia/tokyo --disabled");
    run(&world, "add once add [1,2] --at 2100-01-01T09:00 --tz Asia/Tokyo");
    run(&world, "run sums");
    run(&world, "enable night");
    let listed = run(&world, "list --json");
    let entries: Vec<Value> =
        listed.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(entries[0]["next_run"].as_str().unwrap().ends_with("T15:00:00Z"));
    assert_eq!(entries[1]["next_run"], "2100-01-01T00:00:00Z");
    assert_eq!(
        [&entries[2]["args"], &entries[2]["total_run_count"]],
        [&json!({"a": 1, "b": 2}), &json!(1)]
    );
    assert!(
        run(&world, "list").lines().nth(3).unwrap().starts_with("sums   huey_tests::app::add ")
    );

    let exported = run(&world, "export");
    std::fs::write(
        other.path("bad"),
        format!("{exported}{{\"name\":\"x\",\"task\":\"add\",\"rule\":{{}}}}"),
    )
    .unwrap();
    other.spawn(&mut other.command("schedule import bad")).fails(1, "line 4: schedule entry \"x\"");
    assert_eq!(run(&other, "export"), "");
    std::fs::write(other.path("saved"), format!("\u{feff}{}", exported.replace('\n', "\r\n\r\n")))
        .unwrap();
    assert_eq!(
        (run(&other, "import saved"), run(&other, "list --json")),
        ("imported 3\n".into(), listed)
    );

    world
        .spawn(world.command("schedule remove --prefix").arg(""))
        .fails(1, "this would remove 3 of the schedule's entries; add --yes");
    assert_eq!(run(&world, "remove nobody --prefix"), "removed 0\n");
    let removals = ["remove sums", "remove o --prefix --yes"];
    assert_eq!(removals.map(|words| run(&world, words)), ["removed 1\n"; 2]);
    world
        .spawn(&mut world.command("schedule disable sums"))
        .fails(1, "there is no schedule entry \"sums\"");
    world.spawn(&mut world.command("schedule add x add [1,2]")).fails(2, "--every");
}

#[test]
fn a_periodic_task_s_entry_answers_to_its_short_name() {
    let world = World::new();
    let run = |words| world.variant("periodic", words).succeeds();
    run("schedule disable every_second");
    assert!(run("schedule get every_second").trim_end().ends_with("disabled"));
    let id = run("schedule run every_second");
    assert_eq!(
        world.huey.record(id.trim()).unwrap().unwrap().task,
        "huey_tests::app::every_second"
    );
}

#[test]
fn preview_prints_the_times_and_the_rule_in_words() {
    let world = World::on("memory");
    let preview = |more: &str| {
        let mut command = world.command(&format!(
            "schedule preview --tz Europe/Berlin --count 2 --after 2024-03-30T12:00:00Z {more}"
        ));
        world.spawn(command.args(["--cron", "30 2 * * *"])).succeeds()
    };
    assert_eq!(preview("--json"), "[\"2024-03-31T01:00:00Z\",\"2024-04-01T00:30:00Z\"]\n");
    assert!(preview("").starts_with(
        "At 02:30 (Europe/Berlin)\n2024-03-31T01:00:00Z  Sun 31 Mar 2024 03:00:00 CEST\n"
    ));
}
