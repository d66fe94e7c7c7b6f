//! Steps: what is recorded, what runs again, and what follows from a failure.

use std::time::Duration;

use huey::{Call, FailureKind, Handle, TaskState};
use huey_consumer::testing::Kit;
use huey_tests::durable::{many_steps, script, script_async, side_by_side, stepping_batch};
use serde_json::{Value, json};

use crate::world::{HOUR, World, failure, result};

on_storages!(all: a_step_runs_once_across_every_kind_of_wait, a_handled_failure_stays_a_failure);
on_storages!(shared: recorded_steps_survive_a_crash_under_every_kind_of_worker);

pub fn run(commands: &str) -> Call<Value> {
    script::task(commands.into())
}

/// The names of the steps that have run, in order.
pub fn steps(world: &World) -> String {
    Vec::from_iter(world.notes("step ").iter().map(|note| &note.words["step ".len()..])).join(" ")
}

/// Enqueues a script, and runs what is due.
pub fn drained<T>(kit: &Kit, call: Call<T>) -> Handle<T> {
    let handle = kit.huey().enqueue(call).unwrap();
    kit.drain();
    handle
}

fn a_step_runs_once_across_every_kind_of_wait(world: &World) {
    let _consumer = world.in_process(1);
    for task in [script::task, script_async::task] {
        let handle = world.enqueue(task(
            "step a, sleep 0.02, step a, call add, step b, wait go ever, step c".into(),
        ));
        huey_test_support::until("the wait", || handle.timeline().unwrap().len() == 6);
        world.huey.signal(handle.id(), "go", &"now").unwrap();
        assert_eq!(result(&handle), json!(["a", null, "a", 3, "b", "now", "c"]));
        assert_eq!(handle.record().unwrap().attempts.len(), 1);
    }
    assert_eq!(steps(world), "a a b c a a b c");
    world.await_tidy();
}

fn recorded_steps_survive_a_crash_under_every_kind_of_worker(world: &World) {
    for (kind, task) in [
        ("thread", script::task as fn(_) -> _),
        ("process", script::task),
        ("async", script_async::task),
    ] {
        let handle = world.enqueue(task(format!("step {kind}, held {kind}, sleep 0.01, step end")));
        let mut first = world.consumer(&format!("-k {kind}"));
        world.await_notes(&format!("start {kind}"), 1);
        first.kill();
        let _second = world.consumer(&format!("-k {kind}"));
        world.await_notes(&format!("start {kind}"), 2);
        world.open(kind);
        assert_eq!(result(&handle)[0], kind);
    }
    assert_eq!(steps(world), "thread end process end async end");
    world.await_tidy();
}

fn a_handled_failure_stays_a_failure(world: &World) {
    let _consumer = world.in_process(1);
    world.open("fail-ship");
    world.open("fail-end");
    let handle = world.enqueue(run("step pay, try step ship, step refund, step end").retries(1));
    assert_eq!(failure(&handle).to_string(), "end has failed");
    world.close("fail-ship");
    world.close("fail-end");
    assert!(handle.retry().unwrap());
    assert_eq!(result(&handle), json!(["pay", {"error": "ship has failed"}, "refund", "end"]));
    assert_eq!(steps(world), "pay ship refund end end end");
    world.await_tidy();
}

#[test]
fn a_handled_failure_is_not_forgotten_when_the_task_fails_right_after_it_in_a_later_run() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    world.open("fail-ship");
    let handle = drained(
        &kit,
        run("try step ship, plain check, step refund, sleep 60").retries(1).retry_delay(HOUR),
    );
    world.close("fail-ship");
    world.open("fail-check");
    kit.run_for(Duration::from_secs(61));
    world.close("fail-check");
    kit.run_for(HOUR);
    assert_eq!(result(&handle)[0], json!({"error": "ship has failed"}));
    assert_eq!(steps(&world), "ship check refund check check");
}

#[test]
fn a_step_has_retries_of_its_own_and_waits_for_them_without_a_worker() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    world.open("fail-pay");
    let handle = drained(&kit, run("step first, retried pay 10"));
    assert_eq!(handle.record().unwrap().state, TaskState::Scheduled);
    let tries = [9, 1, 19, 1].map(|seconds| {
        kit.run_for(Duration::from_secs(seconds));
        world.notes("step pay").len()
    });
    assert_eq!(tries, [1, 2, 2, 3]);
    assert_eq!(failure(&handle).to_string(), "pay has failed");
    assert_eq!(
        (handle.timeline().unwrap()[1].tries, handle.record().unwrap().attempts.len()),
        (3, 1)
    );

    // A retry of the task gives the step all its retries again.
    assert!(handle.retry().unwrap());
    kit.drain();
    world.close("fail-pay");
    kit.run_for(HOUR);
    assert_eq!(
        (result(&handle), steps(&world)),
        (json!(["first", "pay"]), "first pay pay pay pay pay".into())
    );
}

#[test]
fn a_step_that_fails_for_good_spends_no_retries() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    assert_eq!(failure(&drained(&kit, run("fatal").retries(3))).to_string(), "no use");
    assert_eq!(
        result(&drained(&kit, run("try fatal, step undo"))),
        json!([{"error": "no use"}, "undo"])
    );
    assert_eq!(steps(&world), "fatal fatal undo");
}

#[test]
fn a_key_is_the_same_for_each_run_of_a_step_and_differs_between_steps() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    world.open("fail-pay");
    let handle = drained(&kit, run("keyed pay, keyed pay"));
    world.close("fail-pay");
    handle.retry().unwrap();
    drained(&kit, run("keyed pay"));
    let keys = Vec::from_iter(world.notes("key ").into_iter().map(|note| note.words));
    assert_eq!((keys.len(), keys[0].len(), &keys[0]), (4, "key ".len() + 32, &keys[1]));
    assert_eq!(std::collections::HashSet::<_>::from_iter(keys).len(), 3);
}

#[test]
fn a_deploy_can_add_and_remove_steps() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    std::fs::write(world.path("code"), "step a, step old, step b, sleep 60").unwrap();
    let handle = drained(&kit, run("@code"));
    std::fs::write(world.path("code"), "step new, step b, step a, step a, sleep 60").unwrap();
    kit.run_for(Duration::from_secs(60));
    assert_eq!(result(&handle), json!(["new", "b", "a", "a", null]));
    assert_eq!(steps(&world), "a old b new a");

    // A step whose type has changed is an error, and does not run again.
    std::fs::write(world.path("code"), "step count, sleep 60").unwrap();
    let handle = drained(&kit, run("@code"));
    std::fs::write(world.path("code"), "number count").unwrap();
    kit.run_for(HOUR);
    assert!(
        failure(&handle)
            .to_string()
            .contains(r#"the value of the step "count" cannot be read as u32"#)
    );
}

#[test]
fn a_task_that_ignores_the_error_of_a_wait_still_waits() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    let handle = drained(&kit, run("ignore sleep 60, ignore step early"));
    assert_eq!((handle.poll().unwrap(), steps(&world)), (None, String::new()));
    kit.run_for(HOUR);
    assert_eq!(result(&handle), json!([null, "early"]));
}

#[test]
fn what_a_step_enqueues_is_stored_with_it_once() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    let handle = drained(&kit, run("enqueues hello, sleep 60"));
    assert_eq!(world.words(), ["hello"]);
    kit.run_for(HOUR);
    assert_eq!((result(&handle), world.words().len()), (json!(["hello", null]), 1));
}

#[test]
fn async_steps_calls_and_waits_run_side_by_side() {
    let world = World::new();
    let _consumer = world.in_process(2);
    let handle = world.enqueue(side_by_side::task());
    // The two calls have both workers, so the task holds none.
    world.await_notes("start", 2);
    world.open("first");
    world.huey.signal(handle.id(), "go", &"branch").unwrap();
    world.await_notes("step branch", 1);
    assert_eq!(handle.poll().unwrap(), None);
    world.open("second");
    assert_eq!(result(&handle), json!(["branch", "left", "right"]));
    assert_eq!((world.notes("step").len(), world.notes("start").len()), (3, 2));
    world.await_tidy();
}

#[test]
fn a_worker_process_that_is_killed_for_its_timeout_loses_no_step() {
    let world = World::new();
    let _consumer = world.consumer("-k process");
    let handle = world.enqueue(run("step a, hold gate").timeout(Duration::from_secs(2)));
    assert_eq!(failure(&handle).kind(), FailureKind::Timeout);
    world.open("gate");
    handle.retry().unwrap();
    assert_eq!((&result(&handle)[0], steps(&world)), (&json!("a"), "a".into()));
    world.await_tidy();
}

#[test]
fn mistakes_and_limits_are_clear_errors() {
    let world = World::new();
    let kit = Kit::immediate(&world.huey);
    let error_of = |call: Call<Value>| format!("{:#}", failure(&kit.huey().enqueue(call).unwrap()));
    assert!(error_of(run("nested")).contains("a step cannot be inside a step"));
    assert!(error_of(run(&format!("step {}", "x".repeat(201)))).contains("1 to 200 bytes"));
    assert!(error_of(run("bytes 17000000").retries(9)).contains("the limit is 16777216"));
    assert!(
        error_of(run("bytes 9000000, ignore bytes 9000000")).contains("at most 16777216 bytes")
    );
    let batch = kit.huey().enqueue(stepping_batch::task(1)).unwrap();
    assert!(failure(&batch).to_string().contains("a batch has no history"));

    let (most, too_many) = (many_steps::task(9999), many_steps::task(10_001).retries(9));
    let [most, too_many] = [most, too_many].map(|call| kit.huey().enqueue(call).unwrap());
    kit.run_for(HOUR);
    assert_eq!(result(&most), 9998 * 9999 / 2);
    assert!(failure(&too_many).to_string().contains("at most 10000 steps"));
    assert_eq!(too_many.record().unwrap().attempts.len(), 1);
}
