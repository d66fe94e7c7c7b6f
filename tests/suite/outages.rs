//! A storage that loses replies or goes away, made by wrapping a real one or by a proxy.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use huey::chord;
use huey::internal::Core;
use huey_consumer::Consumer;
use huey_test_support::proxy::Proxy;
use huey_test_support::servers::Server;
use huey_test_support::until;
use huey_tests::app::{add, hold};
use huey_tests::flow::drop_cache;
use huey_tests::steps::sum;

use crate::flaky::Flaky;
use crate::world::{World, result};

#[test]
fn lost_replies_neither_strand_nor_double_a_task() {
    let world = World::new();
    let (flaky, huey) = Flaky::around(&world);
    flaky.loses_replies.store(true, SeqCst);
    for n in 0..20 {
        huey.enqueue(huey_tests::app::note::task(n.to_string())).unwrap();
    }
    let consumer = Consumer::new(&huey).workers(4).lease(Duration::from_secs(2)).burst(true);
    consumer.spawn().unwrap().wait().unwrap();
    assert_eq!((world.runs_of_numbers(20), world.counts()), (vec![1; 20], [0, 0, 0, 20, 0]));
    assert!(flaky.claims.load(SeqCst) >= 2);
}

#[test]
fn an_outage_longer_than_the_lease_loses_no_outcome_and_repeats_no_task() {
    let world = World::new();
    let (flaky, huey) = Flaky::around(&world);
    let consumer = || Consumer::new(&huey).lease(Duration::from_secs(3)).spawn().unwrap();
    let _consumers = [consumer(), consumer()];
    let [during, after] = ["during", "after"].map(|gate| world.enqueue(hold::task(gate.into())));
    world.await_notes("start", 2);

    flaky.is_away.store(true, SeqCst);
    world.open("during");
    until("both leases to run out", || flaky.real.client().scan_all("lease/").unwrap().is_empty());
    flaky.is_away.store(false, SeqCst);
    result(&during);
    result(&world.enqueue(add::task(1, 1).delay(Duration::from_secs(3))));
    world.open("after");
    result(&after);
    assert_eq!(world.notes("start").len(), 2);
}

#[test]
fn a_stall_that_begins_while_a_lease_is_read_makes_nobody_dead() {
    let world = World::new();
    let start = || {
        let (flaky, huey) = Flaky::around(&world);
        (flaky, Consumer::new(&huey).lease(Duration::from_secs(4)).spawn().unwrap())
    };
    let (holder, _first) = start();
    let held = world.enqueue(hold::task("gate".into()));
    world.await_notes("start", 1);
    let (judge, _second) = start();
    until("its start-up grace period to end", || judge.lease_reads.load(SeqCst) > 5);

    judge.stalls_at_a_lease.store(true, SeqCst);
    until("the stall", || judge.is_stalled.load(SeqCst));
    holder.is_stalled.store(true, SeqCst);
    until("both leases to run out", || judge.real.client().scan_all("lease/").unwrap().is_empty());
    let reads = judge.lease_reads.load(SeqCst);
    judge.is_stalled.store(false, SeqCst);
    let is_taken = || world.notes("start").len() > 1;
    until("its verdict", || judge.lease_reads.load(SeqCst) > reads || is_taken());
    holder.is_stalled.store(false, SeqCst);
    world.open("gate");
    result(&held);
    assert!(!is_taken());
}

#[test]
fn the_reads_of_an_enqueue_or_a_signal_keep_trying_for_as_long_as_its_commits() {
    let world = World::new();
    let (flaky, _) = Flaky::around(&world);
    let builder = world.builder().custom_storage(flaky.clone());
    let huey = builder.enqueue_patience(Duration::from_millis(20)).build().unwrap();
    let unique = || add::task(1, 1).unique(true);
    let first = huey.enqueue(unique()).unwrap();

    flaky.are_reads_away.store(true, SeqCst);
    let large_chord = chord((0..2000).map(|n| add::task(n, 0))).then(sum::piped());
    let errors = [
        ("chord", huey.enqueue(large_chord).unwrap_err()),
        ("broadcast", huey.enqueue(drop_cache::task()).unwrap_err()),
        ("duplicate", huey.enqueue(unique()).unwrap_err()),
        ("signal", huey.signal(first.id(), "go", &()).unwrap_err()),
    ];
    for (call, error) in errors {
        assert!(error.to_string().ends_with("tried for 20ms"), "{call}: {error}");
    }
    assert_eq!(world.counts(), [1, 0, 0, 0, 0]);
}

const DURABLE: &str = "appendonly yes\nappendfsync always";

fn on_each_server(test: impl Fn(&Server, &Proxy, &World)) {
    for server in [Server::redis_with(DURABLE), Server::postgres()] {
        let proxy = Proxy::to(server.port);
        test(&server, &proxy, &World::on(&proxy.in_front_of(&server.url)));
    }
}

#[test]
#[ignore = "needs redis-server and PostgreSQL; scripts/test runs it"]
fn a_producer_gives_up_as_told_and_a_lost_reply_enqueues_once() {
    on_each_server(|server, proxy, world| {
        let direct = world.at(&server.url).build().unwrap();
        let forever = world.builder().enqueue_patience(Duration::MAX).build().unwrap();
        forever.enqueue(add::task(0, 0)).unwrap();
        // The task runs and leaves no trace while its producer still waits for an answer.
        proxy.faults.is_down.store(true, SeqCst);
        proxy.faults.replies_to_lose.store(1, SeqCst);
        let call = huey_tests::app::note::task("once".into()).keep(Duration::ZERO);
        std::thread::scope(|scope| {
            let producer = scope.spawn(|| forever.enqueue(call));
            let consumer = Consumer::new(&direct).spawn().unwrap();
            until("it to complete", || direct.stats().unwrap().completed == 2);
            // This enqueue begins with a read, of the list of consumers.
            let broadcast = scope.spawn(|| forever.enqueue(drop_cache::task()));
            consumer.stop().unwrap();
            let error = world.huey.enqueue(add::task(1, 1)).unwrap_err().to_string();
            assert!(error.starts_with(&world.url) && error.ends_with("tried for 3s"), "{error}");
            assert!(!producer.is_finished());
            proxy.faults.is_down.store(false, SeqCst);
            producer.join().unwrap().unwrap();
            broadcast.join().unwrap().unwrap();
        });
        assert_eq!((world.counts(), world.words().len()), ([0, 0, 0, 2, 0], 1));

        let hasty = world
            .at(&format!("{}?timeout=1", world.url))
            .enqueue_patience(Duration::ZERO)
            .build()
            .unwrap();
        until("a connection", || hasty.stats().is_ok());
        proxy.faults.is_stalled.store(true, SeqCst);
        for _connected_and_then_not in 0..2 {
            let error = hasty.enqueue(add::task(1, 1)).unwrap_err().to_string();
            assert!(error.contains("no answer"), "{error}");
        }
    });
}

#[test]
#[ignore = "needs redis-server and PostgreSQL; scripts/test runs it"]
fn consumers_outlast_stalls_flaps_and_a_crash_of_the_server() {
    on_each_server(|server, proxy, world| {
        let consumers = [(); 2].map(|()| world.consumer("-w 2 --lease 3"));
        let patient = world.builder().enqueue_patience(Duration::MAX).build().unwrap();
        let long = world.enqueue(hold::task("gate".into()));
        world.await_notes("start", 1);
        world.works_through(&patient, 600, || {
            for _ in 0..3 {
                proxy.faults.is_stalled.store(true, SeqCst);
                std::thread::sleep(Duration::from_millis(500));
                proxy.faults.is_stalled.store(false, SeqCst);
                proxy.cut();
            }
            server.crash();
            consumers.iter().for_each(|it| it.await_log("cannot renew the lease"));
            // This call tries for three seconds, which keeps the server down for longer than the
            // lease.
            assert!(world.huey.stats().is_err());
            server.restart();
        });
        consumers.iter().for_each(|it| it.await_log("can renew the lease again"));
        world.open("gate");
        result(&long);
        assert_eq!(world.notes("start").len(), 1);
        assert_eq!(world.counts(), [0, 0, 0, 601, 0]);
    });
}
