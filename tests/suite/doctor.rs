//! `doctor` and `health`.

use huey::internal::Core;
use huey::storage::{Place, Task, Txn};
use huey_test_support::servers::{Server, free_port};
use huey_tests::app::{add, newer};

use crate::world::{APP, World};

on_storages!(shared: the_doctor_names_each_problem_until_its_remedy_is_followed);

fn the_doctor_names_each_problem_until_its_remedy_is_followed(world: &World) {
    let is_on_disk = world.url.starts_with("file") || world.url.starts_with("sqlite");
    let format = if is_on_disk { "ok format version 1" } else { "ok format version 2" };
    world.prints("doctor", &["ok connection", format, "ok clocks", "ok server"]);
    world.enqueue(add::task(1, 2).queue("mail"));
    world.enqueue(newer::added::task());
    world.run("schedule add sums add [1,2] --every 1h");
    world.refuses(
        "doctor",
        "this program does not know 1 task called huey_tests::app::newer::added",
    );

    let forged = Task {
        id: "forged".into(),
        name: "add".into(),
        queue: "default".into(),
        ..Task::default()
    };
    world.huey.client().apply(Txn::new().push(forged, Place::Now)).unwrap();
    world.run("--burst -n -Q default");
    let _consumer = world.consumer("-n -Q default");
    let report = world.refuses("doctor", "PROBLEM");
    for text in [
        "queue mail has 1 pending task and no consumer",
        "no consumer knows the name or the arguments of 1 task called huey_tests::app::newer::added",
        "1 message rejected; the latest: the message was rejected",
        "every consumer has --no-periodic",
    ] {
        assert!(report.contains(text), "{text:?} is not in {report}");
    }
    assert_eq!(["PROBLEM", "remedy: "].map(|it| report.matches(it).count()), [4, 4]);

    world.run("purge --task huey_tests::app::newer::added -y");
    world.run("purge --state rejected -y");
    let _another = world.consumer("");
    let findings = world.json("doctor");
    assert!(findings.len() >= 4, "{findings:?}");
    assert!(findings.iter().all(|finding| finding["ok"] == true), "{findings:?}");
}

#[test]
fn a_storage_that_is_away_or_of_another_format_is_named() {
    let world = World::new();
    let nobody = format!("-e redis://:s3cret@127.0.0.1:{}", free_port());
    assert!(!world.refuses(&format!("doctor {nobody}"), "PROBLEM connection").contains("s3cret"));
    world.refuses(&format!("health {nobody}"), "redis://:***@127.0.0.1");

    world.prints("health", &["ok"]);
    world.refuses("health --local", "no consumer on");
    let mut consumer = world.consumer("");
    assert_eq!(world.json("health --local")[0]["consumers"], 1);
    consumer.stop();

    let database = rusqlite::Connection::open(world.path("tasks")).unwrap();
    database.execute_batch("UPDATE huey_format SET version = 9").unwrap();
    world.refuses("doctor", "PROBLEM format");
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs redis-server and faketime; scripts/test runs it"]
fn eviction_and_clocks_that_differ_are_named() {
    let server = Server::redis_with("maxmemory-policy allkeys-lru");
    let world = World::on(&server.url);
    let mut doctor = world.program("faketime", "-f -90");
    let report = world
        .spawn(doctor.args([APP, "doctor"]))
        .fails(1, "this machine is 1.5 min behind the storage's");
    assert!(
        report.contains("maxmemory-policy allkeys-lru")
            && report.contains("remedy: set it to noeviction")
    );
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn vacuum_lag_is_named() {
    let server =
        Server::postgres_with(&[("postgresql.auto.conf", "autovacuum = off\nfsync = off")]);
    let world = World::on(&server.url);
    world.run("migrate");
    let litter = "BEGIN; INSERT INTO huey.entry SELECT 9007199254740991, n, '', '' FROM generate_series(1, 510000) n; ROLLBACK";
    postgres::Client::connect(&server.url, postgres::NoTls).unwrap().batch_execute(litter).unwrap();
    huey_test_support::until("Postgres to count them", || {
        world.huey.client().storage().warnings().len() == 2
    });
    assert!(
        world
            .refuses("doctor", "vacuum is 510000 dead rows behind in")
            .contains("remedy: switch it on")
    );
}
