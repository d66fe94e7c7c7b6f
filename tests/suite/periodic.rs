//! Schedulers in real processes.

use std::time::Duration;

use huey::internal::Core;
use huey::storage::{Time, Txn};
use huey::{Entry, Missed, Rule};
use huey_test_support::servers::Server;
use huey_test_support::until;
use huey_tests::app::{note, ticked};
use rustix::process::Signal;

use crate::world::{World, result};

const SECOND: Duration = Duration::from_secs(1);

on_storages!(shared: killing_schedulers_neither_skips_nor_doubles_a_tick);

/// Saves an entry that catches up on missed ticks, so that a stalled machine does not fail the
/// test.
fn each_second(world: &World, name: &str, rule: Rule) {
    let entry = Entry::new(name, ticked::task(name.into()), rule).missed(Missed::CatchUp(1000));
    world.huey.schedule().save(entry).unwrap();
}

/// Checks that the ticks which have run are a second apart, and returns how many there are.
#[track_caller]
pub fn unbroken(world: &World, name: &str) -> usize {
    let tick = |note: &crate::world::Note| note.words[name.len() + 1..].parse::<i64>().unwrap();
    let mut ticks: Vec<_> = world.notes(&format!("{name} ")).iter().map(tick).collect();
    ticks.sort();
    assert!(ticks.windows(2).all(|pair| pair[1] - pair[0] == 1_000_000), "{name}: {ticks:?}");
    ticks.len()
}

fn await_more(world: &World, names: &[&str]) {
    let before: Vec<_> = names.iter().map(|name| world.notes(name).len()).collect();
    names.iter().zip(before).for_each(|(name, before)| drop(world.await_notes(name, before + 1)));
}

fn killing_schedulers_neither_skips_nor_doubles_a_tick(world: &World) {
    each_second(world, "interval", Rule::every(SECOND));
    each_second(world, "cron", Rule::cron("* * * * * *").tz("Europe/Berlin"));
    let names = ["interval", "cron", "static-a"];
    let _worker = world.consumer("-n");
    let mut schedulers = [(); 3].map(|()| world.variant("static-a", "-w 0").ready());
    await_more(world, &names);
    schedulers[0].kill();
    await_more(world, &names);
    // On files and SQLite, a scheduler that froze inside a commit would keep the storage locked.
    if world.url.starts_with("redis") || world.url.starts_with("postgres") {
        schedulers[1].signal(Signal::STOP);
        await_more(world, &names);
        schedulers[1].signal(Signal::CONT);
        await_more(world, &names);
    }
    // A restart does not shift an interval.
    schedulers[1..].iter_mut().for_each(|scheduler| drop(scheduler.stop()));
    let mut last = world.variant("static-a", "-w 0").ready();
    await_more(world, &names);
    last.stop();
    until("every tick to have run", || world.counts()[..3] == [0; 3]);
    for name in &names[..2] {
        assert_eq!(
            unbroken(world, name) as u64,
            world.huey.schedule().get(name).unwrap().unwrap().total_run_count
        );
    }
    assert!(unbroken(world, "static-a") >= 3);
}

#[test]
fn a_tick_between_one_scheduler_s_stop_and_the_next_one_s_start_runs_once() {
    let world = World::new();
    world.consumer("-w 0").stop();
    let tick = Time::now() + Duration::from_millis(200);
    world
        .huey
        .schedule()
        .save(Entry::new("once", ticked::task("once".into()), Rule::at(tick)))
        .unwrap();
    until("the tick to pass", || Time::now() > tick);
    for _ in 0..2 {
        world.spawn(&mut world.command("--burst")).succeeds();
    }
    assert_eq!(world.words(), [format!("once {}", tick.micros())]);
}

#[test]
fn consumers_with_different_code_each_fire_their_own_entries() {
    let world = World::new();
    let (mut old, _new) =
        (world.variant("static-a", "").ready(), world.variant("static-b", "").ready());
    world.await_notes("static-a", 2);
    old.stop();
    await_more(&world, &["static-b"]);
    let last = world.notes("static-a").len();
    world.await_notes("static-b", world.notes("static-b").len() + 2);
    assert!(unbroken(&world, "static-a") == last && unbroken(&world, "static-b") >= 3);
}

#[test]
fn no_periodic_schedules_nothing() {
    let world = World::new();
    each_second(&world, "dynamic", Rule::every(SECOND));
    let consumer = world.variant("periodic", "-n").ready();
    result(&world.enqueue(note::task("later".into()).delay(Duration::from_millis(2500))));
    assert_eq!(world.words(), ["later"]);
    assert!(consumer.log().contains("(every 1s, not scheduled here)"));
}

#[test]
fn tasks_marked_cron_or_every_fire() {
    let world = World::new();
    let _consumer = world.variant("periodic", "").ready();
    await_more(&world, &["every", "cron"]);
}

#[test]
fn a_schedule_that_never_fires_stops_the_start() {
    World::new().variant("bad-cron", "").fails(1, "\"leap\": cron \"0 0 30 2 *\" never fires");
}

#[test]
fn a_malformed_or_unsigned_entry_is_reported_and_kept_and_stops_no_other() {
    let world = World::new();
    let signed = world.builder().secret("secret").build().unwrap();
    each_second(&world, "unsigned", Rule::every(SECOND));
    each_second(&world, "damaged", Rule::every(SECOND));
    world.huey.client().apply(Txn::new().put("entry/damaged", "{", None)).unwrap();
    signed
        .schedule()
        .save(Entry::new("sound", ticked::task("sound".into()), Rule::every(SECOND)))
        .unwrap();

    let consumer = world.spawn(world.command("").env("TEST_SECRET", "secret"));
    world.await_notes("sound", 2);
    let log = consumer.log();
    assert_eq!(
        [
            log.matches("\"unsigned\": it is not signed").count(),
            log.matches("\"damaged\": it is not").count()
        ],
        [1, 1]
    );
    assert_eq!(world.words().len(), world.notes("sound").len());
    let entries = signed.schedule().list("", None, 9).unwrap().items;
    assert!(entries.iter().map(|it| it.error.is_some()).eq([true, false, true]));
    assert!(signed.schedule().remove("damaged").unwrap());
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn when_redis_evicts_entries_a_static_one_returns_and_a_dynamic_one_is_reported() {
    let server = Server::redis();
    let mut redis = redis::Client::open(&*server.url).unwrap().get_connection().unwrap();
    redis::cmd("CONFIG").arg(&["SET", "maxmemory-policy", "allkeys-lru"]).exec(&mut redis).unwrap();
    let world = World::on(&server.url);
    each_second(&world, "dynamic", Rule::every(SECOND));
    each_second(&world, "single", Rule::every(SECOND));
    let consumer = world.variant("static-a", "");
    consumer.await_log("maxmemory-policy allkeys-lru");
    await_more(&world, &["dynamic", "static-a"]);

    world.huey.client().apply(Txn::new().delete("entry/single")).unwrap();
    consumer.await_log("lost the schedule entry \"single\"");
    await_more(&world, &["dynamic", "static-a"]);
    redis::cmd("DEL").arg(format!("huey:{{{}}}:values", world.name)).exec(&mut redis).unwrap();
    consumer.await_log("dynamic schedule entries");
    world.await_notes("static-a", world.notes("static-a").len() + 2);
}
