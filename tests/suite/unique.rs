//! Unique tasks.

use std::collections::HashMap;
use std::time::Duration;

use huey::internal::Core;
use huey::{Call, Query, TaskState, chord};
use huey_consumer::testing::Kit;
use huey_test_support::until;
use huey_tests::app::{add, fail, hold};
use huey_tests::flow::{by_user, latest, reindex};
use huey_tests::steps::{double, sum, unless_open};

use crate::world::{HOUR, World, failure, result};

on_storages!(all:
    a_duplicate_gets_the_first_task_s_handle_until_that_ends,
    a_key_can_be_held_only_until_the_start,
    debounce_keeps_the_latest_arguments_and_runs_once_more,
    purging_a_queue_frees_its_keys,
    a_duplicate_can_pull_a_delayed_or_retrying_task_forward,
    a_task_that_no_consumer_knows_frees_its_key,
    a_duplicate_step_takes_the_first_task_s_result,
);
on_storages!(shared: racing_producers_yield_one_task, a_killed_holder_runs_again_and_then_frees_its_key);

fn racing_producers_yield_one_task(world: &World) {
    let mut producers: Vec<_> =
        (0..32).map(|_| world.spawn(&mut world.command("enqueue reindex [7]"))).collect();
    let mut ids: Vec<_> = producers.iter_mut().map(|producer| producer.succeeds()).collect();
    ids.dedup();
    assert_eq!((ids.len(), world.counts()), (1, [1, 0, 0, 0, 0]));
    assert!(world.enqueue(reindex::task(7, None)).is_duplicate());
}

fn a_duplicate_gets_the_first_task_s_handle_until_that_ends(world: &World) {
    // Each map has an order of its own, and the numbers are too close for a float to tell apart.
    let call = |user| {
        reindex::task(
            u128::MAX - user,
            Some((0..20).map(|n| (n.to_string(), n)).collect::<HashMap<_, _>>()),
        )
    };
    let all = world.huey.enqueue_all([call(0), call(1), call(0), call(0)]).unwrap();
    assert!(
        all.iter().map(|it| it.is_duplicate()).eq([false, false, true, true])
            && all[3].id() == all[0].id()
    );

    let keyed = |n| hold::task(format!("gate-{n}")).unique_key("mine");
    let (first, _consumer) = (world.enqueue(keyed(1)), world.in_process(2));
    world.await_notes("start", 1);
    assert_eq!(world.enqueue(keyed(2)).id(), first.id());
    world.open("gate-1");
    result(&first);
    assert!(!world.enqueue(keyed(1)).is_duplicate());

    // A retry does not collide with itself.
    assert_eq!(result(&world.enqueue(fail::task(3).retries(2).unique(true))), 3);
    world.await_tidy();
    assert_eq!(world.notes("reindex").len(), 2);
}

fn a_key_can_be_held_only_until_the_start(world: &World) {
    let first = world.enqueue(by_user::task(1, "a".into()));
    assert!(world.enqueue(by_user::task(1, "b".into())).is_duplicate());
    let _consumer = world.in_process(1);
    world.await_notes("start", 1);
    let second = world.enqueue(by_user::task(1, "b".into()).delay(HOUR));
    world.open("a");
    result(&first);
    // When the first task finished, it did not free the key that the second holds.
    assert!(!second.is_duplicate() && world.enqueue(by_user::task(1, "c".into())).is_duplicate());
    second.revoke().unwrap();
    world.await_tidy();
}

fn debounce_keeps_the_latest_arguments_and_runs_once_more(world: &World) {
    let waiting = world.huey.enqueue_all(latest::map([(1, 1), (1, 2)])).unwrap();
    let _consumer = world.in_process(2);
    world.await_notes("start version-2", 1);
    let later = world.huey.enqueue_all(latest::map([(1, 3), (1, 4)])).unwrap();
    assert!(!later[0].is_duplicate() && later[1].id() == later[0].id());
    until("it to wait", || later[0].record().unwrap().state == TaskState::Waiting);

    ["version-4", "version-2"].into_iter().for_each(|gate| world.open(gate));
    assert_eq!([result(&waiting[0]), result(&later[0])], [(1, 2), (1, 4)]);
    world.await_tidy();
    assert_eq!(
        world.words(),
        ["start version-2", "end version-2", "start version-4", "end version-4"]
    );
}

fn purging_a_queue_frees_its_keys(world: &World) {
    let calls = || [reindex::task(1, None), reindex::task(2, None).unique_for(HOUR)];
    world.huey.enqueue_all(calls()).unwrap();
    assert_eq!(world.huey.purge(&Query::new(TaskState::Pending).queue("default")).unwrap(), 2);
    world.await_tidy();
    assert!(world.huey.enqueue_all(calls()).unwrap().iter().all(|it| !it.is_duplicate()));
}

fn a_duplicate_can_pull_a_delayed_or_retrying_task_forward(world: &World) {
    let _consumer = world.in_process(1);
    let delayed = world.enqueue(reindex::task(1, None).delay(HOUR));
    world.enqueue(reindex::task(1, None));
    world.enqueue(reindex::task(1, None).pull_forward(true).delay(2 * HOUR));
    assert_eq!(world.counts(), [0, 1, 0, 0, 0]);
    assert_eq!(world.enqueue(reindex::task(1, None).pull_forward(true)).id(), delayed.id());
    result(&delayed);

    let call = || {
        unless_open::task(5, "gate".into())
            .retries(1)
            .retry_delay(HOUR)
            .unique(true)
            .pull_forward(true)
    };
    let retrying = world.enqueue(call());
    world.await_counts([0, 1, 0, 1, 0]);
    world.open("gate");
    assert!(world.enqueue(call()).is_duplicate());
    assert_eq!(result(&retrying), 5);
}

fn a_task_that_no_consumer_knows_frees_its_key(world: &World) {
    let call = || Call::<()>::named("unknown", [1]).unique(true);
    assert!(!world.enqueue(call()).is_duplicate() && world.enqueue(call()).is_duplicate());
    let _consumer = world.in_process(1);
    until("it to be set aside", || world.huey.stats().unwrap().set_aside == 1);
    assert!(!world.enqueue(call()).is_duplicate());
}

fn a_duplicate_step_takes_the_first_task_s_result(world: &World) {
    let step = || unless_open::piped("gate".into()).unique(true);
    let first = world.enqueue(unless_open::task(3, "gate".into()).unique(true).delay(HOUR));
    let pipelines =
        [add::task(1, 2), add::task(2, 1)].map(|it| it.then(step()).then(double::piped()));
    let total = world.enqueue(chord(pipelines).then(sum::piped()));
    let _consumer = world.in_process(2);
    until("both to wait for the first", || {
        world.huey.stats().map(|it| (it.completed, it.waiting)).unwrap() == (2, 5)
    });
    world.open("gate");
    first.reschedule(std::time::SystemTime::now()).unwrap();
    assert_eq!(result(&total), 12);
    let query = Query::new(TaskState::Completed).task(unless_open::DEF.name());
    assert!(
        world.huey.list(&query).unwrap().items.iter().map(|it| it.attempts.len()).eq([1, 0, 0])
    );

    // If no other task holds the key, a step takes it itself.
    assert_eq!(result(&world.enqueue(add::task(4, 4).then(step()))), 8);
    world.await_tidy();
}

fn a_killed_holder_runs_again_and_then_frees_its_key(world: &World) {
    let call = || hold::task("gate".into()).unique(true);
    let (handle, mut first) = (world.enqueue(call()), world.consumer("--lease 1"));
    world.await_notes("start", 1);
    first.kill();
    let _second = world.consumer("--lease 1");
    world.await_notes("start", 2);
    assert!(world.enqueue(call()).is_duplicate());
    world.open("gate");
    result(&handle);
    assert!(!world.enqueue(call()).is_duplicate());
}

#[test]
fn in_immediate_mode_a_duplicate_has_a_result() {
    let world = World::on("memory");
    let kit = Kit::immediate(&world.huey);
    let enqueue = |call: Call<u128>| kit.huey().enqueue(call).unwrap();
    let handles = [0, 1].map(|_| enqueue(reindex::task(7, None).unique_for(HOUR)));
    assert_eq!(
        handles.map(|it| (it.is_duplicate(), it.poll().unwrap())),
        [(false, Some(7)), (true, Some(7))]
    );
    let together = kit.huey().enqueue_all(reindex::map([(8, None), (8, None)])).unwrap();
    assert_eq!((together[1].poll().unwrap(), world.notes("reindex").len()), (Some(8), 2));
}

#[test]
fn a_window_outlives_its_task_and_a_max_age_does_not() {
    let world = World::on("memory");
    let kit = Kit::manual(&world.huey);
    let calls =
        || [fail::task(0).unique_for(HOUR), fail::task(1).unique_max_age(HOUR).delay(5 * HOUR)];
    let duplicates = || {
        kit.huey()
            .enqueue_all(calls())
            .unwrap()
            .iter()
            .map(|it| it.is_duplicate())
            .collect::<Vec<_>>()
    };
    let first = kit.huey().enqueue_all(calls()).unwrap();
    kit.run_for(HOUR - Duration::from_secs(1));
    failure(&first[0]);
    assert_eq!(duplicates(), [true, true]);
    kit.advance(Duration::from_secs(1));
    assert_eq!(duplicates(), [false, false]);

    // When a task that is past its `unique_max_age` finishes, it does not free its successor's key.
    first[1].revoke().unwrap();
    assert_eq!(duplicates(), [true, true]);
    assert!(
        kit.huey()
            .enqueue(fail::task(1).unique_by(["nobody"]))
            .unwrap_err()
            .to_string()
            .contains("no parameter")
    );
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn when_the_first_of_two_commits_rolls_back_the_second_enqueues() {
    let world = World::on("postgres");
    world.enqueue(reindex::task(1, None));
    let (key, _) = world.huey.client().storage().scan("unique/", "", 1).unwrap().remove(0);
    world.huey.flush().unwrap();
    // The first transaction has taken the key, and has not committed.
    let connect = || postgres::Client::connect(&world.url, postgres::NoTls).unwrap();
    let (mut client, mut observer) = (connect(), connect());
    let mut first = client.transaction().unwrap();
    let take = "INSERT INTO huey.entry VALUES (9007199254740991, $1 || '/' || $2, $1, 'first') RETURNING pg_backend_pid()";
    let pid: i32 = first.query_one(take, &[&world.name, &key]).unwrap().get(0);
    std::thread::scope(|scope| {
        let second = scope.spawn(|| world.enqueue(reindex::task(1, None)));
        let blocked = "SELECT FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid))";
        until("the second to wait", || !observer.query(blocked, &[&pid]).unwrap().is_empty());
        first.rollback().unwrap();
        assert!(!second.join().unwrap().is_duplicate());
    });
    assert_eq!(world.counts(), [1, 0, 0, 0, 0]);
}
