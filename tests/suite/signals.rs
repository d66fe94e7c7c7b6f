//! Signals: their order, their keys, their timeouts, and their races with a task that is about to wait.

use std::time::Duration;

use huey::{Blocker, Error, Signal, TaskState};
use huey_consumer::testing::Kit;
use huey_tests::app::add;
use huey_tests::durable::collect;
use serde_json::json;

use crate::durable_steps::{drained, run};
use crate::world::{HOUR, World, failure, result};

on_storages!(all:
    early_signals_are_kept_in_order_and_duplicates_are_dropped,
    a_signal_that_comes_as_the_task_is_parked_wakes_it,
    no_signal_is_lost_beside_timeouts_and_other_senders,
);
on_storages!(everywhere: a_waiting_task_is_woken_by_the_command_or_by_its_timeout);

fn early_signals_are_kept_in_order_and_duplicates_are_dropped(world: &World) {
    let handle = world.enqueue(run("wait b 9, wait a 9, wait a 9, wait a 0, wait b 0"));
    let send = |signal: Signal, value: u32| world.huey.signal(handle.id(), signal, &value).unwrap();
    let sent = [("a", "x", 1), ("a", "x", 2), ("b", "x", 3), ("a", "y\n", 4)];
    assert_eq!(
        sent.map(|(name, key, value)| send(Signal::new(name).key(key), value)),
        [true, false, true, true]
    );
    let _consumer = world.in_process(1);
    assert_eq!(result(&handle), json!([3, 1, 4, null, null]));
}

fn a_signal_that_comes_as_the_task_is_parked_wakes_it(world: &World) {
    let _consumer = world.in_process(4);
    for round in 0..40 {
        let handle = world.enqueue(run("wait go ever"));
        let sent_at = std::time::Instant::now() + Duration::from_micros(round * round * 10);
        while std::time::Instant::now() < sent_at {
            std::thread::yield_now();
        }
        world.huey.signal(handle.id(), "go", &round).unwrap();
        assert_eq!(result(&handle), json!([round]));
    }
    world.await_tidy();
}

fn no_signal_is_lost_beside_timeouts_and_other_senders(world: &World) {
    let _consumer = world.in_process(2);
    let handle = world.enqueue(collect::task(200, Duration::from_millis(10)));
    // Each instance has its own connection, as another process would.
    let other = if world.url == "memory://" {
        world.huey.clone()
    } else {
        world.builder().build().unwrap()
    };
    std::thread::scope(|scope| {
        for (sender, huey) in [&world.huey, &other].into_iter().cycle().take(20).enumerate() {
            let id = handle.id();
            scope.spawn(move || {
                (0..10)
                    .for_each(|n| assert!(huey.signal(id, "number", &(sender * 10 + n)).unwrap()))
            });
        }
    });
    let mut received = result(&handle);
    received.sort_by_key(|number| number / 10);
    assert_eq!(received, Vec::from_iter(0..200));
}

fn a_waiting_task_is_woken_by_the_command_or_by_its_timeout(world: &World) {
    let _consumer = world.consumer("");
    let handle = world.enqueue(run("wait shipped 3600, wait paid 0.2"));
    world.await_state(&handle, TaskState::Waiting);
    assert_eq!(handle.record().unwrap().waits_for, Some(Blocker::SignalOrCall));
    let id = handle.id();
    world.prints(
        &format!("show {id}"),
        &[r#"waits for the signal "shipped""#, "wait shipped waiting until"],
    );
    world.refuses(&format!("signal {id} shipped air"), "not JSON");
    world.prints(&format!("signal {id} other -1 --key k"), &["sent other"]);
    assert_eq!(world.json(&format!("signal {id} other --key k"))[0]["duplicate"], true);
    world.run(&format!("signal {id} shipped \"air\""));
    assert_eq!(result(&handle), json!(["air", null]));
    world.prints(
        &format!("show {id}"),
        &["wait shipped completed", "\"air\"", "signal other", "wait paid expired"],
    );
    assert_eq!(world.json(&format!("show {id}"))[0]["timeline"][0]["value"], "air");
    world.refuses(&format!("signal {id} shipped 1"), "has finished");
    world.refuses("signal nobody shipped 1", "is unknown");
}

#[test]
fn a_timeout_counts_from_the_first_run_and_a_late_signal_goes_to_the_next_wait() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    let handle = drained(&kit, run("wait go 3600, sleep 3600, wait go 1"));
    kit.run_for(HOUR / 2);
    kit.huey().signal(handle.id(), "other", &()).unwrap();
    kit.run_for(HOUR / 2);
    assert_eq!(handle.record().unwrap().state, TaskState::Scheduled);
    kit.huey().signal(handle.id(), "go", &"late").unwrap();
    kit.run_for(HOUR);
    assert_eq!(result(&handle), json!([null, null, "late"]));
}

#[test]
fn signals_have_limits() {
    let world = World::on("memory");
    let id = world.enqueue(add::task(1, 2)).id().clone();
    let refusal = |name: &str, value: &str| match world.huey.signal(&id, name, value) {
        Err(Error::Invalid(message)) => message,
        other => panic!("{other:?}"),
    };
    assert!(refusal("", "").contains("1 to 200 bytes"));
    world.huey.signal(&id, "large", &"x".repeat(9 << 20)).unwrap();
    assert!(refusal("large", &"x".repeat(9 << 20)).contains("16777216 bytes in all"));
    (1..10_000).for_each(|n| assert!(world.huey.signal(&id, "small", &n).unwrap()));
    assert!(refusal("small", "").contains("at most 10000 signals"));
    assert!(matches!(world.huey.signal("\0", "go", &1), Err(Error::NotFound(_))));
}

#[test]
fn an_operator_s_retry_skips_the_signal_that_the_task_could_not_read() {
    let kit = Kit::manual(&World::new().huey);
    let handle = kit.huey().enqueue(collect::task(3, HOUR).retries(1)).unwrap();
    let send = |value: serde_json::Value| kit.huey().signal(handle.id(), "number", &value).unwrap();
    for value in [json!(1), json!("two"), json!("three"), json!(4)] {
        send(value);
    }
    for unreadable in ["two", "three"] {
        kit.drain();
        let why = failure(&handle).to_string();
        assert!(why.contains("cannot be read as u32") && why.contains(unreadable), "{why}");
        assert!(handle.retry().unwrap());
    }
    kit.drain();
    send(json!(5));
    kit.drain();
    assert_eq!(result(&handle), [1, 4, 5]);
}

#[test]
fn a_task_that_asks_for_retries_skips_no_signal() {
    let kit = Kit::manual(&World::new().huey);
    let handle = kit.huey().enqueue(run("patient")).unwrap();
    for value in [json!("one"), json!(2)] {
        kit.huey().signal(handle.id(), "number", &value).unwrap();
    }
    assert!(kit.run_for(HOUR) > 2);
    assert_eq!(handle.record().unwrap().state, TaskState::Scheduled);
}

#[test]
fn a_signal_that_was_used_is_not_skipped_when_a_deploy_makes_it_unreadable() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    let deploy = |kind: &str| {
        std::fs::write(world.path("script"), format!("typed {kind}, step apply, typed {kind}"))
            .unwrap()
    };
    deploy("any");
    let handle = kit.huey().enqueue(run("@script")).unwrap();
    kit.huey().signal(handle.id(), "typed", &1).unwrap();
    kit.drain();
    deploy("text");
    kit.huey().signal(handle.id(), "typed", "two").unwrap();
    for _ in 0..2 {
        kit.drain();
        assert!(failure(&handle).to_string().contains("cannot be read"));
        assert!(handle.retry().unwrap());
    }
    deploy("any");
    kit.drain();
    assert_eq!(result(&handle), json!([1, "apply", "two"]));
}

#[test]
fn a_signal_with_a_key_can_be_repeated_after_its_task_has_finished() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    world.open("fail-last");
    for (script, is_early) in
        [("wait a 9", true), ("wait a 9", false), ("wait a 9, step last", true)]
    {
        let handle = kit.huey().enqueue(run(script)).unwrap();
        let send = |key: &str| kit.huey().signal(handle.id(), Signal::new("a").key(key), &1);
        if !is_early {
            kit.drain();
        }
        assert!(send("first").unwrap());
        kit.drain();
        assert!(!send("first").unwrap());
        assert!(send("other").unwrap_err().to_string().contains("has finished"));
    }
}
