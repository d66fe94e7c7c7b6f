//! The three kinds of worker: what they run, timeouts, recycling, hooks and limits.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::time::Duration;

use huey::FailureKind;
use huey_test_support::process::is_alive;
use huey_test_support::until;
use huey_tests::app::{self, add, echo, hog, hold, hold_async, note, panics};
use huey_tests::pooled;
use serde_json::json;

use crate::world::{World, failure, result};

const KINDS: [&str; 3] = ["thread", "process", "async"];

fn each_kind(test: impl Fn(&World, &str)) {
    for kind in KINDS {
        eprintln!("-k {kind}");
        test(&World::new(), kind);
    }
}

#[test]
fn every_kind_runs_sync_and_async_tasks_once_and_survives_a_panic() {
    each_kind(|world, kind| {
        let mut consumer = world.consumer(&format!("-w 3 -k {kind}"));
        assert_eq!(failure(&world.enqueue(panics::task())).kind(), FailureKind::Panic);
        assert_eq!(result(&world.enqueue(echo::task(json!([1])))), json!([1]));
        world.enqueue_numbers(3000);
        world.await_counts([0, 0, 0, 3001, 1]);
        assert_eq!(world.runs_of_numbers(3000), [1; 3000]);
        assert!(consumer.stop().contains("a task may print"));
    });
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn one_sqlx_pool_serves_sync_and_async_tasks_under_every_kind() {
    for kind in KINDS {
        let world = World::on("postgres");
        let _consumer = world.variant("sqlx", &format!("-w 3 -k {kind} -M 5"));
        let calls = (0..30).flat_map(|n| [pooled::query::task(n), pooled::blocking::task(n)]);
        let doubled = world.huey.enqueue_all(calls).unwrap();
        assert!(doubled.iter().map(result).eq((0..30).flat_map(|n| [2 * n, 2 * n])), "{kind}");
    }
}

#[test]
fn sync_tasks_do_not_block_thousands_of_async_ones() {
    let world = World::new();
    let _consumer = world.consumer("-k greenlet -w 2040");
    world.huey.enqueue_all((0..40).map(|_| hold::task("sync".into()))).unwrap();
    world.await_notes("start sync", 40);
    world.huey.enqueue_all((0..2010).map(|_| hold_async::task("async".into()))).unwrap();
    world.await_notes("start async", 2000);
    world.await_counts([10, 0, 2040, 0, 0]);
    world.open("async");
    world.await_counts([0, 0, 40, 2010, 0]);
}

#[test]
fn an_async_task_is_cancelled_and_a_sync_one_is_told_at_its_timeout() {
    each_kind(|world, kind| {
        let _consumer = world.consumer(&format!("-k {kind}"));
        let cancelled = failure(&world.enqueue(app::overdue_async::task("shut".into()).retries(1)));
        assert_eq!(
            (cancelled.kind(), &*cancelled.to_string()),
            (FailureKind::Timeout, "timed out after 300ms")
        );
        world.open("shut");
        assert_eq!(
            failure(&world.enqueue(app::overdue_watchful::task())).kind(),
            FailureKind::Timeout
        );
        result(&world.enqueue(app::overdue::task("shut".into()).timeout(Duration::ZERO)));
        assert_eq!((world.notes("start shut").len(), world.notes("end shut").len()), (3, 1));
    });
}

#[test]
fn a_timeout_kills_a_worker_process_and_what_its_task_started() {
    let world = World::new();
    let _consumer = world.consumer("-k process");
    let handle = world.enqueue(app::spawn_sleeper::task().timeout(Duration::from_secs(1)));
    let started = world.await_notes("sleeper", 1).remove(0);
    assert_eq!(failure(&handle).kind(), FailureKind::Timeout);
    let sleeper = started.words["sleeper ".len()..].parse().unwrap();
    until("both to be gone", || !is_alive(started.pid) && !is_alive(sleeper));
    assert_eq!(result(&world.enqueue(add::task(1, 2))), 3);
}

#[test]
fn an_overrunning_thread_is_replaced_up_to_a_cap_and_holds_its_task_until_it_ends() {
    for kind in ["thread", "async"] {
        let world = World::new();
        let consumer = world.consumer(&format!("-k {kind}"));
        let stuck =
            world.huey.enqueue_all((0..6).map(|_| app::overdue::task("gate".into()))).unwrap();
        // Four overrunning threads are replaced. The fifth is not, and keeps the only worker slot.
        until("five reports", || consumer.log().matches("past its timeout").count() == 5);
        world.await_counts([1, 0, 5, 0, 0]);
        assert_eq!(world.notes("start").len(), 5);
        world.open("gate");
        assert!(stuck[..5].iter().all(|handle| failure(handle).kind() == FailureKind::Timeout));
        result(&stuck[5]);

        // The consumer is back to one worker slot.
        world.huey.enqueue_all(["a", "b"].map(|gate| hold::task(gate.into()))).unwrap();
        world.await_notes("start a", 1);
        world.await_counts([1, 0, 1, 1, 5]);
    }
}

#[test]
fn hooks_run_for_each_worker_and_each_recycling() {
    each_kind(|world, kind| {
        world.enqueue_numbers(7);
        world.variant("hooks", &format!("-k {kind} -M 3 --burst")).succeeds();
        let hooks =
            ["started", "stopped"].map(|what| world.notes(&format!("worker 1 {what}")).len());
        assert_eq!((hooks, world.runs_of_numbers(7)), ([3, 3], vec![1; 7]));
        let pids: BTreeSet<_> = world.ledger().iter().map(|note| note.pid).collect();
        assert_eq!(pids.len(), if kind == "process" { 3 } else { 1 });
    });
}

#[test]
fn a_failing_initialiser_or_first_hook_stops_the_start() {
    each_kind(|world, kind| {
        let words = format!("-w 2 -k {kind}");
        world
            .variant("bad-init", &words)
            .fails(1, "the initialiser failed: no settings: No such file");
        File::create(world.path("hook-fails")).unwrap();
        world.variant("hooks", &words).fails(1, "a start-up hook failed: the hook says no");
        world.variant("bad-init", "enqueue add [1,2]").succeeds();
    });
}

#[test]
fn a_replacement_whose_hook_hangs_is_replaced_at_a_deadline() {
    each_kind(|world, kind| {
        let mut consumer =
            world.variant("hooks", &format!("-k {kind} -M 1 --startup-timeout 2")).ready();
        File::create(world.path("hook-hangs")).unwrap();
        for n in 0..2 {
            assert_eq!(result(&world.enqueue(add::task(n, 1))), n + 1);
        }
        let log = consumer.stop();
        assert!(
            log.lines().any(|it| it.contains("ERROR") && it.contains("did not start within 2s"))
        );
    });
}

#[test]
fn a_worker_that_keeps_dying_is_replaced_ever_more_slowly() {
    let world = World::new();
    let _consumer = world.variant("hooks", "-k process -M 1").ready();
    File::create(world.path("hook-fails")).unwrap();
    result(&world.enqueue(add::task(1, 1)));
    let failures = world.await_notes("hook failed", 6);
    for (pair, least) in failures.windows(2).zip([0, 50, 100, 200, 400]) {
        assert!(pair[1].at - pair[0].at >= Duration::from_millis(least));
    }
    fs::remove_file(world.path("hook-fails")).unwrap();
    result(&world.enqueue(add::task(1, 1)));
}

#[test]
fn a_worker_above_max_memory_is_replaced_between_tasks() {
    let world = World::new();
    let _consumer = world.consumer("-k process --max-memory 150M");
    let [small, large, next] = [1, 200, 1].map(|size| result(&world.enqueue(hog::task(size))));
    assert!(small == large && large != next);

    let world = World::new();
    let consumer = world.consumer("--max-memory 150M");
    assert_eq!(result(&world.enqueue(hog::task(200))), consumer.pid());
    until("a fresh start", || consumer.log().matches("ready").count() == 2);
    assert_eq!(result(&world.enqueue(hog::task(1))), consumer.pid());
}

#[test]
#[cfg(target_os = "linux")]
fn a_task_over_the_memory_limit_fails_alone() {
    let world = World::new();
    let _consumer = world.consumer("-k process --memory-limit 400M");
    assert_eq!(failure(&world.enqueue(hog::task(1000))).kind(), FailureKind::Crash);
    result(&world.enqueue(hog::task(10)));
}

#[test]
fn a_busy_consumer_hands_back_what_an_idle_one_can_run() {
    each_kind(|world, kind| {
        // Quick tasks make the consumer claim ahead, and then a slow task blocks its only worker.
        world.enqueue_numbers(200);
        world.enqueue(hold::task("gate".into()));
        world.huey.enqueue_all((0..50).map(|_| note::task("behind".into()))).unwrap();
        let _busy = world.consumer(&format!("-k {kind}"));
        world.await_notes("start gate", 1);
        let _idle = world.consumer("");
        world.await_counts([0, 0, 1, 250, 0]);
        assert_eq!(world.notes("behind").len(), 50);
    });
}

#[test]
fn max_jobs_exits_after_exactly_that_many() {
    each_kind(|world, kind| {
        world.enqueue_numbers(500);
        world.spawn(&mut world.command(&format!("-w 4 -k {kind} --max-jobs 123"))).succeeds();
        assert_eq!((world.counts(), world.ledger().len()), ([377, 0, 0, 123, 0], 123));
    });
}

#[test]
fn processes_are_refused_on_memory_with_the_reason() {
    let world = World::on("memory");
    world.spawn(&mut world.command("-k process")).fails(1, "memory:// lives in one process");
}

#[test]
fn every_flag_of_python_huey_is_accepted() {
    let world = World::new();
    let short = "-w 2 -k thread -d .1 -m 10 -b 1.15 -c 10 -C -f -L a,b -M 9 -t 5 -g TERM -s 1 -n -l log -v -q -S";
    let long = "--workers=2 --worker-type=process --delay=0.1 --max-delay=10 --backoff=1 \
        --health-check-interval=5m --disable-health-check --flush-locks --extra-locks=a --max-tasks=9 \
        --shutdown-timeout=90s --graceful-signal=int --scheduler-interval=1 --no-periodic \
        --logfile=log --quiet --verbose --simple";
    for (flags, runs) in [(short, 1), (long, 2)] {
        world.enqueue(note::task("ran".into()));
        let words = format!("{flags} --one-cycle huey_tests::app::huey");
        assert_eq!(world.spawn(&mut world.command(&words)).succeeds(), "");
        assert_eq!(world.notes("ran").len(), runs);
    }
    assert_eq!(fs::read_to_string(world.path("log")).unwrap().matches("completed").count(), 1);
}

#[test]
fn variables_set_options_and_logs_can_be_json() {
    let world = World::new();
    let id = world.enqueue(app::fail::task(0)).id().to_string();
    let variables = [
        ("HUEY_WORKERS", "7"),
        ("HUEY_WORKER_TYPE", "process"),
        ("HUEY_BURST", "1"),
        ("HUEY_LOG_FORMAT", "json"),
    ];
    let log = world.spawn(world.command("-w 2 run").envs(variables)).succeeds();
    let lines: Vec<serde_json::Value> =
        log.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    assert!(lines.iter().any(|line| line["message"] == "workers: 2 process; queues: all"));
    assert!(lines.iter().any(|line| line["level"] == "ERROR" && line["id"] == id));
}
