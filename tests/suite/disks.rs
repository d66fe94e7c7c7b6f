//! SQLite and files on a disk that is full, read-only or damaged, and their size over time.

use std::fs;
use std::time::Duration;

use huey::internal::Core;
use huey::storage::{ErrorKind, Part};
use huey_test_support::until;
use huey_tests::app::add;

use crate::world::{APP, World};

on_storages!(shared: unread_results_leave_nothing_behind);

/// Runs a shell script in its own mount namespace, with the application as `$0`.
#[cfg(target_os = "linux")]
fn with_mounts(world: &World, script: &str) -> String {
    world
        .spawn(world.program("unshare", "--map-root-user --mount sh -ec").args([script, APP]))
        .succeeds()
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_or_read_only_disk_gives_a_clear_error_and_harms_nothing() {
    for (storage, full) in [("sqlite", "disk is full"), ("file", "No space left")] {
        let world = World::on(storage);
        let line = format!(r#"{{"task": "echo", "args": ["{}"]}}"#, "x".repeat(3 << 20));
        fs::write(world.path("large"), line).unwrap();
        let script = format!(
            r#"mkdir disk; mount -t tmpfs -o size=2m none disk; export HUEY_ENGINE={storage}://disk/tasks
            "$0" enqueue note '["before"]'
            "$0" enqueue --from large || echo "full: $?"
            "$0" enqueue note '["after"]'
            mount -o remount,bind,ro disk
            "$0" enqueue note '["never"]' || echo "read-only: $?"
            mount -o remount,bind,rw disk
            "$0" --burst -q; "$0" stats --json"#
        );
        let log = with_mounts(&world, &script);
        for expected in [full, "full: 1", "ead-only", "read-only: 1", r#""pending":0"#] {
            assert!(log.contains(expected), "{expected}: {log}");
        }
        assert_eq!(log.matches("error: ").count(), 2, "{log}");
        assert_eq!(log.to_lowercase().matches("read-only").count(), 2, "{log}");
        assert_eq!(world.words(), ["before", "after"]);
    }
}

#[test]
fn a_damaged_database_is_reported_and_left_as_it_is() {
    let world = World::new();
    world.run("enqueue add [1,2]");
    rusqlite::Connection::open(world.path("tasks"))
        .unwrap()
        .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
        .unwrap();
    let whole = fs::read(world.path("tasks")).unwrap();
    for damaged in [
        b"not a database, but a letter".repeat(9),
        [&whole[..100], &vec![7; whole.len() - 100]].concat(),
    ] {
        fs::write(world.path("tasks"), &damaged).unwrap();
        let error = world.builder().build().unwrap().enqueue(add::task(1, 2)).unwrap_err();
        assert!(
            matches!(&error, huey::Error::Storage(it) if it.kind() == ErrorKind::Format),
            "{error}"
        );
        assert_eq!(fs::read(world.path("tasks")).unwrap(), damaged);
    }
}

fn unread_results_leave_nothing_behind(world: &World) {
    // On files and SQLite, the results must far outgrow the size that is allowed at the end. On a
    // server no size is checked, so enough results for many pages of a sweep will do.
    let is_on_disk = world.url.starts_with("file") || world.url.starts_with("sqlite");
    let count: i64 = if is_on_disk { 100_000 } else { 20_000 };
    let (storage, keep) = (world.huey.client().storage(), Duration::from_secs(1));
    let on_disk = || match world.url.split_once("://") {
        Some(("file", path)) => fs::metadata(format!("{path}/{}/log", world.name)).unwrap().len(),
        Some(("sqlite", path)) => {
            let pages = rusqlite::Connection::open(path).unwrap().query_row(
                "PRAGMA page_count",
                [],
                |row| row.get(0),
            );
            4096 * u64::from(pages.unwrap_or(u32::MAX))
        }
        _ => 0,
    };
    world.huey.enqueue_all((0..count).map(|n| add::task(n, n).keep(keep))).unwrap();
    let _consumer = world.consumer("-w 2");
    // Wait for a tenth at a time, because all the tasks together can take longer than one wait may.
    for share in (1..=10).map(|tenths| tenths * count as u64 / 10) {
        until("another tenth to complete", || world.counts()[3] >= share);
    }
    world.await_counts([0, 0, 0, count as u64, 0]);
    // Unlike a scan, a server's export also shows keys that have expired but are still stored.
    let stored = || storage.export(Part::Keys { prefix: "done/", after: "", limit: 1 }).unwrap();
    until("the space to come back", || stored().is_empty() && on_disk() < 5 << 20);
}
