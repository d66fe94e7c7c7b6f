//! A task that waits for what it has called.

use huey::{Error, FailureKind, Handle, Query, TaskState};
use huey_consumer::testing::Kit;
use huey_tests::app::add;
use serde_json::{Value, json};

use crate::durable_steps::{drained, run, steps};
use crate::world::{HOUR, World, failure, result};

on_storages!(all:
    one_worker_is_enough_for_calls_of_every_shape,
    a_revocation_reaches_what_was_called_and_a_restore_calls_it_again,
);

fn one_worker_is_enough_for_calls_of_every_shape(world: &World) {
    let _consumer = world.in_process(1);
    world.open("unique");
    let handle = world.enqueue(run(
        "call add, call chord 3, call step a; call add, try call fail, call id mine, call unique",
    ));
    let expected = json!([3, 6, ["a", 3], {"error": "report failed"}, 3, std::process::id()]);
    assert_eq!(result(&handle), expected);
    assert_eq!((world.notes("attempt").len(), steps(world)), (1, "a".into()));
    world.await_tidy();
}

fn a_revocation_reaches_what_was_called_and_a_restore_calls_it_again(world: &World) {
    let consumer = world.in_process(1);
    let handle = world.enqueue(run("step a, call step b; call pipeline 3600"));
    world.await_counts([0, 1, 0, 0, 0]);
    huey_test_support::until("all to wait", || world.huey.stats().unwrap().waiting == 3);
    consumer.stop().unwrap();
    handle.revoke().unwrap();
    let stats = world.huey.stats().unwrap();
    assert_eq!(
        [stats.scheduled, stats.waiting, stats.pending, stats.revoked, stats.cancelled],
        [0, 0, 0, 2, 2]
    );

    assert!(handle.restore().unwrap());
    let _consumer = world.in_process(1);
    world.await_counts([0, 1, 0, 0, 0]);
    assert_eq!(steps(world), "a b b");
    world.await_state(&handle, TaskState::Waiting);
}

#[test]
fn a_running_call_is_told_to_stop_when_its_caller_is_purged() {
    let world = World::new();
    let _consumer = world.in_process(1);
    let handle = world.enqueue(run("call hold gate"));
    world.await_notes("start", 1);
    world.await_state(&handle, TaskState::Waiting);
    let child = world.huey.handle::<Value>(handle.timeline().unwrap()[0].task.clone().unwrap());
    world.huey.purge(&Query::new(TaskState::Waiting)).unwrap();
    assert!(child.record().unwrap().stop_requested);
    assert!(matches!(handle.timeline(), Err(Error::NotFound(_))));
    assert_eq!(world.keys("history/"), [""; 0]);
    world.open("gate");
}

#[test]
fn cancelling_a_workflow_reaches_the_calls_of_its_steps() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    let handle = kit.huey().enqueue(run("call sleep 3600").then(add::task(1, 2))).unwrap();
    kit.drain();
    handle.workflow().unwrap().cancel().unwrap();
    assert!(kit.enqueued().is_empty());
    assert_eq!(failure(&handle).origin().kind(), FailureKind::Cancelled);
}

#[test]
fn a_failed_call_is_made_again_by_a_retry_unless_it_was_handled() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    world.open("fail-child");
    let unhandled = drained(&kit, run("call step child").retries(1));
    assert_eq!(
        (failure(&unhandled).to_string(), steps(&world)),
        ("child has failed".into(), "child child".into())
    );

    // An operator retries the child after its caller has gone on.
    let handled = drained(&kit, run("try call step child, sleep 60"));
    world.close("fail-child");
    let child = kit.huey().handle::<Value>(handled.timeline().unwrap()[0].task.clone().unwrap());
    assert!(child.retry().unwrap() && unhandled.retry().unwrap());
    kit.run_for(HOUR);
    assert_eq!(result(&handled), json!([{"error": "child has failed"}, null]));
    assert_eq!([result(&child), result(&unhandled)], [json!(["child"]), json!([["child"]])]);
}

/// A caller that has failed twice with its call, of either shape. The fault is then mended.
fn failed_caller(world: &World, kit: &Kit, shape: &str) -> (Handle<Value>, Handle<Value>) {
    world.open("fail-child");
    let caller = drained(kit, run(&format!("call {shape} child")).retries(1));
    world.close("fail-child");
    let child = kit.huey().handle(caller.timeline().unwrap()[0].task.clone().unwrap());
    assert_eq!(steps(world), "child child");
    (caller, child)
}

#[test]
fn retrying_everything_makes_a_failed_call_once() {
    for shape in ["step", "steps"] {
        let world = World::new();
        let kit = Kit::manual(&world.huey);
        let (caller, _) = failed_caller(&world, &kit, shape);
        assert_eq!(kit.huey().retry_all(&Query::new(TaskState::Failed)).unwrap(), 1);
        kit.drain();
        result(&caller);
        assert_eq!(steps(&world), "child child child");
    }
}

#[test]
fn a_caller_takes_over_the_call_that_an_operator_has_retried() {
    for (shape, has_finished) in
        [("step", true), ("step", false), ("steps", true), ("steps", false)]
    {
        let world = World::new();
        let kit = Kit::manual(&world.huey);
        let (caller, child) = failed_caller(&world, &kit, shape);
        let retry_child = || match shape {
            "step" => assert!(child.retry().unwrap()),
            _ => assert_eq!(child.workflow().unwrap().retry().unwrap(), 2),
        };
        if has_finished {
            retry_child();
            kit.drain();
            assert!(caller.retry().unwrap());
        } else {
            // The caller is ahead in the queue, so it finds its call unfinished.
            assert!(caller.retry().unwrap());
            retry_child();
        }
        kit.drain();
        assert_eq!(result(&caller), json!([result(&child)]));
        assert_eq!(steps(&world), "child child child");
    }
}

#[test]
fn retrying_everything_includes_a_call_that_has_halted_its_key() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    world.open("fail-child");
    let caller = drained(&kit, run("call halting step child"));
    world.close("fail-child");
    assert_eq!(kit.huey().retry_all(&Query::new(TaskState::Failed)).unwrap(), 2);
    kit.drain();
    assert_eq!((result(&caller), steps(&world)), (json!([["child"]]), "child child".into()));
}

#[test]
fn a_caller_that_never_saw_the_failure_of_its_call_waits_for_the_retry() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    let caller = drained(&kit, run("plain before, try call sleep 60; step child"));
    world.open("fail-before");
    world.open("fail-child");
    kit.run_for(HOUR);
    world.close("fail-before");
    world.close("fail-child");
    let child = kit.huey().handle::<Value>(caller.timeline().unwrap()[0].task.clone().unwrap());
    assert!(caller.retry().unwrap() && child.retry().unwrap());
    kit.drain();
    assert_eq!(result(&caller), json!(["before", [null, "child"]]));
}

#[test]
fn restoring_everything_makes_a_revoked_call_once() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    let caller = drained(&kit, run("call sleep 60; step child"));
    caller.revoke().unwrap();
    assert_eq!(kit.huey().retry_all(&Query::new(TaskState::Revoked)).unwrap(), 1);
    kit.run_for(HOUR);
    assert_eq!((result(&caller), steps(&world)), (json!([[null, "child"]]), "child".into()));
}

#[test]
fn a_call_that_could_never_finish_is_an_error() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    kit.huey().enqueue(add::task(1, 1).id("taken")).unwrap();
    assert!(failure(&drained(&kit, run("call id taken"))).to_string().contains("is in use"));
    let ordered = |commands| run(commands).ordered_key("own").sequence("scripts");
    assert!(
        failure(&drained(&kit, ordered("call ordered own")))
            .to_string()
            .contains("its own ordered key")
    );
    assert_eq!(result(&drained(&kit, ordered("call ordered other"))), json!([3]));
}

#[test]
fn two_callers_of_one_unique_task_both_get_its_result() {
    let world = World::new();
    let _consumer = world.in_process(2);
    let handles = [(); 2].map(|()| world.enqueue(run("call unique")));
    world.await_notes("start", 1);
    huey_test_support::until("the duplicate to wait", || world.huey.stats().unwrap().waiting == 3);
    world.open("unique");
    assert_eq!(
        handles.map(|handle| result(&handle)),
        [(); 2].map(|()| json!([std::process::id()]))
    );
    assert_eq!(world.notes("start").len(), 1);
}

#[test]
fn a_call_can_be_too_large_for_one_transaction() {
    let world = World::on("memory");
    let _consumer = world.in_process(2);
    assert_eq!(result(&world.enqueue(run("call chord 3000"))), json!([3000 * 3001 / 2]));
    world.await_tidy();
}
