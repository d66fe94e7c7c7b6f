//! Finding and changing tasks by their tags, and the index that this uses.

use std::time::Duration;

use huey::internal::Core;
use huey::{Call, Query, TaskState, chord};
use huey_consumer::testing::Kit;
use huey_test_support::until;
use huey_tests::app::{add, fail, hold};
use huey_tests::flow::latest;
use huey_tests::steps::sum;
use huey_tests::wrapped::kept;

use crate::world::{HOUR, World, failure, result};

on_storages!(all: the_index_follows_a_task_through_its_states, pages_have_each_tagged_task_once);

fn states(world: &World, tag: &str) -> Vec<&'static str> {
    let mut states = Vec::from_iter(
        world.huey.list(&Query::tagged(tag)).unwrap().items.iter().map(|it| it.state.name()),
    );
    states.sort_unstable();
    states
}

fn the_index_follows_a_task_through_its_states(world: &World) {
    let (huey, tag) = (&world.huey, "customer/4 é");
    let _consumer = world.in_process(2);
    // These must not be found.
    let others =
        ["customer/4", "customer/4 é/"].map(|other| world.enqueue(add::task(1, 1).tag(other)));
    let running = world.enqueue(hold::task("gate".into()).tag(tag));
    world.enqueue(add::task(1, 2).delay(HOUR).then(add::piped(1)).tag(tag).tag("pipeline"));
    result(&world.enqueue(kept::task().tag(tag)));
    failure(&world.enqueue(fail::task(0).tag(tag)));
    world.await_state(&running, TaskState::Running);
    assert_eq!(states(world, tag), ["completed", "failed", "running", "scheduled", "waiting"]);
    assert_eq!(huey.list(&Query::tagged(tag).tag("pipeline")).unwrap().items.len(), 2);

    assert_eq!(huey.revoke_all(&Query::new(TaskState::Scheduled).tag(tag)).unwrap(), 1);
    assert_eq!(huey.retry_all(&Query::new(TaskState::Failed).tag(tag)).unwrap(), 1);
    world.open("gate");
    until("all to finish", || {
        states(world, tag) == ["cancelled", "completed", "completed", "failed", "revoked"]
    });
    assert_eq!(world.keys("tag/").len(), 9);
    assert_eq!(huey.purge(&Query::tagged(tag)).unwrap(), 5);
    others.iter().for_each(|other| assert_eq!(other.take().unwrap(), Some(2)));
    assert_eq!(world.keys("tag/"), [""; 0]);
}

fn pages_have_each_tagged_task_once(world: &World) {
    world.enqueue(chord((0..449).map(|n| add::task(n, 0))).then(sum::piped()).tag("many"));
    let (mut query, mut ids) = (Query::tagged("many").limit(170), Vec::new());
    loop {
        let page = world.huey.list(&query).unwrap();
        ids.extend(page.items.into_iter().map(|record| record.id));
        let Some(next) = page.next else { break };
        query = query.after(next);
    }
    assert!(ids.len() == 450 && ids.is_sorted_by(|a, b| a.as_str() < b.as_str()), "{}", ids.len());
    world.huey.flush().unwrap();
    assert_eq!(world.keys("tag/"), [""; 0]);
}

#[test]
fn the_index_has_nothing_of_tasks_that_are_gone() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    let huey = kit.huey();
    ["version-5", "version-6"].into_iter().for_each(|gate| world.open(gate));
    let keys = || huey.client().scan_all("tag/").unwrap().len();
    huey.enqueue(add::task(1, 2)).unwrap();
    assert_eq!(keys(), 0);
    huey.enqueue(add::task(1, 2).tag("unkept").keep(Duration::ZERO)).unwrap();
    let mut database = rusqlite::Connection::open_in_memory().unwrap();
    for tag in ["first", "second"] {
        huey.enqueue(add::task(3, 4).unique(true).tag(tag)).unwrap();
        huey.enqueue(latest::task(1, tag.len() as u8).tag(tag)).unwrap();
        for call in [add::task(3, 4).unique(true), add::task(5, 6).id("chosen")] {
            huey.enqueue_in(&database.transaction().unwrap(), call.tag(tag)).unwrap();
        }
    }
    kit.run_for(HOUR);
    let listed = ["first", "second"].map(|tag| huey.list(&Query::tagged(tag)).unwrap().items.len());
    assert_eq!((keys(), huey.stats().unwrap().pending), (listed.iter().sum(), 0));
    kit.run_for(HOUR * 24);
    assert_eq!(keys(), 0);
}

#[test]
fn the_commands_take_tags() {
    let world = World::new();
    let id = world.run("enqueue add [1,2] --tag a --tag b --header tenant=x=y");
    world.run("enqueue add [1,2] --tag b");
    world.prints(&format!("show {id}"), &["tag a", "tag b", "header tenant: x=y"]);
    assert_eq!(
        ["a", "b", "a --tag b", "c"].map(|tags| world.json(&format!("list --tag {tags}")).len()),
        [1, 2, 1, 0]
    );
    world
        .spawn(&mut world.command(&format!("revoke {id} --tag c")))
        .fails(2, "cannot be used with");
    world.prints("revoke --all --tag a", &["1"]);
    assert_eq!(states(&world, "b"), ["pending", "revoked"]);
    world.prints("retry --all --state revoked --tag a", &["1"]);
    world.prints("purge --tag a --yes", &["deleted 1", "finished tasks are left"]);
    assert_eq!(states(&world, "b"), ["pending"]);
    world.run("schedule add sums add [1,2] --every 1h --tag c");
    world.run("schedule edit sums --every 2h");
    world.run("schedule run sums");
    assert_eq!(states(&world, "c"), ["pending"]);
    world.run("schedule edit sums --tag d --tag e");
    world.prints("schedule get sums", &["tags d, e"]);
    world.run("schedule edit sums --tag=");
    assert!(!world.run("schedule get sums").contains("tags"));
    for _ in 0..2 {
        assert_eq!(world.run("enqueue add [1,2] --id order/7 --tag f"), "order/7\n");
    }
    assert_eq!(states(&world, "f"), ["pending"]);
}

#[test]
fn tags_have_limits() {
    let world = World::new();
    let huey = &world.huey;
    let with = |count| (0..count).map(|n| format!("tag {n}")).fold(add::task(1, 2), Call::tag);
    huey.enqueue(with(10)).unwrap();
    assert!(huey.enqueue(with(11)).unwrap_err().to_string().contains("at most 10 tags"));
    for tag in ["", "a\u{1f}b", &"x".repeat(201)] {
        assert!(huey.enqueue(add::task(1, 2).tag(tag)).unwrap_err().to_string().contains("tag"));
        assert!(huey.list(&Query::tagged(tag)).is_err());
    }
}
