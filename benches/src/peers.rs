//! The peers, each a program in `benches/peers/` that takes `VERB URL COUNT`:
//!
//! - `bulk` and `single` enqueue the tasks `(n, n)` for n from 1 to COUNT, and print `seconds S`;
//! - `drain` runs those, and prints the `sum` of the numbers that it saw and the `seconds` from the
//!   first task's start until the storage holds nothing unacknowledged;
//! - `ping` enqueues `(0, now)` in microseconds, about 50 times a second;
//! - `work` prints `ready`, and then `latency MICROSECONDS` for each of those, until it gets TERM.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use huey_test_support::process::Process;
use rustix::process::Signal;

use crate::figures::{PINGS, Row, SINGLES, latencies};
use crate::harness::{FreshStorage, printed};

pub struct Peer {
    pub name: &'static str,
    pub storage: &'static str,
    program: &'static [&'static str],
    /// A cap on the tasks that the peer is given. Some peers are slow, slow down as their backlog
    /// grows, or crash with more.
    max_tasks: u64,
}

const HUEY: &[&str] = &["./python/bin/python", "python_huey.py"];
const APALIS: &[&str] = &["./release/apalis-peer"];
const NODE: &[&str] = &["node", "node.mjs"];
const CHASQUI: &[&str] = &["./release/chasquimq-peer"];
const CHASQUI_NO_RESULTS: &[&str] = &["./release/chasquimq-peer", "--no-results"];
const GRAPHILE: &[&str] = &["./release/graphile-worker-peer"];
const AWA: &[&str] = &["./release/awa-peer"];

/// The name of the variant of ChasquiMQ that has its results switched off.
pub const NO_RESULTS: &str = "ChasquiMQ, no results";

pub const PEERS: [Peer; 13] = [
    Peer { name: "ChasquiMQ", storage: "redis", program: CHASQUI, max_tasks: u64::MAX },
    Peer { name: NO_RESULTS, storage: "redis", program: CHASQUI_NO_RESULTS, max_tasks: u64::MAX },
    Peer { name: "apalis", storage: "redis", program: APALIS, max_tasks: 7900 },
    Peer { name: "BullMQ", storage: "redis", program: NODE, max_tasks: 50_000 },
    Peer { name: "huey", storage: "redis", program: HUEY, max_tasks: 10_000 },
    Peer { name: "awa", storage: "postgres", program: AWA, max_tasks: 50_000 },
    Peer {
        name: "graphile_worker (Rust)",
        storage: "postgres",
        program: GRAPHILE,
        max_tasks: u64::MAX,
    },
    Peer { name: "graphile-worker", storage: "postgres", program: NODE, max_tasks: u64::MAX },
    Peer { name: "apalis", storage: "postgres", program: APALIS, max_tasks: 50_000 },
    Peer { name: "huey", storage: "postgres", program: HUEY, max_tasks: 4000 },
    Peer { name: "apalis", storage: "sqlite", program: APALIS, max_tasks: 50_000 },
    Peer { name: "huey", storage: "sqlite", program: HUEY, max_tasks: 4000 },
    Peer { name: "huey", storage: "file", program: HUEY, max_tasks: 2000 },
];

impl Peer {
    pub fn measure(&self, installed: &Path, tasks: u64) -> Result<Row> {
        let command = |fresh: &FreshStorage, verb: &str, count: u64| {
            let mut command = Command::new(self.program[0]);
            command.current_dir(installed).args(&self.program[1..]).args([
                verb,
                &fresh.url,
                &count.to_string(),
            ]);
            command
        };
        let run = |fresh: &FreshStorage, verb, count| {
            Process::spawn(&mut command(fresh, verb, count), fresh.log()).succeeds()
        };
        let rate =
            |output: &str, count: u64| count as f64 / printed(output, "seconds").sum::<f64>();

        let (fresh, tasks) = (FreshStorage::new(self.storage)?, tasks.min(self.max_tasks));
        let (bulk, drained) =
            (rate(&run(&fresh, "bulk", tasks), tasks), run(&fresh, "drain", tasks));
        let sum = (tasks * (tasks + 1) / 2) as f64;
        ensure!(printed(&drained, "sum").eq([sum]), "{} did not run each task once", self.name);

        let fresh = FreshStorage::new(self.storage)?;
        let mut worker = Process::spawn(&mut command(&fresh, "work", 0), fresh.log()).ready();
        run(&fresh, "ping", PINGS);
        let [p50, p99] = latencies(&worker);
        worker.signal(Signal::TERM);
        worker.exit();
        let single = rate(&run(&fresh, "single", SINGLES), SINGLES);
        Ok(Row { drain: rate(&drained, tasks), unkept: f64::NAN, bulk, single, p50, p99 })
    }
}
