//! A consumer that has had nothing to do for a minute.

use std::time::Duration;

use anyhow::Result;
use huey_test_support::eventually;

use crate::app::{micros, no_op};
use crate::harness::{Harness, printed};
use crate::usage::{megabytes, thread_seconds};
use crate::{STORAGES, Table};

pub const TABLE: Table = Table {
    name: "idle",
    storages: &STORAGES,
    columns: &["Of a core, %", "MB", "Latency afterwards, ms"],
    run,
};

fn run(storage: &str, _: u64) -> Result<Vec<f64>> {
    let harness = Harness::new(storage)?;
    let consumer = harness.start("-w 4")?;
    // Several runs overlap. A random pause keeps them from measuring latency at the same moment.
    std::thread::sleep(Duration::from_millis(fastrand::u64(10_000..15_000)));
    let before = thread_seconds(consumer.pid());
    std::thread::sleep(Duration::from_secs(50));
    let (share, memory) =
        (2.0 * (thread_seconds(consumer.pid()) - before), megabytes(consumer.pid(), "VmRSS"));
    harness.huey.enqueue(no_op::task(0, micros()))?;
    let latency = eventually("the task", || printed(&consumer.log(), "latency").next());
    std::thread::sleep(Duration::from_secs(6));
    Ok(vec![share, memory, latency / 1000.0])
}
