//! Unique tasks that take their key when they are claimed, not when they are enqueued: follow-ups,
//! workflow steps, and calls in a transaction. However many duplicates there are, the task runs
//! once, and the storage's work grows linearly.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use huey::{FailureKind, Until, chord};
use huey_consumer::Consumer;
use huey_consumer::testing::Kit;
use huey_test_support::until;
use huey_tests::app::{add, fail};
use huey_tests::loads::{debounced, follows_up};
use huey_tests::steps::{double, sum};

use crate::flaky::Flaky;
use crate::world::{HOUR, World, failure, result};

on_storages!(all:
    debounced_follow_ups_of_one_task_run_once_with_the_last_arguments,
    debounced_follow_ups_of_many_tasks_are_merged_and_share_a_result,
    unique_follow_ups_that_keep_no_record_run_once,
    unique_steps_that_keep_no_record_run_in_turn_for_their_workflow,
);

const COUNT: usize = 300;

/// Runs the tasks on the default queue, and then those on any. Checks that the storage's work
/// for each of the `COUNT` calls is bounded.
fn drain(world: &World, parents: u64) {
    let (counter, huey) = Flaky::around(world);
    let first = Consumer::new(&huey).workers(1).queues(["default"]).spawn().unwrap();
    until("the parents to end", || world.huey.stats().unwrap().completed == parents);
    drop(first);
    let _second = Consumer::new(&huey).workers(4).spawn().unwrap();
    world.await_tidy();
    let work = counter.work.load(SeqCst);
    assert!(work < 25 * COUNT, "{work} units of work");
}

fn debounced_follow_ups_of_one_task_run_once_with_the_last_arguments(world: &World) {
    let parent = world.enqueue(follows_up::task((0..COUNT).collect(), true, true));
    drain(world, 1);
    assert_eq!(world.words(), [format!("ran 0 {}", COUNT - 1)]);
    assert!(result(&parent).iter().all(|id| result(&world.huey.handle::<usize>(id)) == COUNT - 1));
}

fn debounced_follow_ups_of_many_tasks_are_merged_and_share_a_result(world: &World) {
    let parents = (0..COUNT).map(|version| follows_up::task(vec![version], true, true));
    let parents = world.huey.enqueue_all(parents).unwrap();
    drain(world, COUNT as u64);
    // With no delay, the task can be claimed together with the last calls. It then runs for them
    // again.
    let runs = world.words();
    assert!(runs.len() <= 2 && runs.last() == Some(&format!("ran 0 {}", COUNT - 1)), "{runs:?}");
    let child = |parent| world.huey.handle::<usize>(&result::<Vec<huey::TaskId>>(parent)[0]);
    assert!(parents.iter().enumerate().all(|(version, parent)| result(&child(parent)) >= version));
}

fn unique_follow_ups_that_keep_no_record_run_once(world: &World) {
    let parents = (0..COUNT / 3).map(|n| follows_up::task(vec![n; 3], false, false));
    world.huey.enqueue_all(parents).unwrap();
    drain(world, COUNT as u64 / 3);
    assert_eq!(world.words(), ["ran 0 0"]);
}

fn unique_steps_that_keep_no_record_run_in_turn_for_their_workflow(world: &World) {
    let step = |n| double::task(n).unique_key("same").keep(Duration::ZERO).queue("later");
    let total = world.enqueue(chord((0..COUNT as i64).map(step)).then(sum::piped()));
    drain(world, 0);
    assert_eq!(result(&total), (COUNT * (COUNT - 1)) as i64);
}

#[test]
fn a_delay_debounces_follow_ups_that_come_one_by_one() {
    #[huey::task]
    fn edit(ctx: &huey::Context, version: usize) -> huey::Result<()> {
        ctx.enqueue(debounced::task(0, version).delay(HOUR)).map(drop)
    }
    let world = World::on("memory");
    let kit = Kit::manual(&world.builder().tasks([edit::DEF, debounced::DEF]).build().unwrap());
    for version in 0..5 {
        kit.huey().enqueue(edit::task(version)).unwrap();
        kit.run_for(HOUR / 2);
    }
    assert_eq!(world.words(), [""; 0]);
    kit.run_for(HOUR);
    assert_eq!(world.words(), ["ran 0 4"]);
}

#[test]
fn duplicates_do_not_run_one_by_one_after_a_failure_that_leaves_no_record() {
    let world = World::on("memory");
    let step = || fail::task(0).unique(true).keep_failed(Duration::ZERO);
    let member = |n| add::task(n, n).then(step());
    world.huey.enqueue_all((0..50).map(member)).unwrap();
    let _consumer = world.in_process(1);
    world.await_tidy();
    let attempts = world.notes("attempt").len();
    assert!((1..10).contains(&attempts), "{attempts} attempts");
}

#[test]
fn a_duplicate_of_a_task_that_keeps_no_record_says_so() {
    let world = World::on("memory");
    world.enqueue(add::task(1, 1).unique(true).keep(Duration::ZERO).delay(HOUR));
    let step = world.enqueue(double::task(0).then(add::task(1, 1).unique(true)));
    let _consumer = world.in_process(1);
    let failure = failure(&step);
    assert!(failure.kind() == FailureKind::Cancelled && failure.to_string().contains("duplicate"));
}

#[test]
fn calls_in_transactions_do_not_wake_each_other() {
    let world = World::new();
    let (counter, huey) = Flaky::around(&world);
    let _consumer = Consumer::new(&huey).workers(2).spawn().unwrap();
    let mut database = rusqlite::Connection::open(world.path("tasks")).unwrap();
    let handles = (1..=COUNT as u32).map(|n| {
        // Each call is due sooner than the one before it, so each moves the task that has the key.
        let call =
            add::task(1, 2).unique_until(Until::Start).pull_forward(true).delay(HOUR / n + HOUR);
        let transaction = database.transaction().unwrap();
        let handle = world.huey.enqueue_in(&transaction, call).unwrap();
        transaction.commit().unwrap();
        result(&world.enqueue(double::task(1)));
        handle
    });
    let handles: Vec<_> = handles.collect();
    world.enqueue(add::task(1, 2).unique(true).pull_forward(true));
    assert!(handles.iter().all(|handle| result(handle) == 3));
    world.await_tidy();
    let work = counter.work.load(SeqCst);
    assert!(work < 25 * COUNT, "{work} units of work");
}

#[huey::task]
fn calls_around_another(ctx: &huey::Context) -> huey::Result<()> {
    let call = |version| debounced::task(0, version).delay(HOUR);
    ctx.enqueue(call(1))?;
    ctx.huey().enqueue(call(2))?;
    ctx.enqueue(call(3)).map(drop)
}

#[test]
fn the_last_debounced_follow_up_wins_over_an_earlier_call_from_outside() {
    let world = World::new();
    let huey = world.builder().tasks([calls_around_another::DEF, debounced::DEF]).build().unwrap();
    huey.enqueue(calls_around_another::task()).unwrap();
    let _consumer = Consumer::new(&huey).spawn().unwrap();
    world.await_counts([0, 1, 0, 1, 0]);
    let scheduled = world.json("list --state scheduled");
    assert_eq!(scheduled[0]["arguments"]["version"], 3, "{scheduled:?}");
}
