//! No task is lost, and without a fault none runs twice: with real consumer processes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use huey::internal::Core;
use huey::storage::State;
use huey_test_support::PATIENCE;
use huey_tests::app::{add, fail, hold, note};
use rustix::process::Signal;

use crate::world::{World, failure, result};

on_storages!(everywhere: killed_consumer_loses_no_task, a_frozen_consumer_is_refused_and_carries_on);
on_storages!(shared:
    three_consumers_run_every_task_exactly_once,
    a_task_longer_than_the_lease_runs_once,
    a_burst_waits_for_the_tasks_of_a_silent_consumer,
    a_burst_ends_while_other_queues_are_busy,
    sigint_finishes_running_tasks_and_starts_no_more,
    retries_keep_their_count_and_spacing_across_a_restart,
    producers_that_start_together_set_the_storage_up_once,
);

const MANY: usize = 20_000;

fn three_consumers_run_every_task_exactly_once(world: &World) {
    let mut consumers = [(); 3].map(|()| world.consumer("-w 4"));
    world.enqueue_numbers(MANY);
    world.await_counts([0, 0, 0, MANY as u64, 0]);
    for consumer in &mut consumers {
        let log = consumer.stop();
        assert_eq!(log.lines().find(|it| it.contains("ERROR") || it.contains("WARN")), None);
    }
    assert!(world.runs_of_numbers(MANY).iter().all(|runs| *runs == 1));
}

fn killed_consumer_loses_no_task(world: &World) {
    let held = [(); 2].map(|()| world.enqueue(hold::task("gate".into())));
    world.enqueue_numbers(MANY);
    // The second consumer is killed while it runs the tasks that it has recovered from the first.
    for round in 1..=2 {
        let mut consumer = world.consumer("-w 4 --lease 2");
        world.await_notes("start gate", 2 * round);
        world.await_notes("", 2000 * round);
        consumer.kill();
    }
    world.open("gate");
    world.spawn(&mut world.command("-w 4 --lease 2 --burst")).succeeds();

    assert!(held.iter().all(|handle| handle.poll().unwrap().is_some()));
    assert_eq!(world.counts(), [0, 0, 0, MANY as u64 + 2, 0]);
    assert!(world.runs_of_numbers(MANY).iter().all(|runs| *runs >= 1));
    assert_eq!(world.huey.client().storage().scan("started/", "", 1).unwrap(), []);
}

fn a_task_longer_than_the_lease_runs_once(world: &World) {
    let _consumers = [(); 2].map(|()| world.consumer("-w 2 --lease 2"));
    let handle = world.enqueue(hold::task("gate".into()));
    world.await_notes("start gate", 1);
    result(&world.enqueue(add::task(1, 1).delay(Duration::from_secs(5))));
    world.open("gate");
    result(&handle);
    assert_eq!(world.words(), ["start gate", "end gate"]);
}

fn a_frozen_consumer_is_refused_and_carries_on(world: &World) {
    let frozen = world.consumer("--lease 1");
    let handle = world.enqueue(hold::task("gate".into()));
    world.await_notes("start gate", 1);
    world.freeze(&frozen);
    world.open("gate");
    let mut other = world.consumer("--lease 1");
    assert_eq!(result(&handle), other.pid());
    other.stop();

    frozen.signal(Signal::CONT);
    frozen.await_log("the outcome was refused");
    assert_eq!(result(&handle), other.pid());
    assert_eq!(result(&world.enqueue(hold::task("gate".into()))), frozen.pid());
    assert_eq!(world.counts(), [0, 0, 0, 2, 0]);
}

fn a_burst_waits_for_the_tasks_of_a_silent_consumer(world: &World) {
    let frozen = world.consumer("--lease 2");
    let handle = world.enqueue(hold::task("gate".into()));
    world.await_notes("start gate", 1);
    world.freeze(&frozen);
    world.open("gate");
    world.enqueue(add::task(1, 1).delay(Duration::from_secs(3600)));
    let mut burst = world.spawn(&mut world.command("--burst --lease 1"));
    burst.succeeds();
    assert_eq!(handle.poll().unwrap(), Some(burst.pid()));
    assert_eq!(world.counts(), [0, 1, 0, 1, 0]);
}

fn a_burst_ends_while_other_queues_are_busy(world: &World) {
    let handle = world.enqueue(add::task(1, 2).queue("mine"));
    let has_ended = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let started = Instant::now();
                while !has_ended.load(SeqCst) {
                    assert!(started.elapsed() < PATIENCE, "the burst has not ended");
                    world.enqueue(add::task(0, 0));
                }
            });
        }
        world.run("--burst -Q mine");
        has_ended.store(true, SeqCst);
    });
    assert_eq!(handle.poll().unwrap(), Some(3));
}

fn sigint_finishes_running_tasks_and_starts_no_more(world: &World) {
    let mut consumer = world.consumer("");
    let running = world.enqueue(hold::task("gate".into()));
    world.await_notes("start gate", 1);
    world.enqueue(note::task("too late".into()));
    consumer.signal(Signal::INT);
    consumer.await_log("stopping");
    world.open("gate");
    consumer.succeeds();
    assert_eq!(running.poll().unwrap(), Some(consumer.pid()));
    assert_eq!(world.counts(), [1, 0, 0, 1, 0]);
    assert_eq!(world.huey.client().storage().scan("lease/", "", 1).unwrap(), []);
}

fn retries_keep_their_count_and_spacing_across_a_restart(world: &World) {
    let first = Duration::from_millis(200);
    let handle = world.enqueue(fail::task(0).retries(3).retry_delay(first).retry_backoff(2.0));
    let mut consumer = world.consumer("");
    world.await_notes("attempt", 2);
    consumer.stop();
    let _consumer = world.consumer("");
    assert_eq!(failure(&handle).to_string(), "report failed");

    let attempts = world.ledger();
    let expected = ["1 last=false", "2 last=false", "3 last=false", "4 last=true"];
    assert_eq!(world.words(), expected.map(|end| format!("attempt {end}")));
    for (pair, factor) in attempts.windows(2).zip([1, 2, 4]) {
        assert!(pair[1].at - pair[0].at >= first * factor, "{pair:?}");
    }
    assert_eq!(world.counts(), [0, 0, 0, 0, 1]);
}

fn producers_that_start_together_set_the_storage_up_once(world: &World) {
    // The schema is created once for a whole Postgres database, so this test needs its own server.
    let server =
        world.url.starts_with("postgres").then(huey_test_support::servers::Server::postgres);
    let own = server.as_ref().map(|server| World::on(&server.url));
    let world = own.as_ref().unwrap_or(world);
    let mut producers = [(); 8].map(|()| world.spawn(&mut world.command("enqueue add [1,2]")));
    producers.iter_mut().for_each(|producer| drop(producer.succeeds()));
    assert_eq!(
        world.huey.client().storage().counts(State::Ready).unwrap(),
        [("default".into(), 8)]
    );
}

#[test]
fn eight_consumers_and_an_outside_writer_share_one_sqlite_file() {
    let world = World::new();
    let mut consumers = [(); 8].map(|()| world.consumer("-w 2"));
    let outsider = rusqlite::Connection::open(world.path("tasks")).unwrap();
    outsider.busy_timeout(huey_test_support::PATIENCE).unwrap();
    outsider.execute_batch("CREATE TABLE migrations (n); PRAGMA user_version = 7").unwrap();
    world.enqueue_numbers(5000);
    let started = Instant::now();
    while world.counts()[3] < 5000 {
        assert!(started.elapsed() < huey_test_support::PATIENCE);
        outsider.execute_batch("BEGIN IMMEDIATE; INSERT INTO migrations VALUES (1)").unwrap();
        // The sleep stands for a slow transaction of the application.
        std::thread::sleep(Duration::from_millis(100));
        outsider.execute_batch("COMMIT").unwrap();
        std::thread::sleep(Duration::from_millis(50));
    }
    consumers.iter_mut().for_each(|consumer| assert!(!consumer.stop().contains("locked")));
    assert!(world.runs_of_numbers(5000).iter().all(|runs| *runs == 1));
}
