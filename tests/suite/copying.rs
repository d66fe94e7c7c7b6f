//! `copy`: an instance moves from any storage to any other.

use std::time::Duration;

use huey::internal::Core;
use huey::storage::{State, Txn};
use huey::{Entry, Huey, Rule, TaskState, chord};
use huey_tests::app::{add, hold, note};
use huey_tests::flow::reindex;
use huey_tests::steps::{sum, unless_open};

use crate::world::{HOUR, World, result};

fn signed(world: &World, url: &str) -> Huey {
    world.at(url).secret("key").build().unwrap()
}

fn moves_through(storages: &[&str]) {
    let others: Vec<_> = storages.iter().map(|it| World::on(it)).collect();
    let world = &others[0];
    let start = |url: &str, words: &str| {
        world.spawn(world.command(&format!("-e {url} {words}")).env("TEST_SECRET", "key"))
    };
    let (huey, later) = (signed(world, &world.url), || add::task(1, 1).queue("later"));
    let ids = [
        add::task(20, 22),
        unless_open::task(7, "mended".into()),
        chord([add::task(1, 2), later()]).then(sum::piped()).then(add::piped(100)),
        later().delay(HOUR),
    ]
    .map(|call| huey.enqueue(call).unwrap().id().clone());
    let unique = huey.enqueue(reindex::task(1, None).queue("later")).unwrap();
    huey.enqueue_all((0..2500).map(|n| note::task(n.to_string()).queue("later"))).unwrap();
    huey.value("kept").set(&1).unwrap();
    huey.value("brief").expires(HOUR).set(&2).unwrap();
    huey.schedule().save(Entry::new("hourly", later(), Rule::every(HOUR))).unwrap();
    huey.pause("paused").unwrap();
    start(&world.url, "--burst -Q default").succeeds();
    // One task is claimed by a consumer that dies, and another waits for its place under a limit.
    let held = [(); 2].map(|()| huey.enqueue(hold::task("gate".into()).concurrency(1)).unwrap());
    let mut consumer = start(&world.url, "-w 2 -Q default --lease 1").ready();
    world.await_notes("start", 1);
    huey_test_support::until("the second to wait", || huey.stats().unwrap().waiting == 3);
    start(&world.url, &format!("copy --to {}", others[1].url)).fails(1, "is running on");
    consumer.kill();
    huey_test_support::until("its lease to end", || {
        huey.client().scan_all("lease/").unwrap().is_empty()
    });

    let before = huey.stats().unwrap();
    for pair in others.windows(2) {
        let said = start(&pair[0].url, &format!("copy --to {}", pair[1].url)).succeeds();
        assert!(
            said.starts_with("copied and checked 2507 tasks, 3 records, 1 schedule entries"),
            "{said}"
        );
    }
    assert_eq!(huey.stats().unwrap(), before, "the source is only read");
    start(&world.url, &format!("copy --to {}", others[1].url)).fails(1, "already holds");

    let last = &others[others.len() - 1].url;
    let huey = signed(world, last);
    let brief = huey::storage::Part::Keys { prefix: "value/", after: "", limit: 9 };
    let lives: Vec<_> = huey.client().storage().export(brief).unwrap().into_iter().map(|op| {
        matches!(op, huey::storage::Op::Put { ttl: Some(ttl), .. } if (HOUR / 2..HOUR).contains(&ttl))
    }).collect();
    assert_eq!((lives, huey.value("kept").get().unwrap()), (vec![true, false], Some(1)));
    assert_eq!(huey.enqueue(reindex::task(1, None)).unwrap().id(), unique.id());
    assert_eq!(huey.paused_queues().unwrap(), ["paused"]);
    assert!(huey.schedule().get("hourly").unwrap().unwrap().next_run.is_some());
    world.open("gate");
    world.open("mended");
    assert!(huey.handle::<i64>(&ids[1]).retry().unwrap());
    start(last, "--burst").succeeds();
    assert_eq!([0, 1, 2].map(|at| result(&huey.handle::<i64>(&ids[at]))), [42, 7, 105]);
    assert_eq!(huey.record(&ids[3]).unwrap().unwrap().state, TaskState::Scheduled);
    held.iter().for_each(|it| _ = result(&huey.handle::<u32>(it.id())));
    let numbers: Vec<usize> = world.words().iter().filter_map(|it| it.parse().ok()).collect();
    assert_eq!(numbers, Vec::from_iter(0..2500));
}

#[test]
fn everything_moves_between_sqlite_and_files() {
    moves_through(&["sqlite", "file", "sqlite"]);
}

#[test]
#[ignore = "needs redis-server and PostgreSQL; scripts/test runs it"]
fn everything_moves_into_and_out_of_each_server() {
    moves_through(&["sqlite", "postgres", "redis", "file"]);
}

#[test]
fn a_copy_that_was_cut_short_is_not_served_and_is_finished_by_running_it_again() {
    let (world, target) = (World::new(), World::on("file"));
    world.enqueue_numbers(5000);
    let revoked = world.enqueue(add::task(1, 1).then(add::piped(1)).priority(9));
    let first =
        world.huey.client().storage().list(State::Ready, "default", None, 1).unwrap().remove(0);
    let cut = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        world.huey.copy_to(&target.url, &mut |_, done, _| assert!(done < 2000, "cut short"))
    }));
    assert!(cut.is_err());
    world
        .spawn(&mut world.command(&format!("-e {}", target.url)))
        .fails(1, "is an unfinished copy of sqlite://");

    // The source has changed meanwhile.
    world.huey.client().apply(Txn::new().remove(&first.task.id, first.token)).unwrap();
    revoked.revoke().unwrap();
    assert!(
        world
            .run(&format!("copy --json --to {}", target.url))
            .starts_with(r#"{"tasks":5000,"records":1,"#)
    );
    world.run(&format!("--burst -e {}", target.url));
    assert_eq!(world.words(), (1..5000).map(|n| n.to_string()).collect::<Vec<_>>());
}

#[test]
fn a_source_that_changes_during_the_copy_fails_the_check() {
    let (world, target) = (World::new(), World::on("file"));
    world.enqueue_numbers(3);
    let late = &mut |what: &str, _, _| {
        if what == "tasks" {
            world.enqueue(add::task(1, 1).delay(Duration::from_secs(60)));
        }
    };
    let error = world.huey.copy_to(&target.url, late).unwrap_err().to_string();
    assert!(error.starts_with("the source has 4 tasks and the copy 3"), "{error}");

    let empty = World::new();
    empty
        .spawn(&mut empty.command(&format!("copy --to {}", empty.url)))
        .fails(1, "the same storage");
    empty.run("--burst");
}
