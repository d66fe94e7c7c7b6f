//! Workers and consumers that die, and how the task that killed them is found.

use std::time::Duration;

use huey::FailureKind;
use huey::internal::Core;
use huey_test_support::process::{is_alive, send};
use huey_test_support::until;
use huey_tests::app::{abort, add, hold, segfault, spawn_sleeper};
use rustix::process::Signal;

use crate::world::{World, failure, result};

on_storages!(everywhere:
    a_task_that_aborts_its_worker_fails_and_a_thousand_others_complete,
    a_task_that_aborts_its_consumer_fails_and_a_thousand_others_complete,
);

fn a_task_that_aborts_its_worker_fails_and_a_thousand_others_complete(world: &World) {
    world.enqueue_numbers(500);
    let [aborts, segfaults] =
        [abort::task().retries(5), segfault::task()].map(|it| world.enqueue(it));
    world.enqueue_numbers(500);
    world.spawn(&mut world.command("-k process -w 3 --burst")).succeeds();

    for (handle, word, signal) in [(aborts, "abort", "SIGABRT"), (segfaults, "segfault", "SIGSEGV")]
    {
        let failure = failure(&handle);
        assert_eq!((failure.kind(), world.notes(word).len()), (FailureKind::Crash, 3));
        assert!(failure.to_string().contains(signal), "{failure}");
    }
    assert_eq!((world.runs_of_numbers(500), world.counts()), (vec![2; 500], [0, 0, 0, 1000, 2]));
}

fn a_task_that_aborts_its_consumer_fails_and_a_thousand_others_complete(world: &World) {
    world.enqueue_numbers(500);
    let aborts = world.enqueue(abort::task());
    world.enqueue_numbers(500);
    let supervised = || world.spawn(&mut world.command("-w 4 --burst --lease 2")).exit().success();
    let deaths = (0..20).take_while(|_| !supervised()).count();

    // The first two deaths make no task a suspect. The task then runs once beside a few others,
    // and three times by itself.
    assert_eq!((deaths, failure(&aborts).kind()), (6, FailureKind::Crash));
    assert_eq!(world.counts(), [0, 0, 0, 1000, 1]);
    assert_eq!(world.huey.client().storage().scan("started/", "", 1).unwrap(), []);
}

#[test]
fn a_killed_worker_process_is_noticed_without_any_timer() {
    let world = World::new();
    let _consumer = world.consumer("-k process --lease 1h -c 1h");
    let handle = world.enqueue(hold::task("gate".into()));
    send(world.await_notes("start", 1)[0].pid, Signal::KILL);
    let second = world.await_notes("start", 2)[1].pid;
    world.open("gate");
    assert_eq!(result(&handle), second);

    // The death of an idle worker is noticed too, and does not fail the next task.
    send(second, Signal::KILL);
    until("it to be collected", || !is_alive(second));
    assert_ne!(result(&world.enqueue(hold::task("gate".into()))), second);
}

#[test]
fn with_health_checks_off_a_dead_worker_stays_dead() {
    let world = World::new();
    world.enqueue(abort::task());
    world.spawn(&mut world.command("-k process -C")).fails(1, "every worker has died");
    assert_eq!((world.counts(), world.notes("abort").len()), ([1, 0, 0, 0, 0], 1));
}

#[test]
fn no_worker_outlives_a_killed_master() {
    let world = World::new();
    let mut consumer = world.variant("hooks", "-k process -w 3");
    world.enqueue(spawn_sleeper::task());
    let sleeper = world.await_notes("sleeper", 1)[0].words["sleeper ".len()..].parse().unwrap();
    let workers = world.await_notes("worker", 3);
    consumer.kill();
    until("all to be gone", || !is_alive(sleeper) && workers.iter().all(|it| !is_alive(it.pid)));
}

#[test]
#[cfg(target_os = "linux")]
fn a_successor_on_the_same_machine_does_not_wait_for_the_lease() {
    let world = World::new();
    let mut first = world.consumer("--lease 1h");
    let handle = world.enqueue(hold::task("gate".into()));
    world.await_notes("start", 1);

    // While the first consumer lives, no other takes its task.
    let mut neighbour = world.consumer("");
    result(&world.enqueue(add::task(1, 1).delay(Duration::from_millis(1500))));
    neighbour.stop();
    assert_eq!(world.notes("start").len(), 1);

    first.kill();
    world.open("gate");
    let second = world.consumer("--lease 1h");
    assert_eq!(result(&handle), second.pid());
}
