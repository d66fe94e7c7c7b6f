//! What the backends do with what they find on disk, or on their server.

use std::fs;
use std::os::unix::fs::FileExt;

use huey::internal::Core;
use huey::storage::{CommitId, ErrorKind, Txn};
use huey::{Error, Huey};
use huey_test_support::servers::Server;
use huey_tests::app::{add, note};

use crate::world::World;

fn reopened(world: &World) -> Huey {
    world.builder().build().unwrap()
}

fn log_of(world: &World) -> std::path::PathBuf {
    world.path("tasks").join(&world.name).join("log")
}

#[test]
fn a_write_torn_at_any_byte_loses_only_itself() {
    let world = World::on("file");
    world.enqueue(add::task(1, 1));
    let whole = fs::read(log_of(&world)).unwrap().len();
    world.enqueue(add::task(2, 2));
    let log = fs::read(log_of(&world)).unwrap();
    for cut in whole..log.len() {
        // Either the file is cut short, or it has its full length but its end never reached the
        // disk.
        for torn in [log[..cut].to_vec(), [&log[..cut], &vec![0; log.len() - cut]].concat()] {
            fs::write(log_of(&world), torn).unwrap();
            assert_eq!(reopened(&world).stats().unwrap().pending, 1, "cut at {cut}");
        }
    }
    reopened(&world).enqueue(add::task(3, 3)).unwrap();
    assert_eq!(reopened(&world).stats().unwrap().pending, 2);
}

#[test]
fn damage_before_the_end_of_the_log_is_reported_and_nothing_is_cut() {
    let world = World::on("file");
    world.enqueue(add::task(1, 1));
    let first = fs::read(log_of(&world)).unwrap().len();
    world.enqueue(add::task(2, 2));
    let log = fs::read(log_of(&world)).unwrap();
    for at in 0..first {
        let mut damaged = log.clone();
        damaged[at] ^= 0x40;
        fs::write(log_of(&world), &damaged).unwrap();
        let error = reopened(&world).enqueue(add::task(3, 3)).unwrap_err();
        assert!(
            matches!(&error, Error::Storage(it) if it.kind() == ErrorKind::Format),
            "{at}: {error}"
        );
        assert_eq!(fs::read(log_of(&world)).unwrap(), damaged);
    }
}

#[test]
fn the_log_is_compacted_under_other_processes() {
    let world = World::on("file");
    let kept = world.enqueue(add::task(20, 22).priority(-1));
    let writer = reopened(&world);
    for _ in 0..200 {
        assert!(writer.client().apply(Txn::new().put("churn", vec![0; 100_000], None)).unwrap());
    }
    assert!(fs::metadata(log_of(&world)).unwrap().len() < 5 << 20);
    world.enqueue(note::task("after".into()));
    world.spawn(&mut world.command("--burst")).succeeds();
    assert_eq!((kept.poll().unwrap(), world.words()), (Some(42), vec!["after".into()]));
}

/// Writes until the log has been compacted, and returns a counter that each write increases.
fn churn(world: &World, writer: &Huey) -> Vec<u8> {
    let length = || fs::metadata(log_of(world)).unwrap().len();
    loop {
        let (before, txn) = (length(), Txn::new().put("churn", vec![0; 100_000], None));
        assert!(writer.client().apply(txn.add("count", 1, None)).unwrap());
        if length() < before {
            return count(writer);
        }
    }
}

fn count(huey: &Huey) -> Vec<u8> {
    huey.client().value("count").unwrap().unwrap()
}

#[test]
fn a_process_follows_a_compaction_without_reading_the_snapshot() {
    let world = World::on("file");
    world.enqueue(add::task(1, 1));
    let writer = reopened(&world);
    let written = churn(&world, &writer);
    writer.enqueue(add::task(2, 2)).unwrap();
    let file = fs::File::options().write(true).open(log_of(&world)).unwrap();
    file.write_all_at(b"damage", 50_000).unwrap();
    assert!(reopened(&world).stats().unwrap_err().to_string().contains("bad checksum"));
    assert_eq!((count(&world.huey), world.huey.stats().unwrap().pending), (written, 2));
}

#[test]
fn a_log_that_is_not_the_next_one_is_read_afresh() {
    let world = World::on("file");
    world.enqueue(add::task(1, 1));
    let writer = reopened(&world);
    churn(&world, &writer);
    let written = churn(&world, &writer);
    assert_eq!(count(&world.huey), written);

    // A backup is restored and then gets other writes. The next log names the same parent as the
    // one that this process has read, although its contents differ.
    fs::copy(log_of(&world), world.path("backup")).unwrap();
    world.enqueue(add::task(2, 2));
    fs::rename(world.path("backup"), log_of(&world)).unwrap();
    let written = churn(&world, &writer);
    assert_eq!((count(&world.huey), world.huey.stats().unwrap().pending), (written, 1));
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_consumer_gives_back_the_memory_of_a_backlog() {
    use huey_test_support::until;

    let world = World::on("file");
    let consumer = world.consumer("");
    let (before, keys) = (consumer.megabytes(), (0..4000).map(|n| (n, format!("key/{n}"))));
    let put = |txn: Txn, (_, key)| txn.put(key, vec![1; 10_000], None);
    assert!(world.huey.client().apply(keys.clone().fold(Txn::new(), put)).unwrap());
    until("it holds them", || consumer.megabytes() > before + 35.0);

    // A few keys stay, so that the allocator cannot shrink the heap by itself.
    let most = keys.filter(|(n, _)| n % 100 != 99).fold(Txn::new(), |txn, it| txn.delete(it.1));
    assert!(world.huey.client().apply(most).unwrap());
    until("it has let go", || consumer.megabytes() < before + 15.0);
}

fn assert_refuses_format_three(world: &World) {
    let error = reopened(world).enqueue(add::task(1, 1)).unwrap_err().to_string();
    assert!(error.contains("it holds format 3, which this program cannot read"), "{error}");
}

#[test]
fn another_format_on_disk_is_refused_by_name() {
    let world = World::on("file");
    world.enqueue(add::task(1, 1));
    fs::write(log_of(&world), "huey-rs log, format 3\nwho knows").unwrap();
    assert_refuses_format_three(&world);

    let world = World::on("sqlite");
    world.enqueue(add::task(1, 1));
    let database = rusqlite::Connection::open(world.path("tasks")).unwrap();
    database.execute_batch("UPDATE huey_format SET version = 3").unwrap();
    assert_refuses_format_three(&world);
}

#[test]
#[ignore = "needs redis-server and PostgreSQL; scripts/test runs it"]
fn another_format_on_a_server_is_refused_by_name() {
    let world = World::on("redis");
    world.enqueue(add::task(1, 1));
    let mut redis = redis::Client::open(&*world.url).unwrap();
    redis::cmd("INCR").arg(format!("huey:{{{}}}:format", world.name)).exec(&mut redis).unwrap();
    assert_refuses_format_three(&world);

    let server = Server::postgres();
    let world = World::on(&server.url);
    world.enqueue(add::task(1, 1));
    let mut postgres = postgres::Client::connect(&server.url, postgres::NoTls).unwrap();
    postgres.batch_execute("UPDATE huey.format SET version = 3").unwrap();
    assert_refuses_format_three(&world);
}

#[test]
fn a_failed_call_does_not_make_a_process_read_the_whole_log_again() {
    let world = World::on("file");
    let (storage, id) = (world.huey.client().storage(), CommitId::fresh());
    storage.commit(id.next(), &[Txn::new().put("key", vec![1; 1000], None)]).unwrap();
    world.enqueue(add::task(1, 1));
    // Only a process that reads the log again can notice this damage.
    fs::File::options()
        .write(true)
        .open(log_of(&world))
        .unwrap()
        .write_all_at(b"damage", 500)
        .unwrap();
    assert!(storage.commit(id, &[Txn::new().delete("key")]).is_err());
    assert_eq!(world.huey.stats().unwrap().pending, 1);
}

#[test]
fn repair_gives_up_what_follows_a_zeroed_page_and_names_it() {
    let world = World::on("file");
    assert!(world.run("repair").contains("is not damaged"));
    let enqueue = |count| (0..count).map(|n| world.enqueue(add::task(n, n))).last().unwrap();
    enqueue(20);
    let whole = fs::metadata(log_of(&world)).unwrap().len();
    let last = enqueue(100);
    fs::File::options()
        .write(true)
        .open(log_of(&world))
        .unwrap()
        .write_all_at(&[0; 4096], whole + 9)
        .unwrap();
    world.refuses("stats", "repair");

    let report = world.run("repair");
    assert!(
        report.contains(&format!("lost task {}", last.id())) && report.contains("log.damaged-"),
        "{report}"
    );
    world.run("--burst");
    assert_eq!(world.counts(), [0, 0, 0, 20, 0]);
    World::new().refuses("repair", "only a file:// storage can be repaired");
}

#[test]
fn a_path_is_decoded_unless_the_last_release_has_stored_tasks_under_its_letters() {
    let world = World::new();
    let local = world.path("q").display().to_string();
    for (url, decoded, literal) in [
        ("sqlite://my%20b.db?sync=off", "my b.db", "my%20b.db".to_owned()),
        (&format!("file://localhost{local}"), "q", format!("localhost{local}")),
    ] {
        world.run(&format!("-e {url} enqueue add [1,2]"));
        assert!(world.path(decoded).exists() && !world.path(&literal).exists());
        fs::create_dir_all(world.path(&literal).parent().unwrap()).unwrap();
        for end in
            ["", "-wal"].into_iter().filter(|end| world.path(&format!("{decoded}{end}")).exists())
        {
            fs::rename(
                world.path(&format!("{decoded}{end}")),
                world.path(&format!("{literal}{end}")),
            )
            .unwrap();
        }
        assert_eq!(world.json(&format!("-e {url} stats"))[0]["pending"], 1);
        assert!(!world.path(decoded).exists());
    }
    world.run("-e sqlite:app.db?mode=rwc enqueue add [1,2]");
    assert!(world.path("app.db").exists());
}
