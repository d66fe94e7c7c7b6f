//! A change applies to what the operator saw, and a question promises only what will happen.

use huey::{Query, TaskState, chord};
use huey_tests::app::{add, hold};
use huey_tests::steps::{sum, unless_open};

use super::{Page, serve};
use crate::durable_steps::{drained, run};
use crate::workflows::store_as_released;
use crate::world::{HOUR, World};

on_storages!(shared:
    a_lock_that_has_changed_hands_is_not_freed,
    tasks_that_come_after_the_question_are_left_alone,
    a_question_counts_only_what_can_be_done,
    a_task_that_starts_or_returns_after_the_question_is_left_alone,
);

fn a_lock_that_has_changed_hands_is_not_freed(world: &World) {
    let (_dashboard, url) = serve(world, "");
    let lock = world.huey.lock("backup");
    let first = lock.try_acquire().unwrap().unwrap();
    let question = Page::get(&url, "flow").follow("Free…");
    question.shows(&[&lock.owner().unwrap().unwrap()]);
    drop(first);
    let _second = lock.acquire(HOUR).unwrap();

    question.submit("Free", "").shows(&["has passed from", "so it was not freed"]);
    assert!(lock.is_locked().unwrap());
    Page::get(&url, "flow").follow("Free…").submit("Free", "").shows(&["The lock is free: backup"]);
    assert!(!lock.is_locked().unwrap());
}

fn tasks_that_come_after_the_question_are_left_alone(world: &World) {
    let (_dashboard, url) = serve(world, "");
    let failing = |numbers: std::ops::Range<i64>| {
        world.huey.enqueue_all(numbers.map(|n| unless_open::task(n, "gate".into()))).unwrap()
    };
    // These fail later, but their ids sort first.
    let late = world
        .huey
        .enqueue_all((0..10).map(|n| unless_open::task(n, "gate".into()).queue("late")))
        .unwrap();
    failing(0..50);
    world.run("--burst -Q default");
    let question = Page::get(&url, "failures").follow("Retry all…");
    question.shows(&["Retry 50 tasks?"]);
    world.run("--burst -Q late");
    question.submit("Retry", "").shows(&["Enqueued 50 tasks"]);
    assert!(late.iter().all(|handle| handle.record().unwrap().state == TaskState::Failed));

    for (state, delay) in [("pending", std::time::Duration::ZERO), ("scheduled", HOUR)] {
        let before = world.enqueue(add::task(1, 2).queue("mail").delay(delay));
        let question =
            Page::get(&url, &format!("tasks?state={state}&queue=mail")).follow("Delete all…");
        let after = world.enqueue(add::task(3, 4).queue("mail").delay(delay / 2).priority(9));
        question.submit("Delete", "").shows(&["Deleted 1 task", "queue=mail"]);
        assert!(world.huey.record(before.id()).unwrap().is_none());
        assert_eq!(after.record().unwrap().state.name(), state);
    }
}

fn a_question_counts_only_what_can_be_done(world: &World) {
    let (_dashboard, url) = serve(world, "");
    let workflow =
        || chord([unless_open::task(1, "gate".into()), add::task(1, 2)]).then(sum::piped());
    let waiting = world.enqueue(workflow());
    Page::get(&url, "tasks?state=waiting").follow("Revoke all…").shows(&["Revoke 1 task?"]);
    let revoked = Page::get(&url, &format!("task?id={}", waiting.id())).submit("Revoke", "");
    revoked.submit("Restore", "").shows(&["sum waiting"]);

    // A step that version 0.1 has stored cannot wait for its inputs again.
    store_as_released(world);
    let question = Page::get(&url, &format!("task?id={}", waiting.id())).follow("Revoke…");
    question
        .shows(&["it cannot be restored"])
        .submit("Revoke", "")
        .shows(&["Revoked 1 task", "Enqueue its chord again"])
        .lacks("Restore");
    Page::get(&url, "tasks?state=pending")
        .follow("Revoke…")
        .shows(&["later steps of a workflow are cancelled"]);
    world.huey.purge(&Query::new(TaskState::Pending)).unwrap();

    world.enqueue(workflow());
    world.run("--burst");
    let question = Page::get(&url, "tasks?state=failed&task=sum").follow("Retry all…");
    question.shows(&["There is nothing to retry", "1 task never got the results"]);
    let question = Page::get(&url, "failures").follow("Retry everything…");
    question
        .shows(&["Retry 1 task?"])
        .submit("Retry", "")
        .shows(&["Enqueued 1 task"])
        .lacks("that you saw");
}

#[test]
fn retry_everything_says_that_it_leaves_rejected_tasks_out() {
    let world = World::new();
    world.enqueue(add::task(1, 2));
    let signed = world.builder().secret("s3cret").build().unwrap();
    signed.enqueue(unless_open::task(1, "gate".into())).unwrap();
    huey_consumer::Consumer::new(&signed).burst(true).spawn().unwrap().wait().unwrap();
    let (_runtime, url) = super::mount(huey_consumer::Dashboard::new(&signed).router());
    Page::get(&format!("{url}/"), "failures")
        .follow("Retry everything…")
        .shows(&["Retry 1 task?", "leaves out 1 rejected task"]);
}

#[test]
fn retry_everything_says_that_it_leaves_called_tasks_out() {
    let world = World::new();
    world.open("fail-child");
    let kit = huey_consumer::testing::Kit::manual(&world.huey);
    drained(&kit, run("call step child"));
    let (_runtime, url) = super::mount(huey_consumer::Dashboard::new(kit.huey()).router());
    Page::get(&format!("{url}/"), "failures")
        .follow("Retry everything…")
        .shows(&["Retry 1 task?", "leaves out 1 task that other tasks have called"]);
}

fn a_task_that_starts_or_returns_after_the_question_is_left_alone(world: &World) {
    let (_dashboard, url) = serve(world, "");
    let [first, second] = ["first", "second"].map(|gate| world.enqueue(hold::task(gate.into())));
    let mut consumer = world.consumer("-w 1 -Q default --shutdown-timeout 0.1");
    world.await_notes("start first", 1);
    let question = Page::get(&url, "tasks?state=running").follow("Revoke all…");
    world.open("first");
    world.await_notes("start second", 1);
    crate::world::result(&first);
    question.submit("Revoke", "").shows(&["Nothing was left to change"]);

    world.enqueue(add::task(1, 2).queue("later"));
    let question = Page::get(&url, "tasks?state=pending").follow("Delete all…");
    consumer.stop();
    question.submit("Delete", "").shows(&["Deleted 1 task"]);
    assert_eq!(second.record().unwrap().state, TaskState::Pending);
}
