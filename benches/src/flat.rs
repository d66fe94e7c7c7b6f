//! Costs that should stay flat: beside many queues, under a rate, and in a large storage.

use std::time::Instant;

use anyhow::{Result, ensure};
use huey::Options;
use huey_test_support::{eventually, http};

use crate::app::{four_at_once, never_limited, no_op};
use crate::harness::Harness;
use crate::{STORAGES, Table};

pub const FLOW: Table = Table {
    name: "flow",
    storages: &STORAGES,
    columns: &[
        "Drain time beside 2,000 queues ÷ alone",
        "One at a time",
        "Time under a rate: 20,000 starts ÷ 2,000",
        "5 ms tasks, 4 at once ÷ the ideal rate",
    ],
    run: |storage, tasks| {
        let ([alone, alone_single], [beside, beside_single]) =
            (beside_queues(storage, 0, tasks)?, beside_queues(storage, 2000, tasks)?);
        let (few, many) = (under_a_rate(storage, 2000)?, under_a_rate(storage, 20_000)?);
        let harness = Harness::new(storage)?;
        harness.huey.enqueue_all((1..=2000).map(four_at_once::task))?;
        let limited = harness.drain("-w 8", 2000)?.rate / (4.0 / 0.005);
        Ok(vec![beside / alone, beside_single / alone_single, many / few, limited])
    },
};

pub const COUNTING: Table = Table {
    name: "counting",
    storages: &["redis", "postgres", "sqlite"],
    columns: &["`stats`, ms", "÷ at 1,000 tasks", "Overview, ms", "÷", "`/metrics`, ms", "÷"],
    run: |storage, tasks| {
        let (small, large) = (counting_times(storage, 1000)?, counting_times(storage, 10 * tasks)?);
        Ok(large.into_iter().zip(small).flat_map(|(large, small)| [large, large / small]).collect())
    },
};

/// The seconds for each task of a drain, and for each of a series of tasks that are awaited in turn.
fn beside_queues(storage: &str, queues: u64, tasks: u64) -> Result<[f64; 2]> {
    const SINGLES: u64 = 500;
    let harness = Harness::new(storage)?;
    harness.huey.enqueue_all((0..queues).map(|n| no_op::task(n, n).queue(format!("other {n}"))))?;
    let drained = harness.fill_and_drain(tasks, &Options::new(), "-w 4 -Q default")?;
    let _consumer = harness.start("-w 4 -Q default")?;
    let started = Instant::now();
    for n in 1..=SINGLES {
        harness.huey.enqueue(no_op::task(n, n))?.wait(huey_test_support::PATIENCE)?;
    }
    Ok([1.0 / drained.rate, started.elapsed().as_secs_f64() / SINGLES as f64])
}

/// The seconds for each task.
fn under_a_rate(storage: &str, tasks: u64) -> Result<f64> {
    let harness = Harness::new(storage)?;
    harness.huey.enqueue_all((1..=tasks).map(never_limited::task))?;
    Ok(1.0 / harness.drain("-w 4", tasks)?.rate)
}

/// The median milliseconds of `stats`, the overview and the metrics, with half of the tasks pending
/// and half scheduled.
fn counting_times(storage: &str, tasks: u64) -> Result<[f64; 3]> {
    let harness = Harness::new(storage)?;
    harness.fill(tasks / 2, &Options::new())?;
    harness.huey.enqueue_all(
        (0..tasks / 2).map(|n| no_op::task(n, n).delay(std::time::Duration::from_secs(86_400))),
    )?;
    let dashboard = harness.start("dashboard --listen 0")?;
    let consumer = harness.start("-Q idle --metrics 0")?;
    let url_after =
        |log: String, start: &str| Some(log.split_once(start)?.1.split_once('\n')?.0.to_owned());
    let overview = eventually("the dashboard", || url_after(dashboard.log(), "ready at "));
    let metrics = eventually("the metrics", || url_after(consumer.log(), "metrics: "));
    let page = |url: &str| {
        ensure!(http::get(url).status == 200, "{url} failed");
        Ok(())
    };
    let stats = || {
        ensure!(harness.huey.stats()?.pending == tasks / 2, "the count is wrong");
        Ok(harness.huey.queues().map(drop)?)
    };
    Ok([
        median_millis(&stats)?,
        median_millis(&|| page(&overview))?,
        median_millis(&|| page(&metrics))?,
    ])
}

fn median_millis(work: &dyn Fn() -> Result<()>) -> Result<f64> {
    let time = |_| {
        let started = Instant::now();
        work().map(|()| started.elapsed().as_secs_f64() * 1000.0)
    };
    // Requests can be slower for a moment after a consumer starts, so a few samples are not enough.
    Ok(crate::median((0..101).map(time).collect::<Result<Vec<_>>>()?.into_iter()))
}
