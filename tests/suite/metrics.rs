//! A consumer's metrics and probes.

use huey_test_support::http::get;
use huey_test_support::servers::{Server, free_port};
use huey_test_support::until;
use huey_tests::app::{add, fail, hold};
use rustix::process::Signal;

use crate::world::World;

on_storages!(shared: metrics_count_outcomes_and_the_backlog);

fn metrics_count_outcomes_and_the_backlog(world: &World) {
    let port = free_port();
    world.huey.enqueue_all((0..5).map(|n| add::task(n, n))).unwrap();
    world.enqueue(fail::task(0).retries(2));
    world.enqueue(add::task(0, 0).queue(r#"a"b\"#));
    let consumer = world.consumer(&format!("-Q default -k process --metrics {port}"));
    let [metrics, live, ready] =
        ["metrics", "healthz", "readyz"].map(|it| format!("http://127.0.0.1:{port}/{it}"));
    let lines = [
        r#"huey_outcomes_total{task="huey_tests::app::add",outcome="completed"} 5"#,
        r#"huey_outcomes_total{task="huey_tests::app::fail",outcome="retried"} 2"#,
        r#"huey_outcomes_total{task="huey_tests::app::fail",outcome="failed"} 1"#,
        r#"huey_run_seconds_count{task="huey_tests::app::fail"} 3"#,
        r#"huey_queue_pending{queue="a\"b\\"} 1.0"#,
        r#"huey_queue_consumers{queue="default"} 1.0"#,
        "huey_workers_busy 1",
        "huey_storage_up 1",
    ];
    // This task blocks the only worker, so it is enqueued after the others have finished.
    world.await_counts([1, 0, 0, 5, 1]);
    world.enqueue(hold::task("gate".into()));
    world.await_notes("start gate", 1);
    until("every metric", || {
        let text = get(&metrics).text;
        lines.iter().all(|expected| text.lines().any(|line| line == *expected))
    });
    world.refuses(&format!("--metrics {port}"), "cannot listen on 127.0.0.1");

    assert_eq!([&live, &ready].map(|it| get(it).status), [200, 200]);
    consumer.signal(Signal::INT);
    until("it to say that it is stopping", || get(&ready).text == "stopping\n");
    assert_eq!(get(&live).status, 200);
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn an_outage_fails_readiness_and_never_liveness() {
    let (server, port) = (Server::redis(), free_port());
    let world = World::on(&server.url);
    let _consumer = world.consumer(&format!("--metrics localhost:{port}"));
    let ask = |path: &str| get(&format!("http://127.0.0.1:{port}/{path}"));
    let await_readiness = |status| {
        until(&format!("readiness to be {status}"), || {
            assert_eq!(ask("healthz").status, 200);
            ask("readyz").status == status
        });
    };
    await_readiness(200);
    server.crash();
    await_readiness(503);
    assert!(ask("metrics").text.contains("huey_storage_up 0"));
    server.restart();
    await_readiness(200);
}
