//! How fast consumers drain tasks, for each setting and each size of task.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use huey::{Options, chord};

use crate::app::{count, heavy, nap, no_op, slow};
use crate::harness::Harness;
use crate::{STORAGES, Table};

pub const SETTINGS: Table = Table {
    name: "settings",
    storages: &STORAGES,
    columns: &["Drain/s", "Signed ÷ unsigned", "With statistics ÷ without", "Processes ÷ threads"],
    run: |storage, tasks| {
        let rate = |variant, flags| {
            anyhow::Ok(
                Harness::with(storage, "", variant)?
                    .fill_and_drain(tasks, &Options::new(), flags)?
                    .rate,
            )
        };
        let (signed, usual, bare) =
            (rate("signed", "-w 4")?, rate("", "-w 4")?, rate("no statistics", "-w 4")?);
        Ok(vec![usual, signed / usual, usual / bare, rate("", "-w 4 -k process")? / usual])
    },
};

pub const SHAPES: Table = Table {
    name: "shapes",
    storages: &STORAGES,
    columns: &["10 KB: in/s", "Out/s", "1 MB: in/s", "Out/s", "Peak MB", "10 ms: workers busy, %"],
    run: |storage, _| {
        let ([small_in, small_out, _], large) =
            (sized(storage, 5000, 10_000)?, sized(storage, 100, 1_000_000)?);
        let harness = Harness::new(storage)?;
        harness.huey.enqueue_all((1..=6400).map(slow::task))?;
        let busy = 100.0 * (6400.0 * 0.01 / 32.0) / harness.drain("-w 32", 6400)?.seconds;
        Ok([&[small_in, small_out][..], &large, &[busy]].concat())
    },
};

pub const CONSUMERS: Table = Table {
    name: "consumers",
    storages: &STORAGES,
    columns: &["1", "2", "4", "8", "16"],
    run: |storage, tasks| {
        let rate = |consumers| {
            let harness = Harness::new(storage)?;
            harness.fill(tasks, &Options::new())?;
            Ok(harness.drain_with(consumers, "-w 4", tasks)?.rate)
        };
        [1, 2, 4, 8, 16].into_iter().map(rate).collect()
    },
};

pub const ASYNC: Table = Table {
    name: "async",
    storages: &STORAGES,
    columns: &["Seconds", "Peak MB"],
    run: |storage, _| {
        let harness = Harness::new(storage)?;
        harness.huey.enqueue_all((1..=10_000).map(nap::task))?;
        harness.drain("-k async -w 10000", 10_000).map(|burst| vec![burst.seconds, burst.megabytes])
    },
};

pub const CHORD: Table = Table {
    name: "chord",
    storages: &STORAGES,
    columns: &[
        "A tenth of the members, s",
        "All, s",
        "Ratio",
        "÷ plain tasks, in turn",
        "÷ plain tasks, awaited",
    ],
    run: |storage, tasks| {
        let (small, large) = (one_chord(storage, tasks / 10)?, one_chord(storage, tasks)?);
        let (in_turn, awaited) = (plain_tasks(storage, tasks)?, awaited_tasks(storage, tasks)?);
        Ok(vec![small, large, large / small, large / in_turn, large / awaited])
    },
};

/// Returns the enqueue rate, the drain rate and the consumer's memory, for tasks whose argument is
/// `bytes` random letters.
fn sized(storage: &str, tasks: u64, bytes: usize) -> Result<[f64; 3]> {
    let (harness, text) =
        (Harness::new(storage)?, String::from_iter((0..bytes).map(|_| fastrand::alphanumeric())));
    let started = Instant::now();
    harness.huey.enqueue_all((1..=tasks).map(|n| heavy::task(n, text.clone())))?;
    let (enqueued, burst) = (started.elapsed().as_secs_f64(), harness.drain("-w 4", tasks)?);
    Ok([tasks as f64 / enqueued, burst.rate, burst.megabytes])
}

/// Returns the seconds from enqueueing a chord to its result.
fn one_chord(storage: &str, members: u64) -> Result<f64> {
    let harness = Harness::new(storage)?;
    let (_consumer, started) = (harness.start_quietly("-w 4")?, Instant::now());
    let counted = harness
        .huey
        .enqueue(chord(no_op::map((1..=members).map(|n| (n, n)))).then(count::piped()))?;
    ensure!(counted.wait(Duration::from_secs(600))? as u64 == members, "the chord lost members");
    Ok(started.elapsed().as_secs_f64())
}

/// Returns the seconds from enqueueing plain tasks to the result of the last. As for a chord, the consumer
/// is already running.
fn awaited_tasks(storage: &str, tasks: u64) -> Result<f64> {
    let harness = Harness::new(storage)?;
    let (_consumer, started) = (harness.start_quietly("-w 4")?, Instant::now());
    let handles = harness.huey.enqueue_all((1..=tasks).map(|n| no_op::task(n, n)))?;
    handles.into_iter().last().context("there is no task")?.wait(Duration::from_secs(600))?;
    Ok(started.elapsed().as_secs_f64())
}

/// Returns the seconds to enqueue plain tasks and then to drain them.
fn plain_tasks(storage: &str, tasks: u64) -> Result<f64> {
    let harness = Harness::new(storage)?;
    let enqueueing = tasks as f64 / harness.fill(tasks, &Options::new())?;
    Ok(enqueueing + harness.drain("-w 4", tasks)?.seconds)
}
