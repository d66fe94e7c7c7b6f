//! Thousands of async callers at once. Each must finish, and the storage's work must be linear.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant, SystemTime};

use huey::{Error, Huey};
use huey_test_support::{PATIENCE, until};
use huey_tests::app::add;
use huey_tests::loads::debounced;
use tokio::task::JoinSet;

use crate::flaky::Flaky;
use crate::world::{HOUR, World, result};

on_storages!(all:
    a_crowd_on_one_debounced_key_makes_one_task,
    a_crowd_with_two_calls_for_each_key_makes_one_task_for_each,
    a_crowd_enqueues_and_gets_its_results,
);

const CROWD: usize = 10_000;

/// Runs `call` for all numbers below `count` at once, and checks that the storage does at most
/// `max_work` units of work for each caller.
#[track_caller]
fn crowd<T, F>(
    world: &World,
    count: usize,
    max_work: usize,
    call: impl Fn(Huey, usize) -> F,
) -> Vec<T>
where
    T: Send + 'static,
    F: Future<Output = huey::Result<T>> + Send + 'static,
{
    let (counter, huey) = Flaky::around(world);
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
    let answers = runtime.block_on(async {
        let callers: JoinSet<_> = (0..count).map(|n| call(huey.clone(), n)).collect();
        tokio::time::timeout(PATIENCE, callers.join_all()).await.expect("every caller returns")
    });
    let work = counter.work.load(SeqCst);
    assert!(work <= max_work * count, "{count} callers caused {work} units of work");
    answers.into_iter().map(Result::unwrap).collect()
}

fn a_crowd_on_one_debounced_key_makes_one_task(world: &World) {
    let call = |huey: Huey, n| async move { huey.enqueue_async(debounced::task(0, n)).await };
    let handles = crowd(world, CROWD, 3, call);
    assert_eq!(handles.iter().filter(|it| !it.is_duplicate()).count(), 1);
    assert!(handles.iter().all(|it| it.id() == handles[0].id()));
    assert!(world.enqueue(debounced::task(0, CROWD)).is_duplicate());
    let _consumer = world.in_process(1);
    assert_eq!(result(&handles[0]), CROWD);
    world.await_tidy();
}

fn a_crowd_with_two_calls_for_each_key_makes_one_task_for_each(world: &World) {
    let call = |huey: Huey, n| async move { huey.enqueue_async(debounced::task(n / 2, n)).await };
    let handles = crowd(world, 4000, 3, call);
    assert_eq!(handles.iter().filter(|it| it.is_duplicate()).count(), 2000);
    assert_eq!(world.counts(), [2000, 0, 0, 0, 0]);
}

fn a_crowd_enqueues_and_gets_its_results(world: &World) {
    let _consumer = world.in_process(2);
    let call = |huey: Huey, n| async move {
        huey.enqueue_async(add::task(n as i64, 1)).await?.wait_async(PATIENCE).await
    };
    // A waiter polls for as long as it waits, so its work depends on the consumer's speed.
    assert_eq!(crowd(world, CROWD, 600, call).into_iter().sum::<i64>(), 50_005_000);
}

#[test]
fn a_crowd_takes_one_lock_in_turn() {
    let (world, inside) = (World::on("memory"), Arc::new(tokio::sync::Mutex::new(())));
    crowd(&world, CROWD, 8, |huey, _| {
        let inside = inside.clone();
        async move {
            let guard = huey.lock("one").acquire_async(PATIENCE).await?;
            let alone = inside.try_lock().unwrap();
            tokio::task::yield_now().await;
            drop(alone);
            guard.release_async().await
        }
    });
}

#[test]
fn a_crowd_reschedules_one_task() {
    let world = World::on("file");
    let id = world.enqueue(add::task(1, 2).delay(HOUR)).id().clone();
    let moved = crowd(&world, 2000, 2, |huey, _| {
        let handle = huey.handle::<i64>(&id);
        async move { handle.reschedule_async(SystemTime::now() + HOUR).await }
    });
    assert!(moved.into_iter().all(|it| it));
}

#[test]
fn many_duplicates_in_one_call_cost_one_transaction_each() {
    let world = World::on("memory");
    let (counter, huey) = Flaky::around(&world);
    let handles = huey.enqueue_all((0..CROWD).map(|n| debounced::task(0, n))).unwrap();
    assert!(counter.work.load(SeqCst) < CROWD + 100);
    let _consumer = world.in_process(1);
    assert_eq!(result(&handles[0]), CROWD - 1);
}

#[test]
fn idle_waiters_share_their_reads() {
    const WAITERS: usize = 1000;
    let world = World::new();
    let (counter, huey) = Flaky::around(&world);
    let handles = huey.enqueue_all((0..WAITERS).map(|_| add::task(1, 2))).unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let waiters: Vec<_> = handles
        .into_iter()
        .map(|it| runtime.spawn(async move { it.wait_async(PATIENCE).await }))
        .collect();
    // A poll reads three keys and one task, so this waits for six polls by each waiter.
    until("the waiters to have polled", || counter.work.load(SeqCst) > 25 * WAITERS);
    let reads = counter.reads.load(SeqCst);
    assert!(reads < WAITERS, "{reads} reads");

    let _consumer = world.in_process(2);
    assert!(waiters.into_iter().all(|it| runtime.block_on(it).unwrap().unwrap() == 3));
}

#[test]
fn a_crowd_hears_of_an_outage_together() {
    let world = World::on("memory");
    let (storage, _) = Flaky::around(&world);
    storage.is_away.store(true, SeqCst);
    let builder = world.builder().custom_storage(storage.clone());
    let huey = builder.enqueue_patience(Duration::from_millis(200)).build().unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let enqueue = |huey: Huey| async move { huey.enqueue_async(add::task(1, 2)).await };
    let started = Instant::now();
    let callers: Vec<_> = (0..CROWD).map(|_| runtime.spawn(enqueue(huey.clone()))).collect();
    for caller in callers {
        assert!(matches!(runtime.block_on(caller), Ok(Err(Error::Storage(_)))));
        // If each caller used up its patience in turn, the last would wait for over half an hour.
        assert!(started.elapsed() < PATIENCE);
    }
    storage.is_away.store(false, SeqCst);
    assert!(runtime.block_on(enqueue(huey)).is_ok());
}
