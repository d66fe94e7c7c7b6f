//! Postgres URLs as hosting providers and other clients write them, and databases that huey shares.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use huey_test_support::PATIENCE;
use huey_test_support::servers::{Server, shared_postgres};
use huey_tests::app::add;
use postgres::{Client, NoTls, SimpleQueryMessage};

use crate::redis_server::{is_refused, works};
use crate::world::World;

/// Runs statements on a new connection, and gives the first value that they return.
fn run(url: &str, sql: &str) -> Option<String> {
    let replies = Client::connect(url, NoTls).unwrap().simple_query(sql).unwrap();
    replies.into_iter().find_map(|reply| match reply {
        SimpleQueryMessage::Row(row) => row.get(0).map(String::from),
        _ => None,
    })
}

#[test]
#[ignore = "needs PgBouncer; scripts/test runs it"]
fn no_setting_outlives_a_transaction_behind_a_pooler() {
    let server = Server::postgres_with(&[(
        "postgresql.auto.conf",
        "default_transaction_isolation = serializable",
    )]);
    // All clients share one session.
    let pooler = Server::pgbouncer_with(server.port, "default_pool_size = 1");
    let session = "SELECT concat_ws(' ', pg_backend_pid(), current_setting('transaction_isolation'),
        (SELECT string_agg(name || setting, ' ') FROM pg_settings 
         WHERE source = 'session' AND name <> 'application_name'),
        (SELECT count(*) FROM pg_listening_channels()), (SELECT count(*) FROM pg_prepared_statements))";
    let before = run(&pooler.url, session).unwrap();
    assert!(before.contains("serializable"));
    let world = World::on(&pooler.url);
    let mut consumer = world.consumer("-w 4");
    world.works_through(&world.huey, 100, || {});
    assert!(!consumer.stop().contains("ERROR"));
    assert_eq!(run(&pooler.url, session).unwrap(), before);
}

#[test]
#[ignore = "needs PgBouncer; scripts/test runs it"]
fn a_pooler_s_refusal_is_no_outage() {
    let server = Server::postgres();
    let pooler = Server::pgbouncer_with(server.port, "auth_type = trust\nauth_file = users");
    is_refused(&pooler.url.replace("huey@", "nobody:s3cret@"), "authentication failed");
    is_refused(&format!("{}?dbname=absent", pooler.url), "no such database");
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn a_silent_host_is_left_for_the_next_and_its_socket_is_closed() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts = shared_postgres().replace('@', &format!("@{},", silent.local_addr().unwrap()));
    for (mode, attributes) in [("prefer", "primary"), ("disable", "read-write")] {
        let url =
            format!("{hosts}?connect_timeout=1&sslmode={mode}&target_session_attrs={attributes}");
        let world = World::on(&url);
        world.enqueue(add::task(1, 2));
        let (mut abandoned, _) = silent.accept().unwrap();
        abandoned.set_read_timeout(Some(PATIENCE)).unwrap();
        assert!(abandoned.read_to_end(&mut Vec::new()).unwrap() > 0);
    }
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn the_socket_variables_and_files_of_libpq_are_used() {
    let rules = "local all huey trust\nhost all app all scram-sha-256";
    let server = Server::postgres_with(&[("pg_hba.conf", rules)]);
    let (directory, port) = (server.directory.display(), server.port);
    run(
        &format!("host={directory} port={port} user=huey dbname=postgres"),
        "CREATE ROLE app SUPERUSER LOGIN PASSWORD 's3cret:@'",
    );
    // Over TCP this user is refused.
    works(&format!("postgres://huey@localhost:{port}/postgres?host={directory}"));
    works(&format!("postgresql+psycopg://127.0.0.1:{port}/postgres?user=app&password=s3cret:@"));

    let world = World::new();
    let stats = |url: &str, variables: &[(&str, &str)]| {
        let mut command = world.command(&format!("-e {url} stats"));
        world.spawn(command.env("HOME", world.path("")).envs(variables.iter().copied()))
    };
    let port = port.to_string();
    let place =
        [("PGHOST", "127.0.0.1"), ("PGPORT", &port), ("PGUSER", "app"), ("PGDATABASE", "postgres")];
    stats("postgres://", &place).fails(1, "password");
    stats("postgres://", &[&place[..], &[("PGPASSWORD", "s3cret:@")]].concat()).succeeds();
    fs::write(world.path(".pgpass"), "127.0.0.1:*:postgres:app:s3cret\\:@\n").unwrap();
    fs::set_permissions(world.path(".pgpass"), PermissionsExt::from_mode(0o600)).unwrap();
    stats("postgres://", &place).succeeds();
    let service = format!("[queue]\nhost=127.0.0.1\nport={port}\nuser=app\ndbname=postgres\n");
    fs::write(world.path(".pg_service.conf"), service).unwrap();
    stats("postgres://?service=queue", &[]).succeeds();
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn what_would_disturb_the_application_s_tables_is_warned_of() {
    let server = Server::postgres();
    let prisma = format!("{}?schema=public&connection_limit=5", server.url);
    run(&server.url, "CREATE DATABASE other");
    assert!(works(&format!("{prisma}&dbname=other")).contains("schema=public puts huey's tables"));

    // The tests' role is named huey.
    run(&server.url, "CREATE TABLE tasks (n int)");
    let world = World::on(&server.url);
    world.huey.migrate().unwrap();
    let doctor = || String::from_utf8(world.command("doctor").output().unwrap().stdout).unwrap();
    let advice = r#"ALTER ROLE "huey" SET search_path = public"#;
    assert!(
        doctor().contains("in place of public.tasks") && doctor().contains(advice),
        "{}",
        doctor()
    );
    run(&server.url, advice);
    assert_eq!(run(&server.url, "SELECT count(n) FROM tasks").unwrap(), "0");
    assert!(!doctor().contains("public.tasks"));
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn a_latin1_database_works() {
    run(shared_postgres(), "CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0");
    let (url, source) = (format!("{}?dbname=latin", shared_postgres()), World::new());
    source.enqueue(add::task(1, 2).id("café"));
    source.run(&format!("copy --to {url}"));
    source.run(&format!("-e {url} --burst"));
    source.prints(&format!("-e {url} list --state completed"), &["café"]);
    source.prints(&format!("-e {url} enqueue echo [\"日本\"]"), &[]);
    source.run(&format!("-e {url} --burst"));
    source.prints(&format!("-e {url} list --state completed --json"), &["日本"]);
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn a_login_may_take_longer_than_connecting() {
    let url = format!("{}?options=-c%20post_auth_delay%3D6", shared_postgres());
    World::on(&url).enqueue(add::task(1, 2));
}
