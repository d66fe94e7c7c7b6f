//! The commands that change tasks, locks, limits and groups.

use std::fs::{self, File};
use std::sync::atomic::Ordering::SeqCst;

use huey::{Query, TaskState, chord};
use huey_test_support::until;
use huey_tests::app::{add, hold, note};
use huey_tests::flow::{calls_api, guarded, per_host, three_at_once};
use huey_tests::steps::{double, sum, unless_open};
use serde_json::json;

use crate::flaky::Flaky;
use crate::world::{APP, HOUR, World, result};

on_storages!(shared:
    failed_tasks_are_retried_one_or_all,
    tasks_are_revoked_and_restored,
    deleting_says_how_much_and_needs_a_yes,
    started_tasks_are_revived,
    locks_limits_and_groups_are_listed_and_changed,
);

fn failed_tasks_are_retried_one_or_all(world: &World) {
    let shut = |n, gate: &str| unless_open::task(n, gate.into());
    let many = world.huey.enqueue_all((0..1200).map(|n| shut(n, "a"))).unwrap();
    let (one, pipeline) =
        (world.enqueue(shut(1, "b")), world.enqueue(shut(4, "a").then(double::piped())));
    world.run("--burst -w 2 -q");
    ["a", "b"].into_iter().for_each(|gate| world.open(gate));
    assert_eq!(world.json("retry --all --task unless_open --error a"), [json!({"retried": 1201})]);
    world.refuses(
        &format!("retry {}", many.iter().next().unwrap().id()),
        "is pending, so it cannot be retried",
    );
    let log = world.refuses(&format!("retry nothing {}", one.id()), "task nothing is unknown");
    assert!(log.contains("retried 1 task\n"), "{log}");
    world.run("--burst -w 2 -q");
    assert_eq!((many.wait(HOUR).unwrap().len(), result(&one), result(&pipeline)), (1200, 1, 8));

    // Two members fail. After both are retried, the callback must wait for them and run once.
    let total = world.enqueue(
        chord([shut(1, "c"), shut(2, "c"), shut(3, "a").queue("slow")]).then(sum::piped()),
    );
    world.run("--burst -Q default");
    world.open("c");
    world.prints("retry --all", &["retried 2 tasks"]);
    world.run("--burst");
    assert_eq!(result(&total), 6);
    world.spawn(&mut world.command("retry")).fails(2, "required");
}

fn tasks_are_revoked_and_restored(world: &World) {
    let state = |handle: &huey::Handle<i64>| handle.record().unwrap().state;
    let [a, b, c] =
        ["default", "mail", "mail"].map(|queue| world.enqueue(add::task(1, 2).queue(queue)));
    world.prints(&format!("revoke {}", a.id()), &["revoked 1 task"]);
    world.prints("revoke --all -Q mail", &["revoked 2 tasks"]);
    world.prints(&format!("restore {}", b.id()), &["restored 1 task"]);
    assert_eq!(
        [&a, &b, &c].map(state),
        [TaskState::Revoked, TaskState::Pending, TaskState::Revoked]
    );

    world.prints("revoke --task add --for 1h", &["revoked huey_tests::app::add for 1 h"]);
    world.prints("tasks", &["add(a, b) REVOKED"]);
    world.run("--burst");
    assert_eq!(state(&b), TaskState::Revoked);
    world.prints("restore --task add", &["may run again"]);
    world.prints("restore --all", &["restored 3 tasks"]);
    world.refuses("revoke --task ad", "did you mean");
    world.refuses("revoke --task add -Q mail", "takes no other filter");

    world.prints("pause mail", &["paused mail"]);
    world.run("--burst");
    assert_eq!([&a, &b].map(state), [TaskState::Completed, TaskState::Pending]);
    world.prints("resume mail", &["resumed mail"]);
    world.prints("resume mail", &["mail was not paused"]);
    world.run("--burst");
    assert_eq!([&b, &c].map(result), [3, 3]);
}

fn deleting_says_how_much_and_needs_a_yes(world: &World) {
    world.enqueue_numbers(2);
    world.run("--burst");
    world.huey.enqueue_all((0..1500).map(|n| add::task(n, n).queue("mail"))).unwrap();
    world.enqueue(add::task(1, 2).then(double::piped()));
    world.refuses("purge -Q mail", "this would delete 1,500 tasks");
    world.refuses("purge --task double", "this would delete 1 task ");
    world.refuses("purge -s running -y", "cannot be deleted");
    world.prints("purge --yes", &["deleted 1,502 tasks"]);

    world.prints("prune", &["deleted 0 tasks"]);
    world.refuses("prune --older-than 0", "this would delete 2 tasks");
    world.prints("prune --older-than 0 -y", &["deleted 2 tasks"]);
    assert_eq!(world.json("list").len(), 0);

    world.enqueue(note::task("stale".into()));
    world.enqueue(note::task("later".into()).delay(HOUR));
    world.refuses("rebuild note [] -y", "missing field");
    world.prints(r#"rebuild note ["fresh"] -y"#, &["deleted 1 task, and enqueued note as"]);
    world.run("--burst");
    assert_eq!(world.words(), ["0", "1", "fresh"]);
    assert_eq!(world.json("rebuild --scheduled -y"), [json!({"deleted": 1})]);
    world.await_tidy();
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs script; scripts/test runs it"]
fn a_terminal_is_asked() {
    let world = World::new();
    world.enqueue_numbers(3);
    for (answer, left) in [("\n", 3), ("y\n", 0)] {
        fs::write(world.path("answer"), answer).unwrap();
        let mut terminal = world.program("script", "-q /dev/null -c");
        terminal.arg(format!("'{APP}' purge")).stdin(File::open(world.path("answer")).unwrap());
        assert!(world.spawn(&mut terminal).succeeds().contains("This will delete 3 tasks"));
        assert_eq!(world.counts()[0], left);
    }
}

fn started_tasks_are_revived(world: &World) {
    let handle = world.enqueue(hold::task("gate".into()));
    let mut consumer = world.consumer("--lease 2");
    world.await_notes("start", 1);
    world.prints("revive", &["revived 0 tasks"]);
    world.prints("revive --force", &["revived 1 task"]);
    assert_eq!(handle.record().unwrap().state, TaskState::Pending);
    consumer.kill();

    let mut consumer = world.consumer("--lease 2");
    world.await_notes("start", 2);
    consumer.kill();
    until("its death to be known", || world.json("revive") == [json!({"revived": 1})]);
    assert_eq!(world.counts(), [1, 0, 0, 0, 0]);
}

fn locks_limits_and_groups_are_listed_and_changed(world: &World) {
    world.prints("locks", &["reports (free) 0"]);
    world.prints(
        "limits set three_at_once --concurrency 0",
        &["concurrency 0, rate as in the code"],
    );
    world.prints("groups hold twitter-api", &["held twitter-api"]);
    let _guard = world.huey.lock("by-hand").try_acquire().unwrap().unwrap();
    let (_consumer, owner) = (world.consumer("-w 4"), world.enqueue(guarded::task("first".into())));
    world.await_notes("start first", 1);
    ["api", "gate"].into_iter().for_each(|gate| world.open(gate));
    let locked = world.enqueue(guarded::task("gate".into()).lock_wait(true));
    let (limited, held) =
        (world.enqueue(three_at_once::task("gate".into())), world.enqueue(calls_api::task()));
    let by_host = world.huey.enqueue_all((0..4).map(|_| per_host::task("gate".into()))).unwrap();
    until("one task to wait for each", || {
        let stats = world.huey.stats().unwrap();
        (stats.waiting, stats.completed) == (4, 3)
    });
    world.prints("locks", &[&format!("reports {} 1", owner.id()), "by-hand process"]);
    world.prints(
        "limits",
        &["three_at_once 0 at once (changed) 0 1", "per_host gate 3 per 1 h 3 1"],
    );
    world.prints("groups", &["twitter-api held 1"]);
    assert_eq!(world.json("groups")[0]["waiting"], 1);

    world.refuses("locks release reports", "which may still be running");
    world.refuses("limits unset tree_at_once", "did you mean");
    for words in [
        "locks release reports -y",
        "limits unset three_at_once",
        "limits reset per_host --key gate",
        "groups release twitter-api --json",
    ] {
        world.run(words);
    }
    assert_eq!((result(&locked), result(&limited), result(&held)), ((), (), 1));
    by_host.wait(huey_test_support::PATIENCE).unwrap();
}

#[test]
fn a_purge_does_not_count_the_backlog_for_every_page() {
    let world = World::on("memory");
    let (flaky, huey) = Flaky::around(&world);
    huey.enqueue_all((0..6500).map(|n| add::task(n, n))).unwrap();
    assert_eq!(huey.purge(&Query::new(TaskState::Pending)).unwrap(), 6500);
    assert_eq!(flaky.countings.load(SeqCst), 2);
}
