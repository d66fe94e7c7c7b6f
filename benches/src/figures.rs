//! The figures that huey-rs and its peers are compared on, so that all are measured alike.

use huey_test_support::eventually;
use huey_test_support::process::Process;

use crate::harness::printed;

/// How many tasks are enqueued one at a time.
pub const SINGLES: u64 = 3000;
/// How many tasks are sent to measure latency.
pub const PINGS: u64 = 220;
/// The first pings only warm the programs up, and do not count.
const WARM_UP: usize = 20;

/// One contender's figures in one run. Rates are in tasks a second, and latencies in milliseconds.
#[derive(Clone, Copy)]
pub struct Row {
    pub drain: f64,
    /// The drain rate when no records are kept. Only huey-rs is measured this way.
    pub unkept: f64,
    pub bulk: f64,
    pub single: f64,
    pub p50: f64,
    pub p99: f64,
}

/// Waits until a worker has run every ping, and returns the median and the 99th percentile.
pub fn latencies(worker: &Process) -> [f64; 2] {
    let all = || {
        Some(Vec::from_iter(printed(&worker.log(), "latency")))
            .filter(|it| it.len() as u64 == PINGS)
    };
    let mut all = eventually("every ping to run", all).split_off(WARM_UP);
    all.sort_by(f64::total_cmp);
    [50, 99].map(|share| all[all.len() * share / 100 - 1] / 1000.0)
}
