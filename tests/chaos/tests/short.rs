//! A short run on each storage. `scripts/soak` is the long one.

use std::process::Command;

/// The round starts beside the last release, and upgrades halfway.
const UPGRADE: [&str; 2] = ["--upgrade-in", "1"];

fn chaos(storage: &str, more: &[&str]) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_huey-chaos"));
    command.args([storage, "--rounds", "1", "--calls", "1500", "--faults", "24"]).args(more);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_guarantees_hold_under_chaos_on_sqlite() {
    chaos("sqlite", &[]);
}

#[test]
fn the_guarantees_hold_under_chaos_on_file() {
    chaos("file", &[]);
}

#[test]
#[ignore = "needs a server and a build of the release: run scripts/test"]
fn the_guarantees_hold_under_chaos_on_redis() {
    chaos("redis", &UPGRADE);
}

#[test]
#[ignore = "needs a server and a build of the release: run scripts/test"]
fn the_guarantees_hold_under_chaos_on_postgres() {
    chaos("postgres", &UPGRADE);
}
