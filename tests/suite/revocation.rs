//! Revoking and restoring one task, and every task of a name.

use std::time::{Duration, SystemTime};

use huey::{FailureKind, Query, Revocation, Revoked, TaskState};
use huey_test_support::until;
use huey_tests::app::{add, hold, note, watchful};
use huey_tests::steps::{awaits_cancel, double};

use crate::world::{HOUR, World, failure, result};

on_storages!(all:
    an_unclaimed_task_is_revoked_at_once_and_can_be_restored,
    a_revocation_before_the_claim_is_always_honoured,
    tasks_are_revoked_by_name_once_or_until_a_time_or_until_restored,
    a_running_task_is_asked_to_stop_and_is_not_retried,
);

fn an_unclaimed_task_is_revoked_at_once_and_can_be_restored(world: &World) {
    let (now, later) = (world.enqueue(add::task(1, 1)), world.enqueue(add::task(2, 2).delay(HOUR)));
    let due = later.record().unwrap().due;
    assert_eq!(later.revoke_until(SystemTime::now() + HOUR / 2).unwrap(), Revoked::Unaffected);
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| failure(&later).kind());
        assert_eq!(later.revoke_until(SystemTime::now() + 2 * HOUR).unwrap(), Revoked::Unclaimed);
        assert_eq!(waiter.join().unwrap(), FailureKind::Revoked);
    });
    assert_eq!(
        [now.revoke().unwrap(), now.revoke().unwrap()],
        [Revoked::Unclaimed, Revoked::Unaffected]
    );
    assert_eq!((world.counts(), world.huey.stats().unwrap().revoked), ([0; 5], 2));

    assert!(now.restore().unwrap() && later.restore().unwrap() && !later.restore().unwrap());
    let _consumer = world.in_process(1);
    assert_eq!((result(&now), later.record().unwrap().due), (2, due));
}

fn a_revocation_before_the_claim_is_always_honoured(world: &World) {
    let _consumer = world.in_process(2);
    let racing =
        |n: u64| world.enqueue(note::task(n.to_string()).delay(Duration::from_micros(n * 100)));
    let revoked: Vec<_> = (0..100).map(|n| racing(n).revoke().unwrap()).collect();
    world.await_tidy();
    for (revoked, runs) in revoked.iter().zip(world.runs_of_numbers(100)) {
        assert!(matches!(
            (revoked, runs),
            (Revoked::Unclaimed, 0) | (Revoked::Unaffected, 1) | (Revoked::Claimed, 0 | 1)
        ));
    }
    // A revocation by name holds too, even if the consumer has only just read the revocations.
    for _ in 0..10 {
        world.huey.revoke(add::DEF.name(), Revocation::UntilRestored).unwrap();
        let handle = world.enqueue(add::task(1, 1));
        until("it to end", || handle.record().unwrap().state.is_finished());
        assert_eq!(failure(&handle).kind(), FailureKind::Revoked);
        assert!(world.huey.restore(add::DEF.name()).unwrap());
        result(&world.enqueue(add::task(1, 1)));
    }
}

fn tasks_are_revoked_by_name_once_or_until_a_time_or_until_restored(world: &World) {
    let (huey, name) = (&world.huey, add::DEF.name());
    huey.revoke(name, Revocation::Once).unwrap();
    let some = huey.enqueue_all(add::map((0..20).map(|n| (n, 0)))).unwrap();
    let _consumers = [world.in_process(2), world.in_process(2)];
    assert_eq!(some.as_finished(HOUR).filter(|(_, outcome)| outcome.is_err()).count(), 1);
    assert!(!huey.is_revoked(name).unwrap());

    huey.revoke(name, Revocation::Until(SystemTime::now() + HOUR)).unwrap();
    assert_eq!(failure(&world.enqueue(add::task(1, 1))).kind(), FailureKind::Revoked);
    assert_eq!(result(&world.enqueue(double::task(1))), 2);
    let soon = SystemTime::now() + Duration::from_millis(300);
    huey.revoke(name, Revocation::Until(soon)).unwrap();
    assert_eq!(result(&world.enqueue(add::task(1, 1).eta(soon + Duration::from_millis(1)))), 2);

    huey.revoke(name, Revocation::UntilRestored).unwrap();
    let far_off = world.enqueue(add::task(1, 1).delay(HOUR));
    assert_eq!(failure(&far_off).kind(), FailureKind::Revoked);
    assert!(
        huey.is_revoked(name).unwrap()
            && huey.restore(name).unwrap()
            && !huey.restore(name).unwrap()
    );
    assert_eq!(far_off.poll().unwrap(), None);
    assert_eq!(huey.revoke_all(&Query::new(TaskState::Scheduled).task(name)).unwrap(), 1);
    world.await_tidy();
}

fn a_running_task_is_asked_to_stop_and_is_not_retried(world: &World) {
    let _consumer = world.in_process(3);
    let watches = world.enqueue(watchful::task("never".into()).retries(3));
    let awaits = world.enqueue(awaits_cancel::task());
    let ignores = world.enqueue(hold::task("gate".into()));
    world.await_notes("start", 3);
    assert_eq!([ignores.revoke().unwrap(), watches.revoke().unwrap()], [Revoked::Claimed; 2]);
    assert_eq!(failure(&watches).kind(), FailureKind::Revoked);
    world
        .huey
        .revoke(awaits_cancel::DEF.name(), Revocation::Until(SystemTime::now() + HOUR))
        .unwrap();
    assert_eq!(failure(&awaits).kind(), FailureKind::Revoked);
    world.huey.restore(awaits_cancel::DEF.name()).unwrap();

    // A task that never checks for cancellation completes, and its record says so.
    world.open("gate");
    result(&ignores);
    assert_eq!(world.notes("start").len(), 3);
    world.await_tidy();
}

#[test]
fn a_revocation_reaches_every_kind_of_worker() {
    for kind in ["thread", "process", "async"] {
        let world = World::new();
        let _consumer = world.consumer(&format!("-w 2 -k {kind}"));
        let (sync, awaits) =
            (world.enqueue(watchful::task("never".into())), world.enqueue(awaits_cancel::task()));
        world.await_notes("start", 2);
        assert_eq!([sync.revoke().unwrap(), awaits.revoke().unwrap()], [Revoked::Claimed; 2]);
        assert_eq!([failure(&sync).kind(), failure(&awaits).kind()], [FailureKind::Revoked; 2]);
    }
}

#[test]
fn a_task_revoked_under_a_consumer_that_then_dies_does_not_run_again() {
    let world = World::new();
    let mut first = world.consumer("--lease 1");
    let handle = world.enqueue(hold::task("gate".into()));
    world.await_notes("start", 1);
    assert_eq!(handle.revoke().unwrap(), Revoked::Claimed);
    first.kill();
    let _second = world.consumer("--lease 1");
    assert_eq!((failure(&handle).kind(), world.notes("start").len()), (FailureKind::Revoked, 1));
}
