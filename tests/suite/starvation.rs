//! Task code and other processes must not keep a consumer from renewing its lease. If a task's
//! claim is lost anyway, the task must be cancelled.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use huey::internal::Core;
use huey::storage::{Place, Txn};
use huey_test_support::proxy::Proxy;
use huey_test_support::servers::Server;
use huey_test_support::until;
use huey_tests::app::{add, watchful};
use huey_tests::loads::reads_values;

use crate::world::{World, result};

on_storages!(shared: a_task_whose_claim_is_lost_is_cancelled);

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn tasks_that_use_every_connection_do_not_cost_their_consumer_its_lease() {
    const WORKERS: usize = 500;
    let server = Server::redis();
    let (world, proxy) = (World::on(&server.url), Proxy::to(server.port));
    world.huey.enqueue_all((0..WORKERS).map(|_| reads_values::task())).unwrap();
    // With this latency, a task waits for a connection for longer than the lease lasts.
    proxy.faults.latency.store(100, SeqCst);
    let mut command = world.command(&format!("-w {WORKERS} --lease 3"));
    let _busy = world.spawn(command.env("TEST_URL", proxy.in_front_of(&server.url))).ready();
    let _rescuer = world.consumer("-w 0 --lease 1");
    world.await_notes("start", WORKERS);

    let mut renewals = std::collections::BTreeSet::new();
    until("ten renewals", || {
        let busy = world.huey.consumers().unwrap().into_iter().find(|it| it.workers > 0);
        renewals.insert(busy.expect("its lease is live").seen);
        renewals.len() > 10
    });
    proxy.faults.latency.store(0, SeqCst);
    world.open("gate");
    world.await_counts([0, 0, 0, WORKERS as u64, 0]);
    assert_eq!(world.notes("start").len(), WORKERS);
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn the_size_of_the_pool_is_a_setting() {
    let server = Server::redis();
    let world = World::on(&format!("{}?pool_size=3", server.url));
    world.huey.migrate().unwrap();
    std::thread::scope(|scope| {
        for _ in 0..40 {
            scope.spawn(|| (0..50).for_each(|_| _ = world.huey.value::<u8>("x").get().unwrap()));
        }
    });
    // `CLIENT LIST` itself uses a fourth connection.
    assert!(server.ask::<String>("CLIENT LIST").lines().count() <= 4);
    let wrong = world.at(&format!("{}?pool_size=0", server.url)).build().unwrap_err();
    assert!(wrong.to_string().contains("pool_size"), "{wrong}");
}

fn a_task_whose_claim_is_lost_is_cancelled(world: &World) {
    for (earlier, kind) in ["thread", "process", "async"].into_iter().enumerate() {
        let handle = world.enqueue(watchful::task(kind.into()));
        let mut consumer = world.consumer(&format!("-w 2 --lease 2 -k {kind}"));
        world.await_notes(&format!("start {kind}"), 1);
        let link = world.huey.client();
        let stored = link.find(handle.id().as_str()).unwrap().unwrap();
        let take_back = Txn::new().requeue(&stored.task.id, stored.token, "default", Place::Now, 0);
        assert!(link.apply(take_back).unwrap());

        // The same consumer runs it again, and only the first run is cancelled.
        world.await_notes(&format!("start {kind}"), 2);
        world.await_notes("cancelled true", earlier + 1);
        world.open(kind);
        assert!(!result(&handle));
        consumer.stop();
    }
}

/// The busy writer holds the lock nearly all the time, as a writer on a slow disk does.
#[test]
fn a_busy_writer_does_not_keep_others_from_the_file_lock() {
    let world = World::on("file");
    let (writer, is_done) = (world.builder().build().unwrap(), AtomicBool::new(false));
    let commits = AtomicUsize::new(0);
    let heavy = [(0..15_000).fold(Txn::new(), |txn, n| txn.if_key(format!("absent/{n}"), None))];
    let overtaken = std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                while !is_done.load(SeqCst) {
                    writer.client().commit(&heavy).unwrap();
                    commits.fetch_add(1, SeqCst);
                }
            });
        }
        let patient = world.builder().enqueue_patience(Duration::MAX).build().unwrap();
        let overtaken_by = |_| {
            let seen = commits.load(SeqCst);
            until("the writer to be busy", || commits.load(SeqCst) > seen + 1);
            let before = commits.load(SeqCst);
            patient.enqueue(add::task(1, 2)).unwrap();
            commits.load(SeqCst) - before
        };
        let mut overtaken: Vec<_> = (0..21).map(overtaken_by).collect();
        is_done.store(true, SeqCst);
        overtaken.sort_unstable();
        overtaken
    });
    assert!(overtaken[10] <= 8, "{overtaken:?}");
}
