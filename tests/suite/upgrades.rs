//! `migrate` takes a storage that the last release has written from format 1 to format 2.

use std::time::Duration;

use huey::internal::Core;
use huey::storage::{Format, Op, Part, State, Stored, Txn};
use huey::{Handles, Query, TaskState, chord};
use huey_test_support::servers::{Server, shared_redis};
use huey_test_support::{PATIENCE, until};
use huey_tests::app::{add, hold};
use huey_tests::steps::sum;
use postgres::{Client, NoTls};

use crate::world::{HOUR, World, result};

/// More records than one step of the upgrade on Redis moves.
const RECORDS: i64 = 2500;

/// Lets the release set up the storage and run some tasks. Returns their handles.
fn run_by_the_release(world: &World) -> Handles<i64> {
    world.released("enqueue add [0,0]").succeeds();
    let finished = world.huey.enqueue_all(add::map((1..RECORDS).map(|n| (n, 0)))).unwrap();
    world.released("--burst -q -w 2").succeeds();
    finished
}

fn format(world: &World) -> Format {
    world.huey.client().storage().format().unwrap()
}

/// Every task, record and permit, with a time to live only for telling whether there is one.
fn contents(world: &World) -> (Vec<Stored>, Vec<Op>) {
    let storage = world.huey.client().storage();
    let mut tasks = Vec::new();
    for state in State::ALL {
        for (place, count) in storage.counts(state).unwrap() {
            let place = if state == State::Scheduled { "" } else { &place };
            let mut listed = storage.list(state, place, None, 100_000).unwrap();
            assert_eq!(listed.len() as u64, count);
            if state == State::Claimed {
                listed.sort_by_key(|stored| stored.arrival);
            }
            tasks.append(&mut listed);
        }
    }
    let mut ops = Vec::new();
    loop {
        let after = if let Some(Op::Put { key, .. }) = ops.last() { key.as_str() } else { "" };
        let page = storage.export(Part::Keys { prefix: "done/", after, limit: 700 }).unwrap();
        if page.is_empty() {
            break;
        }
        ops.extend(page);
    }
    ops.extend(storage.export(Part::Permits { after: ("", ""), limit: 1000 }).unwrap());
    for op in &mut ops {
        if let Op::Put { ttl: Some(ttl), .. } = op {
            *ttl = Duration::from_secs((ttl.as_secs() + 1800) / 3600 * 3600);
        }
    }
    (tasks, ops)
}

/// Leaves tasks in every state, of which a released consumer that has died had claimed one.
fn leave_unfinished_tasks(world: &World) {
    world.enqueue(hold::task("gate".into()));
    let mut consumer = world.released("").ready();
    world.await_notes("start gate", 1);
    consumer.kill();
    world.released("enqueue add [1,2]").succeeds();
    let call = |n: i64| add::task(n, 0).priority(n as i32 % 3).queue(format!("q{}", n / 40 % 2));
    world.huey.enqueue_all((0..200).map(call)).unwrap();
    world.huey.enqueue_all((1..=50).map(|n| add::task(0, 0).delay(n % 7 * HOUR + HOUR))).unwrap();
    world.enqueue(chord((0..70).map(call)).then(sum::piped()).id("sum"));
}

fn assert_unfinished_tasks_run(world: &World) {
    world.open("gate");
    let _consumer = world.consumer("-w 2");
    assert_eq!(result(&world.huey.handle::<i64>("sum")), 2415);
    world.await_counts([0, 50, 0, RECORDS as u64 + 273, 0]);
}

/// Upgrades a storage while a consumer and a producer of today's build use it.
fn upgrade_in_use(world: &World, migrate: impl FnOnce()) {
    let finished = run_by_the_release(world);
    let mut consumer = world.consumer("-w 3");
    let held = world.enqueue(hold::task("gate".into()));
    world.await_notes("start gate", 1);
    world.prints("doctor", &["version 1; `migrate` upgrades it"]);

    let patient = world.builder().enqueue_patience(PATIENCE).build().unwrap();
    world.works_through(&patient, 600, migrate);
    assert_eq!(format(world), Format::Current(2));

    world.open("gate");
    result(&held);
    assert_eq!((world.runs_of_numbers(600), world.notes("start gate").len()), (vec![1; 600], 1));
    assert_eq!(finished.wait(PATIENCE).unwrap(), Vec::from_iter(1..RECORDS));
    world.await_counts([0, 0, 0, RECORDS as u64 + 601, 0]);
    assert!(!consumer.stop().contains("ERROR"));
    world.released("enqueue add [1,2]").fails(1, "it holds format 2");
    world.await_tidy();
}

#[test]
#[ignore = "needs redis-server and a build of the release; scripts/test runs it"]
fn redis_is_upgraded_while_it_is_used() {
    let world = World::on(shared_redis());
    upgrade_in_use(&world, || world.prints("migrate", &["is at format 2"]));
}

#[test]
#[ignore = "needs PgBouncer and a build of the release; scripts/test runs it"]
fn postgres_is_upgraded_behind_a_pooler() {
    let server = Server::postgres();
    let pooler = Server::pgbouncer(server.port);
    let world = World::on(&format!("{}?pgbouncer=on", pooler.url));
    upgrade_in_use(&world, || world.prints("migrate", &["is at format 2"]));
}

#[test]
#[ignore = "needs PostgreSQL and a build of the release; scripts/test runs it"]
fn a_role_with_few_rights_follows_an_upgrade_by_the_printed_sql() {
    let server = Server::postgres();
    let mut admin = Client::connect(&server.url, NoTls).unwrap();
    admin
        .batch_execute("CREATE ROLE team LOGIN; GRANT CREATE ON DATABASE postgres TO team")
        .unwrap();
    let url = format!("{}?schema=order", server.url);
    World::on(&url.replace("huey@", "team@")).released("migrate").succeeds();
    // An administrator's connection installs the new functions.
    World::on(&url).huey.migrate().unwrap();
    let grant = r#"CREATE ROLE app LOGIN; GRANT USAGE ON SCHEMA "order" TO app;
                   GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA "order" TO app"#;
    admin.batch_execute(grant).unwrap();

    let app_url = server.url.replace("huey@", "app@");
    let world = World::on(&format!("{app_url}?schema=order&ddl=off"));
    upgrade_in_use(&world, || {
        world.refuses("migrate", "permission denied");
        let printed = world.run("migrate --print");
        let strict = format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {printed}");
        let error = admin.batch_execute(&strict).unwrap_err();
        assert!(error.as_db_error().unwrap().message().contains("READ COMMITTED"), "{error:?}");
        admin.batch_execute(&format!("ROLLBACK; {printed}")).unwrap();
    });

    let of_others = r#"
        SELECT FROM pg_class WHERE relnamespace = '"order"'::regnamespace AND relowner <> 'team'::regrole
        UNION ALL
        SELECT FROM pg_proc WHERE pronamespace = '"order"'::regnamespace AND proowner <> 'team'::regrole"#;
    assert_eq!(admin.query(of_others, &[]).unwrap().len(), 0);

    let mut app = Client::connect(&app_url, NoTls).unwrap();
    let mut transaction = app.transaction().unwrap();
    world.huey.enqueue_in(&mut transaction, add::task(1, 2)).unwrap();
    transaction.commit().unwrap();
    let pending = r#"SELECT FROM "order".tasks WHERE state = 'pending'"#;
    assert_eq!(app.query(pending, &[]).unwrap().len(), 1);
}

#[test]
#[ignore = "needs redis-server and a build of the release; scripts/test runs it"]
fn redis_works_and_loses_nothing_after_an_upgrade_that_was_cut_off() {
    let world = World::on(shared_redis());
    let finished = run_by_the_release(&world);
    leave_unfinished_tasks(&world);
    let before = contents(&world);

    // Each step is one script, so a process can only die between two of them.
    let mut die = |_, _, _| std::panic::resume_unwind(Box::new(()));
    let cut_off = std::panic::AssertUnwindSafe(|| world.huey.upgrade(&mut die));
    assert!(std::panic::catch_unwind(cut_off).is_err());
    assert_eq!(format(&world), Format::Migrating(2));
    assert!(contents(&world) == before);
    world.refuses("doctor", "the upgrade to version 2 has not ended");
    world.released("stats").fails(1, "it holds format 2");

    // The first of these records has been moved, and the last has not.
    let keys = [&finished[0], &finished[finished.len() - 1]].map(|it| format!("done/{}", it.id()));
    for key in &keys {
        let client = world.huey.client();
        let record = client.value(key).unwrap();
        client.apply(Txn::new().delete(key)).unwrap();
        assert_eq!(client.value(key).unwrap(), None);
        client.apply(Txn::new().put(key, record.unwrap(), Some(24 * HOUR))).unwrap();
    }

    let mut reports = Vec::new();
    world.huey.upgrade(&mut |_, done, total| reports.push((done, total))).unwrap();
    assert!(reports.len() > 1 && reports.is_sorted(), "{reports:?}");
    assert_eq!(format(&world), Format::Current(2));
    assert!(contents(&world) == before);
    let newest = Query::new(TaskState::Completed).newest_first(true).limit(3);
    assert_eq!(world.huey.list(&newest).unwrap().items.len(), 3);
    assert_unfinished_tasks_run(&world);
}

#[test]
#[ignore = "needs PostgreSQL and a build of the release; scripts/test runs it"]
fn postgres_is_unchanged_by_an_upgrade_that_is_blocked_is_killed_or_fails_its_check() {
    let server = Server::postgres();
    let mut admin = Client::connect(&server.url, NoTls).unwrap();
    let world = World::on(&server.url);
    run_by_the_release(&world);
    leave_unfinished_tasks(&world);
    let before = contents(&world);
    let assert_unchanged = || assert!(format(&world).version() == 1 && contents(&world) == before);

    admin.batch_execute("BEGIN; SELECT count(*) FROM huey.tasks").unwrap();
    world.refuses("migrate", "run `migrate` again once it has ended");
    admin.batch_execute("COMMIT").unwrap();
    assert_unchanged();

    // The view is replaced after the tables have been changed, and before the tasks are moved.
    let interfere = |sql: &str| {
        format!(
            "CREATE FUNCTION interfere() RETURNS event_trigger LANGUAGE plpgsql
                 AS $$ BEGIN {sql}; END $$;
             CREATE EVENT TRIGGER interfere ON ddl_command_end WHEN TAG IN ('CREATE VIEW')
                 EXECUTE FUNCTION interfere()"
        )
    };
    let stop_interfering = "DROP FUNCTION interfere CASCADE";

    admin.batch_execute(&interfere("PERFORM pg_sleep(3600)")).unwrap();
    let mut migrating = world.spawn(&mut world.command("migrate"));
    let sleeping = "FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    until("the upgrade", || !admin.query(&format!("SELECT {sleeping}"), &[]).unwrap().is_empty());
    migrating.kill();
    admin.batch_execute(&format!("SELECT pg_terminate_backend(pid) {sleeping}")).unwrap();
    admin.batch_execute(stop_interfering).unwrap();
    assert_unchanged();

    let extra = "INSERT INTO huey.claim VALUES (1, 1, 'other', 'lease', '{extra}')";
    admin.batch_execute(&interfere(extra)).unwrap();
    world.refuses("migrate", "differ from those in format 1, so nothing has been changed");
    admin.batch_execute(stop_interfering).unwrap();
    assert_unchanged();

    let mut reports = Vec::new();
    world.huey.upgrade(&mut |_, done, total| reports.push((done, total))).unwrap();
    assert_eq!(reports.last().map(|(_, total)| *total), Some(before.0.len() as u64));
    assert_eq!(format(&world), Format::Current(2));
    assert!(contents(&world) == before);
    assert_unfinished_tasks_run(&world);
}
