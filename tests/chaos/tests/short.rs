//! A short run on each storage. `scripts/soak` is the long one.

use std::process::Command;

fn chaos(storage: &str) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_huey-chaos"));
    command.args([storage, "--rounds", "1", "--calls", "1500", "--faults", "18"]);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_guarantees_hold_under_chaos_on_sqlite() {
    chaos("sqlite");
}

#[test]
fn the_guarantees_hold_under_chaos_on_file() {
    chaos("file");
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn the_guarantees_hold_under_chaos_on_redis() {
    chaos("redis");
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn the_guarantees_hold_under_chaos_on_postgres() {
    chaos("postgres");
}
