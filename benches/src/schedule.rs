//! What entries cost while they are not due, and when many are due together.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use huey::internal::Core;
use huey::{Entry, Rule};
use huey_test_support::{eventually, until};

use crate::app::no_op;
use crate::harness::Harness;
use crate::{Table, median};

const TOGETHER: u64 = 10_000;

pub const TABLE: Table = Table {
    name: "schedule",
    storages: &crate::STORAGES,
    columns: &[
        "Idle round with 100 entries, µs",
        "With all, µs",
        "Ratio",
        "10,000 due together, s",
        "A change, ms",
    ],
    run,
};

fn run(storage: &str, entries: u64) -> Result<Vec<f64>> {
    let harness = Harness::new(storage)?;
    let (schedule, daily) = (harness.huey.schedule(), Rule::every(Duration::from_secs(86_400)));
    let entry = |n: u64, rule: &Rule| Entry::new(n.to_string(), no_op::task(n, n), rule.clone());
    let mut scheduler = harness.huey.scheduler()?;
    let mut idle_round = |count| {
        schedule.save_all((0..count).map(|n| entry(n, &daily)))?;
        let round = |_| {
            let started = Instant::now();
            scheduler.tick().map(|_| started.elapsed().as_secs_f64() * 1e6)
        };
        Ok::<_, anyhow::Error>(median(
            (0..2000).map(round).collect::<Result<Vec<_>, _>>()?.into_iter(),
        ))
    };
    let (few, all) = (idle_round(100)?, idle_round(entries)?);

    let (_consumer, tick) = (harness.start("-w 0")?, SystemTime::now() + Duration::from_secs(3));
    schedule.save_all((0..TOGETHER).map(|n| entry(n, &Rule::at(tick))))?;
    ensure!(SystemTime::now() < tick, "saving the entries took too long");
    let enqueued = |count| {
        eventually("the ticks", || harness.huey.stats().ok().filter(|it| it.pending == count))
    };
    until("the tick", || SystemTime::now() >= tick);
    enqueued(TOGETHER);
    let together = tick.elapsed()?.as_secs_f64();

    let changed = SystemTime::now();
    schedule.save(entry(0, &Rule::at(changed)))?;
    enqueued(TOGETHER + 1);
    Ok(vec![few, all, all / few, together, changed.elapsed()?.as_secs_f64() * 1000.0])
}
