//! The order in which tasks run, and which queues a consumer serves.

use std::sync::atomic::Ordering::SeqCst;

use huey_consumer::Consumer;
use huey_tests::app::{dawdle, note};

use crate::flaky::Flaky;
use crate::world::World;

on_storages!(all:
    higher_priority_runs_first_and_equals_in_order_of_arrival,
    named_queues_are_served_in_strict_order,
    weighted_queues_share_the_workers,
);

fn fill(world: &World, queue: &'static str, count: usize) {
    world.huey.enqueue_all((0..count).map(|_| note::task(queue.into()).queue(queue))).unwrap();
}

fn drain(consumer: Consumer) {
    consumer.burst(true).spawn().unwrap().wait().unwrap();
}

fn higher_priority_runs_first_and_equals_in_order_of_arrival(world: &World) {
    let mut tasks: Vec<_> = (0..300).map(|n| (n % 5 - 2, n)).collect();
    let calls = tasks.iter().map(|(priority, n)| note::task(n.to_string()).priority(*priority));
    world.huey.enqueue_all(calls).unwrap();
    drain(Consumer::new(&world.huey));
    tasks.sort_by_key(|(priority, _)| -priority);
    assert!(world.words().into_iter().eq(tasks.iter().map(|(_, n)| n.to_string())));
}

/// Checks the order of quick tasks that are mixed with slow ones. Each slow task ends just after
/// the tasks that were claimed behind it have been handed back.
fn keeps_the_order_around_slow_tasks(world: &World, run: impl FnOnce()) {
    world.huey.enqueue_all((0..100).map(|n| note::task(n.to_string()))).unwrap();
    for (first, millis) in [(100, 255), (200, 280), (300, 330)] {
        world.enqueue(dawdle::task(millis));
        world.huey.enqueue_all((first..first + 100).map(|n| note::task(n.to_string()))).unwrap();
    }
    world.huey.enqueue_all((400..2500).map(|n| note::task(n.to_string()))).unwrap();
    run();
    assert_eq!(world.counts(), [0, 0, 0, 2503, 0]);
    assert_eq!(world.words(), Vec::from_iter((0..2500).map(|n| n.to_string())));
}

#[test]
fn tasks_that_are_handed_back_are_not_overtaken() {
    let world = World::new();
    let (flaky, huey) = Flaky::around(&world);
    flaky.is_slow_to_requeue.store(true, SeqCst);
    keeps_the_order_around_slow_tasks(&world, || drain(Consumer::new(&huey)));

    let world = World::new();
    keeps_the_order_around_slow_tasks(&world, || drop(world.run("--burst -k process")));
}

fn named_queues_are_served_in_strict_order(world: &World) {
    ["low", "other", "urgent"].into_iter().for_each(|queue| fill(world, queue, 30));
    drain(Consumer::new(&world.huey).queues(["urgent", "low"]));
    assert_eq!(world.words(), [["urgent"; 30], ["low"; 30]].concat());
    drain(Consumer::new(&world.huey));
    assert_eq!(world.notes("other").len(), 30);
}

fn weighted_queues_share_the_workers(world: &World) {
    fill(world, "heavy", 3000);
    fill(world, "light", 3000);
    drain(Consumer::new(&world.huey).weighted_queues([("light", 1), ("heavy", 3)]));
    // Shares are exact over whole claims, and a claim takes at most 1,000.
    let words = world.words();
    let light = words[..words.iter().rposition(|it| it == "heavy").unwrap()].iter();
    assert!((700..=1300).contains(&light.filter(|it| *it == "light").count()));
    assert_eq!(words.len(), 6000);
}

#[test]
fn the_command_line_chooses_queues() {
    let world = World::new();
    ["a", "b", "c"].into_iter().for_each(|queue| fill(&world, queue, 2));
    let log = world.spawn(world.command("--burst -Q").arg("c, a,")).succeeds();
    assert!(log.contains("queues: c,a\n"));
    assert_eq!(world.words(), ["c", "c", "a", "a"]);
    assert!(
        world.spawn(&mut world.command("run --burst -Q b=2,c=1")).succeeds().contains("b=2,c=1")
    );
    assert_eq!(world.counts(), [0, 0, 0, 6, 0]);
}
