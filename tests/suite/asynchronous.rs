//! Callers inside an async runtime.

use std::time::{Duration, SystemTime};

use huey::{Error, Revoked};
use huey_consumer::Consumer;
use huey_test_support::PATIENCE;
use huey_tests::app::{add, hold};
use huey_tests::steps::double;
use tokio::task::JoinSet;

use crate::world::{HOUR, World};

on_storages!(all: async_calls_share_one_thread, sync_calls_and_drops_work_inside_a_runtime);

/// Runs a future on a single thread, so that one call that blocks would stop all the others.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

fn async_calls_share_one_thread(world: &World) {
    let (huey, _consumer) = (&world.huey, world.in_process(2));
    block_on(async {
        let held = huey.enqueue_async(hold::task("gate".into())).await.unwrap();
        let waiter = held.clone();
        let waiter = tokio::spawn(async move { waiter.wait_async(PATIENCE).await });
        let mut callers = JoinSet::new();
        for n in 0..200 {
            let huey = huey.clone();
            callers.spawn(async move {
                huey.enqueue_async(add::task(n, 1)).await?.wait_async(PATIENCE).await
            });
        }
        assert_eq!(callers.join_all().await.into_iter().map(Result::unwrap).sum::<i64>(), 20_100);
        assert!(matches!(
            held.wait_async(Duration::from_millis(5)).await,
            Err(Error::Timeout { .. })
        ));
        assert_eq!(
            (held.poll_async().await.unwrap(), held.progress_async().await.unwrap()),
            (None, None)
        );
        world.open("gate");
        assert_eq!(Some(waiter.await.unwrap().unwrap()), held.take_async().await.unwrap());

        let doubled = huey.enqueue_all_async(double::map(1..=3)).await.unwrap();
        assert_eq!(doubled.wait_async(PATIENCE).await.unwrap(), [2, 4, 6]);
        let later = huey.enqueue_async(add::task(1, 1).delay(HOUR)).await.unwrap();
        assert_eq!(later.revoke_async().await.unwrap(), Revoked::Unclaimed);
        assert!(later.restore_async().await.unwrap());
        later.revoke_async().await.unwrap();
        assert!(later.retry_async().await.unwrap());
        let moved = huey.enqueue_async(add::task(2, 2).delay(HOUR)).await.unwrap();
        assert!(moved.reschedule_async(SystemTime::now()).await.unwrap());
        assert_eq!(moved.wait_async(PATIENCE).await.unwrap(), 4);

        let value = huey.value::<u8>("key");
        value.set_async(&1).await.unwrap();
        assert!(!value.set_if_absent_async(&2).await.unwrap());
        assert_eq!(
            [value.take_async().await.unwrap(), value.get_async().await.unwrap()],
            [Some(1), None]
        );
        value.set_async(&3).await.unwrap();
        value.delete_async().await.unwrap();
        assert_eq!(value.get().unwrap(), None);
    });
}

fn sync_calls_and_drops_work_inside_a_runtime(world: &World) {
    block_on(async {
        let huey = world.builder().build().unwrap();
        let consumer = Consumer::new(&huey).spawn().unwrap();
        assert_eq!(huey.enqueue(add::task(1, 2)).unwrap().wait(PATIENCE).unwrap(), 3);
        drop((consumer, huey));
    });
}

#[test]
fn enqueues_that_find_the_storage_busy_share_a_commit_and_block_nothing() {
    let world = World::new();
    world.enqueue(add::task(0, 0));
    let database = rusqlite::Connection::open(world.path("tasks")).unwrap();
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    block_on(async {
        let mut callers = JoinSet::new();
        for n in 0..100 {
            let huey = world.huey.clone();
            callers.spawn(async move { huey.enqueue_async(add::task(n, 1)).await.map(drop) });
        }
        // This empty task runs only after every caller has yielded.
        tokio::spawn(async {}).await.unwrap();
        database.execute_batch("COMMIT").unwrap();
        assert!(callers.join_all().await.iter().all(Result::is_ok));
    });
    // Tasks that were stored by the same commit share a token.
    let sql = "SELECT count(*), count(DISTINCT token) FROM huey_task";
    let (tasks, commits): (u32, u32) = database.query_row(sql, [], |row| row.try_into()).unwrap();
    assert!(tasks == 101 && commits <= 3, "{commits} commits");
}
