//! Locks, as an option of a task and as a guard.

use std::time::Duration;

use huey::internal::Core;
use huey::{Error, FailureKind, TaskState};
use huey_test_support::{PATIENCE, until};
use huey_tests::app::note;
use huey_tests::flow::{guarded, holds_guard};

use crate::world::{World, failure, result};

on_storages!(all:
    a_task_that_finds_its_lock_taken_fails_or_waits_its_turn,
    with_one_worker_tasks_that_share_a_lock_do_not_fail_each_other,
    a_guard_excludes_everyone_until_it_is_dropped_or_expires,
);
on_storages!(shared: a_killed_task_s_lock_frees_itself);

fn a_task_that_finds_its_lock_taken_fails_or_waits_its_turn(world: &World) {
    let lock = world.huey.lock("reports");
    let both = world.huey.enqueue_all(guarded::map(["first".into(), "second".into()])).unwrap();
    let _consumer = world.in_process(3);
    assert_eq!(failure(&both[1]).kind(), FailureKind::Locked);
    assert_eq!(lock.owner().unwrap().as_deref(), Some(both[0].id().as_str()));
    assert!(lock.try_acquire().unwrap().is_none());

    world.open("open");
    let patient = world
        .huey
        .enqueue_all((0..20).map(|_| guarded::task("open".into()).lock_wait(true)))
        .unwrap();
    until("all to wait", || world.huey.stats().unwrap().waiting == 20);
    world.open("first");
    patient.wait(PATIENCE).unwrap();
    assert!(
        world
            .words()
            .chunks(2)
            .all(|pair| pair[0].starts_with("start") && pair[1].starts_with("end"))
    );
    assert_eq!(world.notes("end").len(), 21);
    assert!(!lock.is_locked().unwrap());
    world.await_tidy();
}

fn with_one_worker_tasks_that_share_a_lock_do_not_fail_each_other(world: &World) {
    // A run of quick tasks makes the consumer claim ahead.
    world.enqueue_numbers(100);
    let locked =
        world.huey.enqueue_all((0..50).map(|_| note::task("locked".into()).lock("a"))).unwrap();
    let _consumer = world.in_process(1);
    locked.wait(PATIENCE).unwrap();

    // A task that is claimed while the holder runs does not fail either.
    world.enqueue_numbers(100);
    world.enqueue(guarded::task("gate".into()));
    world.await_notes("start", 1);
    let behind = world.enqueue(note::task("locked".into()).lock("reports"));
    assert!(matches!(behind.wait(Duration::from_secs(1)), Err(Error::Timeout { .. })));
    world.open("gate");
    result(&behind);
}

fn a_guard_excludes_everyone_until_it_is_dropped_or_expires(world: &World) {
    let (lock, _consumer) = (world.huey.lock("reports"), world.in_process(1));
    let guard = lock.try_acquire().unwrap().unwrap();
    assert!(matches!(lock.acquire(Duration::from_millis(10)), Err(Error::Locked(_))));
    assert_eq!(failure(&world.enqueue(guarded::task("gate".into()))).kind(), FailureKind::Locked);
    let waits = world.enqueue(
        guarded::task("gate".into()).lock_wait(true).lock_expires(Duration::from_millis(100)),
    );
    until("it to wait", || waits.record().unwrap().state == TaskState::Waiting);
    assert!(guard.is_held().unwrap());
    drop(guard);

    // The task's lock expires while the task is still running. Then the brief guard's lock expires.
    world.await_notes("start", 1);
    let brief = lock.clone().expires(Duration::from_millis(100)).acquire(PATIENCE).unwrap();
    let next = lock.acquire(PATIENCE).unwrap();
    assert!(!brief.is_held().unwrap());
    brief.release().unwrap();
    world.open("gate");
    result(&waits);
    assert!(next.is_held().unwrap());

    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        assert!(lock.try_acquire_async().await.unwrap().is_none());
        next.release_async().await.unwrap();
        drop(lock.acquire_async(PATIENCE).await.unwrap());
        let _again = lock.try_acquire_async().await.unwrap().unwrap();
        assert!(lock.is_locked_async().await.unwrap());
    });
}

fn a_killed_task_s_lock_frees_itself(world: &World) {
    let mut holder = world.consumer("--lease 1 -Q first");
    world.enqueue(guarded::task("never".into()).queue("first"));
    world.await_notes("start", 1);
    let _other = world.consumer("--lease 1 -Q default");
    let waits = world.enqueue(guarded::task("open".into()).lock_wait(true));
    world.open("open");
    // A live holder keeps its lock for longer than the lease.
    result(&world.enqueue(note::task("later".into()).delay(Duration::from_secs(2))));
    assert_eq!(waits.poll().unwrap(), None);
    holder.kill();
    result(&waits);
}

#[test]
fn a_guard_stays_held_while_its_process_lives_and_frees_itself_when_that_dies() {
    let world = World::new();
    let (mut holder, lock) = (world.consumer(""), world.huey.lock("reports"));
    world.enqueue(holds_guard::task());
    world.await_notes("start", 1);
    // This wait is longer than the guard's permit would last without renewal.
    assert!(matches!(lock.acquire(Duration::from_secs(11)), Err(Error::Locked(_))));
    assert!(lock.owner().unwrap().unwrap().starts_with(&format!("process {} ", holder.pid())));
    holder.kill();
    drop(lock.acquire(PATIENCE).unwrap());
}

#[test]
fn flushing_frees_a_dead_owner_s_lock_and_spares_a_live_one() {
    let world = World::new();
    let holder = world.consumer("-w 2 --lease 1");
    world
        .huey
        .enqueue_all([guarded::task("gate".into()), guarded::task("gate".into()).lock("extra")])
        .unwrap();
    world.await_notes("start", 2);
    let flush = |flags: &str| world.consumer(&format!("-w 0 --lease 1h {flags}")).stop();
    assert_eq!(flush("-L extra,unused").matches("a lock is spared").count(), 2);

    world.freeze(&holder);
    until("its lease to run out", || world.huey.client().scan_all("lease/").unwrap().is_empty());
    assert_eq!(flush("--flush-locks").matches("flushed a lock").count(), 1);
    let locked = || ["reports", "extra"].map(|name| world.huey.lock(name).is_locked().unwrap());
    assert_eq!(locked(), [false, true]);
    flush("--extra-locks extra");
    assert_eq!(locked(), [false, false]);
}

#[test]
fn a_blocking_caller_is_not_stuck_behind_a_future_on_its_own_thread() {
    let world = World::new();
    let lock = world.huey.lock("shared");
    let held = lock.try_acquire().unwrap().unwrap();
    let mut suspended = Box::pin(lock.acquire_async(Duration::MAX));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        assert!(tokio::time::timeout(Duration::from_millis(200), &mut suspended).await.is_err());
    });
    std::thread::scope(|scope| {
        let blocked = scope.spawn(|| lock.acquire(huey_test_support::PATIENCE).map(drop));
        // This only makes it likely that the caller is waiting by the time the lock is free.
        std::thread::sleep(Duration::from_millis(200));
        drop(held);
        blocked.join().unwrap().unwrap();
    });
}

#[test]
fn a_lock_expiry_of_zero_means_none() {
    let world = World::on("memory");
    let _consumer = world.in_process(1);
    world.enqueue(
        huey_tests::app::hold::task("gate".into())
            .lock("backup")
            .lock_expires(std::time::Duration::ZERO),
    );
    world.await_notes("start", 1);
    assert!(world.huey.lock("backup").is_locked().unwrap());
    world.open("gate");
}
