//! How fast tasks go in and out.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use huey::{Options, chord};

use crate::Table;
use crate::app::{count, nap, no_op};
use crate::rig::Rig;

pub const DRAIN: Table = Table {
    name: "drain",
    storages: &crate::STORAGES,
    columns: &[
        "Bulk enqueue/s",
        "Drain/s",
        "With `keep = \"0s\"`",
        "With `-k process`",
        "Process ÷ thread",
    ],
    run: |storage, tasks| {
        let (bulk, kept) = drain(storage, tasks, "-w 4", Options::new())?;
        let (_, unkept) = drain(storage, tasks, "-w 4", Options::new().keep(Duration::ZERO))?;
        let (_, process) = drain(storage, tasks, "-w 4 -k process", Options::new())?;
        Ok(vec![bulk, kept, unkept, process, process / kept])
    },
};

pub const ASYNC: Table = Table {
    name: "async",
    storages: &crate::STORAGES,
    columns: &["Seconds", "Peak MB"],
    run: |storage, _| {
        let rig = Rig::new(storage)?;
        rig.huey.enqueue_all((0..10_000).map(|_| nap::task()))?;
        rig.drain("-k async -w 10000", 10_000).map(|burst| vec![burst.seconds, burst.megabytes])
    },
};

pub const CHORD: Table = Table {
    name: "chord",
    storages: &crate::STORAGES,
    columns: &["A tenth of the members, s", "All, s", "Ratio"],
    run: |storage, tasks| {
        let (small, large) = (one_chord(storage, tasks / 10)?, one_chord(storage, tasks)?);
        Ok(vec![small, large, large / small])
    },
};

/// Tasks a second: enqueued in bulk, and drained.
fn drain(storage: &str, tasks: u64, flags: &str, options: Options) -> Result<(f64, f64)> {
    let rig = Rig::new(storage)?;
    let started = Instant::now();
    rig.huey.enqueue_all((0..tasks).map(|n| no_op::task(n, n).options(options.clone())))?;
    let enqueued = started.elapsed().as_secs_f64();
    Ok((tasks as f64 / enqueued, tasks as f64 / rig.drain(flags, tasks)?.seconds))
}

/// Seconds from its enqueue to its result.
fn one_chord(storage: &str, members: u64) -> Result<f64> {
    let rig = Rig::new(storage)?;
    let (_consumer, started) = (rig.start("-w 4")?, Instant::now());
    let counted =
        rig.huey.enqueue(chord(no_op::map((0..members).map(|n| (n, n)))).then(count::piped()))?;
    ensure!(counted.wait(Duration::from_secs(600))? as u64 == members, "the chord lost members");
    Ok(started.elapsed().as_secs_f64())
}
