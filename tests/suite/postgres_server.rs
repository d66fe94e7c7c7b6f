//! One Postgres server: TLS, schemas, PgBouncer and vacuum.

use std::time::Duration;

use huey::internal::Core;
use huey_test_support::certificates::Certificates;
use huey_test_support::servers::{Server, shared_pgbouncer, shared_postgres};
use huey_test_support::until;
use huey_tests::app::add;
use postgres::{Client, NoTls};

use crate::redis_server::{is_refused, works};
use crate::world::{World, result};

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn sslmode_means_what_it_means_to_libpq() {
    let certificates = Certificates::make();
    let [ca, certificate, key] =
        ["ca.pem", "server.pem", "server.key"].map(|it| certificates.read(it));
    let server = Server::postgres_with(&[
        ("postgresql.auto.conf", "ssl = on\nssl_ca_file = 'ca.pem'"),
        (
            "pg_hba.conf",
            "hostssl postgres all all trust\nhostssl template1 all all cert\nhostnossl plain all all trust",
        ),
        ("ca.pem", &ca),
        ("server.crt", &certificate),
        ("server.key", &key),
    ]);
    let url = |rest: &str| {
        certificates
            .fill(&format!("postgres://huey@{rest}").replace("PORT", &server.port.to_string()))
    };
    let psql = |url: &str, sql: &str| {
        let mut psql =
            std::process::Command::new(huey_test_support::servers::postgres_program("psql"));
        psql.args([url, "-Xc", sql]).output().unwrap().status.success()
    };
    assert!(psql(&server.url, "CREATE DATABASE plain"));
    for (rest, refusal) in [
        ("127.0.0.1:PORT/postgres", None),
        ("127.0.0.1:PORT/plain", None),
        ("127.0.0.1:PORT/postgres?sslmode=disable", Some("no encryption")),
        ("127.0.0.1:PORT/postgres?sslmode=allow", None),
        ("127.0.0.1:PORT/postgres?sslmode=require", None),
        ("127.0.0.1:PORT/plain?sslmode=require", Some("SSL encryption")),
        ("127.0.0.1:PORT/postgres?sslmode=require&sslrootcert=DIR/absent.pem", None),
        (
            "127.0.0.1:PORT/postgres?sslmode=require&sslrootcert=DIR/other.pem",
            Some("UnknownIssuer"),
        ),
        (
            "127.0.0.1:PORT/postgres?sslmode=verify-ca&sslrootcert=DIR/absent.pem",
            Some("does not exist"),
        ),
        ("localhost:PORT/postgres?sslmode=verify-ca&sslrootcert=DIR/ca.pem", None),
        (
            "localhost:PORT/postgres?sslmode=verify-full&sslrootcert=DIR/ca.pem",
            Some("not valid for name"),
        ),
        ("127.0.0.1:PORT/postgres?sslmode=verify-full&sslrootcert=DIR/ca.pem", None),
        ("127.0.0.1:PORT/postgres?sslmode=verify-full&sslrootcert=system", Some("UnknownIssuer")),
        ("127.0.0.1:PORT/template1?sslmode=require", Some("valid client certificate")),
        ("127.0.0.1:PORT/template1?sslcert=DIR/client.pem&sslkey=DIR/client.key", None),
    ] {
        assert_eq!(psql(&url(rest), "SELECT"), refusal.is_none(), "libpq itself: {rest}");
        match refusal {
            Some(expected) => is_refused(&url(rest), expected),
            None => _ = World::on(&url(rest)).enqueue(add::task(1, 2)),
        }
    }
    works(&url("127.0.0.1:PORT/postgres?sslmode=verify-full&sslrootcert=DIR/ca.pem"));
    is_refused(&format!("{}?sslmode=require", shared_postgres()), "does not support TLS");
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn a_team_can_manage_the_schema_itself_beside_its_own_tables() {
    let server = Server::postgres();
    let mut admin = Client::connect(&server.url, NoTls).unwrap();
    admin
        .batch_execute(
            "CREATE ROLE app LOGIN; CREATE TABLE task (n int); CREATE TABLE format (n int)",
        )
        .unwrap();
    let [printed, migrated] = ["order", "jobs"]
        .map(|schema| World::on(&format!("{}?schema={schema}&ddl=off", server.url)));
    printed
        .spawn(&mut printed.command(""))
        .fails(1, "is not set up, and ddl is off; run `consumer APP migrate`");

    admin.batch_execute(&printed.run("migrate --print")).unwrap();
    let grant = r#"GRANT USAGE ON SCHEMA "order" TO app;
                   GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA "order" TO app"#;
    admin.batch_execute(grant).unwrap();
    assert!(!works(&printed.url.replace("huey@", "app@")).contains("ERROR"));
    for _ in 0..2 {
        assert!(migrated.run("migrate").ends_with("is at format 2\n"));
    }
    works(&migrated.url);

    let count = |admin: &mut Client, sql: &str| {
        admin.query_one(&format!("SELECT count(*) FROM {sql}"), &[]).unwrap().get::<_, i64>(0)
    };
    assert_eq!(count(&mut admin, "pg_namespace WHERE nspname = 'huey'"), 0);
    assert_eq!(count(&mut admin, "pg_class WHERE relnamespace = 'public'::regnamespace"), 2);
    assert_eq!(count(&mut admin, "jobs.tasks WHERE state = 'completed'"), 2);
    let wrong = migrated.at(&format!("{}?schema=a%22;b", server.url)).build().unwrap_err();
    assert!(wrong.to_string().contains("the setting schema must be"), "{wrong}");
}

#[test]
#[ignore = "needs PgBouncer; scripts/test runs it"]
fn pgbouncer_works_even_when_the_url_does_not_name_it() {
    let world = World::on(shared_pgbouncer());
    let mut consumer = world.consumer("-w 2");
    world.works_through(&world.huey, 300, || {});
    assert_eq!(world.runs_of_numbers(300), [1; 300]);
    consumer.stop();
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn autovacuum_gives_the_space_back_and_what_holds_it_up_is_named() {
    let server = Server::postgres_with(&[(
        "postgresql.auto.conf",
        "autovacuum_naptime = 1\nsynchronous_commit = off",
    )]);
    let world = World::on(&server.url);
    let [mut observer, mut idler] = [(); 2].map(|()| Client::connect(&server.url, NoTls).unwrap());
    world.huey.migrate().unwrap();
    assert_eq!(world.huey.client().storage().warnings(), [""; 0]);
    idler.batch_execute("SET application_name = report; BEGIN; SELECT txid_current()").unwrap();

    let brief = |n| add::task(n, n).keep(Duration::from_millis(1));
    world.huey.enqueue_all((0..20_000).map(brief)).unwrap();
    observer
        .batch_execute(
            "DO $$ BEGIN FOR n IN 1..5000 LOOP PERFORM txid_current(); COMMIT; END LOOP; END $$",
        )
        .unwrap();
    let log = world.run("--burst -w 2");
    assert!(log.contains("(huey, report) is") && log.contains("holds back vacuum"), "{log}");
    let size = |observer: &mut Client| {
        let sql = "SELECT pg_relation_size('huey.message') + pg_relation_size('huey.entry')";
        observer.query_one(sql, &[]).unwrap().get::<_, i64>(0)
    };
    let bloated = size(&mut observer);

    // Autovacuum runs only once here, and shrinks a table only as far as its last live row, so all
    // rows are deleted first. They are deleted with SQL, because a sweep could start the consumer's
    // own vacuum, which does not shrink a table.
    observer.batch_execute("DELETE FROM huey.entry").unwrap();
    idler.batch_execute("COMMIT").unwrap();
    until("autovacuum to shrink the tables", || size(&mut observer) < bloated / 20);
    assert_eq!(world.huey.client().storage().warnings(), [""; 0]);
    let _consumer = world.consumer("");
    assert_eq!(result(&world.enqueue(add::task(1, 2))), 3);
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn a_consumer_vacuums_between_the_rounds_of_autovacuum() {
    let server = Server::postgres_with(&[("postgresql.auto.conf", "autovacuum = off")]);
    let (world, mut admin) = (World::on(&server.url), Client::connect(&server.url, NoTls).unwrap());
    world.huey.migrate().unwrap();
    let expired = "INSERT INTO huey.entry SELECT 1, n, $1, '' FROM generate_series(1, 60000) n";
    admin.execute(expired, &[&world.huey.name()]).unwrap();
    let _consumer = world.consumer("");
    let vacuumed = "SELECT string_agg(relname, ' ') FROM pg_stat_user_tables
                    WHERE vacuum_count > 0 AND n_dead_tup < 50000";
    until("a vacuum of the one table that needs it", || {
        admin.query_one(vacuumed, &[]).unwrap().get::<_, Option<&str>>(0) == Some("entry")
    });
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn the_view_shows_records_that_share_a_row() {
    let server = Server::postgres();
    let world = World::on(&server.url);
    let handles = world.huey.enqueue_all(add::map((0..2000).map(|n| (n, 0)))).unwrap();
    world.run("--burst -q");
    let mut client = Client::connect(&server.url, NoTls).unwrap();
    let shared: i64 = client.query_one("SELECT count(*) FROM huey.bucket", &[]).unwrap().get(0);
    assert!(shared > 0);
    let completed = "SELECT id FROM huey.tasks WHERE state = 'completed' ORDER BY id";
    let shown = client.query(completed, &[]).unwrap();
    let ids = handles.iter().map(|handle| handle.id().as_str());
    assert!(shown.iter().map(|row| row.get::<_, &str>(0)).eq(ids));
}
