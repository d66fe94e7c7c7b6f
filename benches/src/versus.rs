//! Measures huey-rs and its peers in turn, and compares them within each run.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use huey::Options;

use crate::app::{micros, no_op};
use crate::figures::{PINGS, Row, SINGLES, latencies};
use crate::harness::Harness;
use crate::peers::{NO_RESULTS, PEERS};
use crate::{Plan, chart, median, print_head, print_row};

fn ours(storage: &str, tasks: u64) -> Result<Row> {
    // Python huey never syncs its files, so huey-rs does not either in this comparison.
    let harness = || Harness::with(storage, if storage == "file" { "?sync=off" } else { "" }, "");
    let (kept, unkept) = (harness()?, Options::new().keep(Duration::ZERO));
    let (bulk, drain) = (kept.fill(tasks, &Options::new())?, kept.drain("-w 4", tasks)?.rate);
    drop(kept);
    let unkept = harness()?.fill_and_drain(tasks, &unkept, "-w 4")?.rate;

    let harness = harness()?;
    let consumer = harness.start("-w 4")?;
    for n in 0..PINGS {
        harness.huey.enqueue(no_op::task(0, micros()))?;
        std::thread::sleep(Duration::from_millis(10 + n * 7 % 23));
    }
    let [p50, p99] = latencies(&consumer);
    drop(consumer);
    let started = Instant::now();
    (1..=SINGLES).try_for_each(|n| harness.huey.enqueue(no_op::task(n, n)).map(drop))?;
    Ok(Row {
        drain,
        unkept,
        bulk,
        single: SINGLES as f64 / started.elapsed().as_secs_f64(),
        p50,
        p99,
    })
}

/// Compares huey-rs, the first row of a run, with its peers. Above 1, huey-rs is ahead.
///
/// The drain that keeps outcomes is not compared with the variant that has its results switched
/// off. Every other figure is compared with the best of all the peers.
fn ratios(names: &[&str], run: &[Row]) -> [f64; 7] {
    let best = |figure: fn(&Row) -> f64| run[1..].iter().map(figure).fold(f64::MIN, f64::max);
    let huey = names.iter().zip(run).find(|it| *it.0 == "huey").map_or(f64::NAN, |it| it.1.drain);
    let Row { drain, unkept, bulk, single, p50, p99 } = run[0];
    let (best_drain, best_p50, best_p99) =
        (best(|it| it.drain), -best(|it| -it.p50), -best(|it| -it.p99));
    let peers = names.iter().zip(run).skip(1);
    let comparable = peers.filter(|(name, _)| **name != NO_RESULTS);
    let best_comparable_drain = comparable.map(|(_, row)| row.drain).fold(f64::MIN, f64::max);
    [
        drain / best_comparable_drain,
        unkept / best_drain,
        drain / huey,
        bulk / best(|it| it.bulk),
        single / best(|it| it.single),
        best_p50 / p50,
        best_p99 / p99,
    ]
}

pub fn run(plan: &Plan, installed: &Path) -> Result<()> {
    let (mut by_storage, mut bars) = (Vec::new(), Vec::new());
    print_head(
        "peers",
        &["Drain/s", "With `keep = \"0s\"`", "Bulk/s", "Single/s", "Latency p50, ms", "p99"],
    );
    for storage in &plan.storages {
        let peers: Vec<_> = PEERS.iter().filter(|peer| peer.storage == storage).collect();
        let names: Vec<_> =
            ["huey-rs"].into_iter().chain(peers.iter().map(|peer| peer.name)).collect();
        let run = |_| {
            let theirs = peers.iter().map(|peer| peer.measure(installed, plan.tasks));
            [ours(storage, plan.tasks)].into_iter().chain(theirs).collect()
        };
        let runs: Vec<Vec<Row>> = (0..plan.runs).map(run).collect::<Result<_>>()?;
        for (at, name) in names.iter().enumerate() {
            let figures = runs
                .iter()
                .map(|run| run[at])
                .map(|it| vec![it.drain, it.unkept, it.bulk, it.single, it.p50, it.p99]);
            print_row(&format!("{storage}: {name}"), &figures.collect::<Vec<_>>());
            bars.push((storage.as_str(), *name, median(runs.iter().map(|run| run[at].drain))));
        }
        by_storage
            .push((storage, Vec::from_iter(runs.iter().map(|run| ratios(&names, run).to_vec()))));
    }
    print_head(
        "Against the best",
        &["Drain", "With `keep = \"0s\"`", "Drain against huey", "Bulk", "Single", "p50", "p99"],
    );
    by_storage.iter().for_each(|(storage, runs)| print_row(storage, runs));
    Ok(plan.chart.iter().try_for_each(|path| std::fs::write(path, chart::svg(&bars)))?)
}
