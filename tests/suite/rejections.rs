//! Commits that the storage never accepts, and consumers that make no progress.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use huey::storage::Op;
use huey::{Delivery, TaskState};
use huey_consumer::Consumer;
use huey_test_support::http::get;
use huey_test_support::servers::{Server, free_port};
use huey_test_support::until;
use huey_tests::app::{add, echo, hold};
use huey_tests::loads::large_result;
use tokio::task::JoinSet;

use crate::flaky::Flaky;
use crate::world::{World, failure, result};

/// Runs one task with a large result before many small ones, and gives the large one's failure.
fn fails_alone(world: &World, kilobytes: usize, kind: &str) -> String {
    let large = world.enqueue(large_result::task(kilobytes).priority(1));
    world.huey.enqueue_all((0..5000).map(|n| add::task(n, n))).unwrap();
    let mut consumer = world.consumer(&format!("-w 2 -k {kind}"));
    world.await_counts([0, 0, 0, 5000, 1]);
    let log = consumer.stop();
    let mut lines = log.lines().filter(|line| line.contains(large.id().as_str()));
    assert!(lines.all(|line| !line.contains("completed")), "{log}");
    assert_eq!(large.record().unwrap().attempts.len(), 1);
    failure(&large).to_string()
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn a_result_that_redis_refuses_fails_its_own_task() {
    let server = Server::redis_with("proto-max-bulk-len 1mb");
    for kind in ["thread", "process"] {
        let failure = fails_alone(&World::on(&server.url), 2048, kind);
        assert!(failure.contains("invalid bulk length"), "{failure}");
    }
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn a_result_that_runs_into_the_statement_timeout_fails_its_own_task() {
    let server = Server::postgres();
    let world = World::on(&server.url);
    world.huey.migrate().unwrap();
    // The trigger makes a large value too slow on any machine.
    let slow = "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
                    AS 'BEGIN PERFORM pg_sleep(60); RETURN NEW; END';
                CREATE TRIGGER slow BEFORE INSERT ON huey.entry FOR EACH ROW
                    WHEN (length(NEW.value) > 1000000) EXECUTE FUNCTION slow();
                ALTER ROLE huey SET statement_timeout = 500";
    postgres::Client::connect(&server.url, postgres::NoTls).unwrap().batch_execute(slow).unwrap();
    let failure = fails_alone(&world, 2048, "async");
    assert!(failure.contains("statement timeout"), "{failure}");
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn an_enqueue_that_redis_refuses_does_not_fail_those_that_share_its_commit() {
    let server = Server::redis_with("proto-max-bulk-len 1mb");
    let world = World::on(&server.url);
    let call = |huey: huey::Huey, n: usize| async move {
        let length = if n % 100 == 50 { 2 << 20 } else { 1 };
        huey.enqueue_async(echo::task("x".repeat(length).into())).await.is_ok()
    };
    let stored = tokio::runtime::Runtime::new().unwrap().block_on(async {
        (0..300).map(|n| call(world.huey.clone(), n)).collect::<JoinSet<_>>().join_all().await
    });
    assert_eq!((stored.iter().filter(|it| **it).count(), world.counts()[0]), (297, 297));
}

#[test]
fn a_task_whose_arguments_do_not_fit_in_its_record_fails_without_them() {
    let world = World::on("memory");
    let (storage, huey) = Flaky::around(&world);
    *storage.rejects.lock().unwrap() =
        |op| matches!(op, Op::Put { value, .. } if value.len() > 9000);
    let handle = world.enqueue(echo::task("x".repeat(10_000).into()));
    let _consumer = Consumer::new(&huey).spawn().unwrap();
    assert!(failure(&handle).to_string().ends_with("and its arguments: not allowed here"));
    world.await_tidy();
}

#[test]
fn a_lost_reply_to_a_large_commit_is_not_taken_for_a_rejection() {
    let world = World::on("memory");
    let (storage, huey) = Flaky::around(&world);
    let _consumer = Consumer::new(&huey).spawn().unwrap();
    storage.loses_replies.store(true, SeqCst);
    for _ in 0..5 {
        assert_eq!(result(&world.enqueue(large_result::task(100))).len(), 100 << 10);
    }
    world.await_counts([0, 0, 0, 5, 0]);
}

#[test]
fn a_large_broadcast_that_had_to_wait_reaches_many_consumers() {
    let world = World::on("memory");
    let heard = std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let count = heard.clone();
    let builder = world.builder().custom_storage(Flaky::around(&world).0);
    let huey = builder.after_task(move |_, _| _ = count.fetch_add(1, SeqCst)).build().unwrap();
    let _consumers = [(); 10].map(|()| Consumer::new(&huey).spawn().unwrap());
    let call = huey_tests::loads::length::task("x".repeat(14 << 20)).delivery(Delivery::Broadcast);
    world.enqueue(call.delay(Duration::from_millis(1)));
    until("each to run its copy", || heard.load(SeqCst) == 10);
    world.await_tidy();
}

#[test]
fn a_consumer_that_cannot_commit_is_reported_until_it_can() {
    let (world, port) = (World::new(), free_port());
    let handle = world.enqueue(hold::task("gate".into()));
    let _consumer = world.consumer(&format!("--lease 1 --metrics {port}"));
    let database = rusqlite::Connection::open(world.path("tasks")).unwrap();
    let forbid = "CREATE TRIGGER huey_forbid BEFORE DELETE ON HUEY_TASK
                  BEGIN SELECT RAISE(ABORT, 'tasks are kept for the auditors'); END";
    database.execute_batch(forbid).unwrap();
    let readiness = || get(&format!("http://127.0.0.1:{port}/readyz"));
    world.open("gate");

    until("it to be unready", || readiness().text.contains("unable to commit outcomes"));
    until("its lease to say so", || !world.command("health").output().unwrap().status.success());
    for command in ["health", "health --local", "doctor"] {
        world.refuses(command, "tasks are kept for the auditors");
    }
    assert_eq!(handle.record().unwrap().state, TaskState::Running);

    database.execute_batch("DROP TRIGGER huey_forbid").unwrap();
    result(&handle);
    until("it to be well", || {
        readiness().status == 200 && world.command("health").output().unwrap().status.success()
    });
}

#[test]
fn a_consumer_that_cannot_admit_its_tasks_says_why() {
    let world = World::new();
    let (storage, huey) = Flaky::around(&world);
    let _consumer = Consumer::new(&huey).lease(Duration::from_secs(1)).spawn().unwrap();
    *storage.unreadable.lock().unwrap() = Some("input/");
    let handle = world.enqueue(add::task(1, 2).then(add::piped(3)));
    until("it to be reported", || {
        let report = world.command("health").output().unwrap().stderr;
        String::from_utf8(report).unwrap().contains("not readable now")
    });
    *storage.unreadable.lock().unwrap() = None;
    assert_eq!(result(&handle), 6);
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn a_passing_lock_on_a_table_does_not_fail_a_task() {
    let server = Server::postgres();
    World::on(&server.url).huey.migrate().unwrap();
    let world = World::on(&format!("{}?options=-c%20statement_timeout%3D500", server.url));
    let parent = world.enqueue(hold::task("gate".into()).header("large", "x".repeat(40_000)));
    let _consumer = world.consumer("--lease 60");
    world.await_notes("start", 1);
    let mut admin = postgres::Client::connect(&server.url, postgres::NoTls).unwrap();
    admin.batch_execute("BEGIN; LOCK huey.entry IN SHARE MODE").unwrap();
    world.open("gate");
    let commits_timed_out = || server.log().matches(r#""huey".commit("#).count();
    until("more timeouts than a commit has tries", || commits_timed_out() > 10);
    admin.batch_execute("COMMIT").unwrap();
    result(&parent);
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn a_full_redis_refuses_a_crowd_at_once_and_takes_its_other_writes() {
    let server = Server::redis_with("maxmemory 1");
    let (counter, huey) = Flaky::around(&World::on(&server.url));
    let call = |huey: huey::Huey, n: i64| async move {
        if n % 100 == 0 {
            let guard = huey.lock(n.to_string()).try_acquire_async().await;
            return matches!(guard, Ok(Some(_)));
        }
        let refusal = huey.enqueue_async(add::task(n, n)).await.unwrap_err();
        refusal.to_string().contains("maxmemory")
    };
    let as_expected = tokio::runtime::Runtime::new().unwrap().block_on(async {
        (0..3000).map(|n| call(huey.clone(), n)).collect::<JoinSet<_>>().join_all().await
    });
    assert_eq!(as_expected, [true; 3000]);
    let work = counter.work.load(SeqCst);
    assert!(work < 5 * 3000, "{work} units of work");
}
