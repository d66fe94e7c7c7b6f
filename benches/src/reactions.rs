//! How soon a task runs after a crash or a transaction, and how soon a revocation stops it.

use std::time::{Duration, Instant};

use anyhow::Result;
use huey_test_support::process::send;
use huey_test_support::{PATIENCE, eventually};
use rustix::process::Signal;

use crate::Table;
use crate::app::{micros, no_op, stall};
use crate::harness::{Harness, printed};

pub const TABLE: Table = Table {
    name: "reactions",
    storages: &crate::STORAGES,
    columns: &[
        "Worker killed, ms",
        "Consumer restarted, ms",
        "Past the lease, ms",
        "Revocation, ms",
        "After a transaction, ms",
    ],
    run,
};

fn run(storage: &str, _: u64) -> Result<Vec<f64>> {
    let harness = Harness::new(storage)?;
    let started =
        || eventually("a start", || harness.huey.value::<u32>("process").take().ok().flatten());
    let since = |time: Instant| time.elapsed().as_secs_f64() * 1000.0;
    let (handle, mut first) = (harness.huey.enqueue(stall::task())?, harness.start("-k process")?);

    let (worker, killed) = (started(), Instant::now());
    send(worker, Signal::KILL);
    started();
    let worker = since(killed);

    let killed = Instant::now();
    first.kill();
    let second = harness.start("--lease 5")?;
    started();
    let successor = since(killed);

    // A frozen consumer cannot be proved dead, so it stands in for one that died on another
    // machine.
    let (_third, frozen) = (harness.start("-k process")?, Instant::now());
    second.signal(Signal::STOP);
    started();
    let past_lease = since(frozen) - 5000.0;

    let revoked = Instant::now();
    handle.revoke()?;
    anyhow::ensure!(
        matches!(handle.wait(PATIENCE), Err(huey::Error::Failed(_))),
        "it was not revoked"
    );
    let revocation = since(revoked);
    Ok(vec![worker, successor, past_lease, revocation, after_a_transaction(storage)?])
}

/// The worst case: the consumer has just polled, and its pause is at its longest.
fn after_a_transaction(storage: &str) -> Result<f64> {
    let harness = Harness::new(storage)?;
    let consumer = harness.start("-d 0.75")?;
    std::thread::sleep(Duration::from_millis(50));
    match storage {
        "postgres" => {
            let mut client = postgres::Client::connect(&harness.url, postgres::NoTls)?;
            let mut transaction = client.transaction()?;
            harness.huey.enqueue_in(&mut transaction, no_op::task(0, micros()))?;
            transaction.commit()?;
        }
        "sqlite" => {
            let mut database = rusqlite::Connection::open(harness.directory.path().join("tasks"))?;
            let transaction = database.transaction()?;
            harness.huey.enqueue_in(&transaction, no_op::task(0, micros()))?;
            transaction.commit()?;
        }
        _ => return Ok(f64::NAN),
    }
    Ok(eventually("the task", || printed(&consumer.log(), "latency").next()) / 1000.0)
}
