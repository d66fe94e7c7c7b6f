//! Hooks, events and headers.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use huey::EventKind::{self, *};
use huey::{Call, Control, FailureKind};
use huey_consumer::Consumer;
use huey_test_support::until;
use huey_tests::app::{abort, add, fail, hold, overdue_async};
use huey_tests::steps::{controlled, header};

use crate::world::{HOUR, World, failure, result};

on_storages!(all: listeners_hear_what_happens_to_a_task_even_beside_one_that_panics);

fn listeners_hear_what_happens_to_a_task_even_beside_one_that_panics(world: &World) {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let ears = heard.clone();
    let builder = world
        .builder()
        .on_event(|_| panic!("a bad listener"))
        .on_final_failure(|_| panic!("another"));
    let huey = builder
        .on_event(move |it| ears.lock().unwrap().push((it.id.clone(), it.kind)))
        .build()
        .unwrap();
    // Events come from several threads, so their order is not certain.
    let sorted = |mut kinds: Vec<EventKind>| {
        kinds.sort_by_key(|kind| format!("{kind:?}"));
        kinds
    };
    let heard_of = |id: &huey::TaskId| {
        sorted(heard.lock().unwrap().iter().filter(|it| it.0 == *id).map(|it| it.1).collect())
    };
    let mut expectations = Vec::new();
    let mut hear = |id: &huey::TaskId, expected: &[EventKind]| {
        until("the events", || heard_of(id).len() >= expected.len());
        expectations.push((id.clone(), sorted(expected.to_vec())));
    };
    let consumer = Consumer::new(&huey).spawn().unwrap();
    let retried =
        huey.enqueue(fail::task(2).retries(1).retry_delay(Duration::from_millis(10))).unwrap();
    hear(retried.id(), &[Enqueued, Executing, Error, Retrying, Scheduled, Executing, Complete]);
    hear(huey.enqueue(fail::task(0)).unwrap().id(), &[Enqueued, Executing, Error]);
    hear(
        huey.enqueue(controlled::task("cancel".into(), 1)).unwrap().id(),
        &[Enqueued, Executing, Cancelled],
    );
    hear(
        huey.enqueue(overdue_async::task("never".into())).unwrap().id(),
        &[Enqueued, Executing, Timeout],
    );
    hear(
        huey.enqueue(add::task(1, 1).expires_at(SystemTime::UNIX_EPOCH)).unwrap().id(),
        &[Enqueued, Expired],
    );
    let revoked = huey.enqueue(add::task(1, 1).delay(HOUR)).unwrap();
    revoked.revoke().unwrap();
    hear(revoked.id(), &[Enqueued, Scheduled, Revoked]);

    let held = huey.enqueue(hold::task("gate".into())).unwrap();
    world.await_notes("start gate", 1);
    consumer.stop_within(Duration::ZERO).unwrap();
    hear(held.id(), &[Enqueued, Executing, Interrupted]);

    // The events are compared only now, so that an extra one that came late is noticed too.
    for (id, expected) in expectations {
        assert_eq!(heard_of(&id), expected);
    }
}

#[test]
fn one_hook_hears_of_every_final_failure_in_the_main_process() {
    let world = World::new();
    let signed = world.builder().secret("secret").build().unwrap();
    signed
        .enqueue(fail::task(0).retries(2).keep_failed(Duration::ZERO).then(add::task(1, 1)))
        .unwrap();
    signed.enqueue(abort::task()).unwrap();
    signed.enqueue(add::task(1, 1).expires_at(SystemTime::UNIX_EPOCH)).unwrap();
    signed.enqueue(controlled::task("cancel".into(), 1)).unwrap();
    world.enqueue(add::task(1, 1));
    let mut command = world.command("-k process --burst");
    let mut consumer =
        world.spawn(command.env("TEST_VARIANT", "listeners").env("TEST_SECRET", "secret"));
    consumer.succeeds();
    let mut finals: Vec<_> = world.notes("final").into_iter().map(|it| it.words).collect();
    finals.sort();
    assert_eq!(finals, ["final Crash", "final Error", "final Expired", "final Rejected"]);
    assert_eq!(
        [world.notes("event Executing").len(), world.notes("event Interrupted").len()],
        [7, 2]
    );
    assert!(world.notes("event").iter().all(|note| note.pid == consumer.pid()));
}

#[test]
fn hooks_run_around_each_attempt_and_the_one_before_may_cancel() {
    let (world, after) = (World::on("memory"), Arc::new(Mutex::new(Vec::new())));
    let seen = after.clone();
    let builder = world.builder().before_task(|ctx| match ctx.header("verdict") {
        Some("cancel") => Err(Control::cancel().into()),
        Some("panic") => panic!("no"),
        _ => Ok(()),
    });
    let builder = builder.after_task(|_, _| panic!("harmless")).after_task(move |_, outcome| {
        seen.lock().unwrap().push(outcome.map(String::from).map_err(|it| it.kind()));
    });
    let huey = builder.build().unwrap();
    let _consumer = Consumer::new(&huey).spawn().unwrap();
    let enqueue = |verdict| huey.enqueue(fail::task(1).header("verdict", verdict)).unwrap();
    assert_eq!(result(&enqueue("run")), 1);
    let kinds = ["cancel", "panic"].map(|verdict| failure(&enqueue(verdict)).kind());
    assert_eq!(
        (kinds, world.notes("attempt").len()),
        ([FailureKind::Cancelled, FailureKind::Panic], 1)
    );
    assert_eq!(*after.lock().unwrap(), [Ok("1".into()), Err(kinds[0]), Err(kinds[1])]);
}

#[test]
fn headers_travel_with_every_step() {
    let world = World::on("memory");
    let huey = world
        .builder()
        .headers(|all| all.extend([("a".into(), "b".into()), ("b".into(), "common".into())]));
    let huey = huey.build().unwrap();
    let _consumer = Consumer::new(&huey).spawn().unwrap();
    let read = |call: Call<Option<String>>| result(&huey.enqueue(call).unwrap());
    assert_eq!(read(add::task(1, 1).then(header::task("b".into()))).unwrap(), "common");
    assert_eq!(read(header::task("b".into()).header("b", "own")).unwrap(), "own");
    assert_eq!(read(header::task("c".into())), None);
    assert!(huey.enqueue(add::task(1, 1).header("a", "x".repeat(70_000))).is_err());
}

#[test]
fn an_inherited_header_on_one_step_reaches_its_whole_workflow() {
    let kit = huey_consumer::testing::Kit::immediate(
        &World::new().builder().inherit_headers(["tenant"]).build().unwrap(),
    );
    let read = |name: &str| header::task(name.into());
    let last = |call: Call<Option<String>>| result(&kit.huey().enqueue(call).unwrap());
    let first = |name: &str, value: &str| add::task(1, 1).header(name, value);
    assert_eq!(last(first("tenant", "a").then(read("tenant"))).unwrap(), "a");
    assert_eq!(last(first("other", "a").then(read("other"))), None);
    assert_eq!(last(first("tenant", "a").then(first("tenant", "b")).then(read("tenant"))), None);
}

#[test]
fn a_sync_task_and_its_hooks_share_a_thread_under_async_workers() {
    thread_local!(static CURRENT: RefCell<Option<huey::TaskId>> = const { RefCell::new(None) });
    let (world, same) = (World::new(), Arc::new(Mutex::new(Vec::new())));
    let seen = same.clone();
    let builder = world
        .builder()
        .before_task(|ctx| {
            CURRENT.set(Some(ctx.id()));
            Ok(())
        })
        .after_task(move |ctx, _| seen.lock().unwrap().push(CURRENT.take() == Some(ctx.id())));
    let consumer = Consumer::new(&builder.build().unwrap()).kind(huey_consumer::Kind::Async);
    let _consumer = consumer.workers(12).spawn().unwrap();
    world.huey.enqueue_all((0..12).map(|_| hold::task("gate".into()))).unwrap();
    world.await_notes("start", 12);
    world.open("gate");
    world.await_counts([0, 0, 0, 12, 0]);
    assert_eq!(*same.lock().unwrap(), [true; 12]);
}
