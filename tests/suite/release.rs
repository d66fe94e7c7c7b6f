//! The build of the last release, which `scripts/build-released` makes, and servers that it has set up.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use huey_test_support::servers::Server;

pub fn program() -> PathBuf {
    let today = Path::new(env!("CARGO_BIN_EXE_test-app"));
    today.ancestors().nth(2).unwrap().join("released/test-app")
}

static POSTGRES: LazyLock<Server> = LazyLock::new(|| {
    let server = Server::postgres();
    let variables = [("TEST_NAME", "set-up"), ("TEST_URL", &server.url), ("TEST_DIRECTORY", ".")];
    let output = Command::new(program()).arg("migrate").envs(variables).output().unwrap();
    assert!(output.stdout.ends_with(b"is at format 1\n"), "{output:?}");
    server
});

/// The URL of a Postgres in format 1 that all tests share. No test may upgrade it.
pub fn shared_postgres() -> &'static str {
    &POSTGRES.url
}

/// The URL of that Postgres behind PgBouncer.
pub fn shared_pgbouncer() -> &'static str {
    static SERVER: LazyLock<Server> = LazyLock::new(|| Server::pgbouncer(POSTGRES.port));
    &SERVER.url
}
