//! huey-rs and its peers in turn, and the ratios within each run.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use huey::Options;
use huey_test_support::eventually;
use huey_test_support::process::Process;

use crate::app::{micros, no_op};
use crate::peers::PEERS;
use crate::rig::{Rig, printed};
use crate::{Plan, chart, median, print_head, print_row};

pub const SINGLES: u64 = 3000;
/// The first few warm the programs up, and do not count.
pub const PINGS: u64 = 220;
const WARM_UP: usize = 20;

/// Tasks a second, and milliseconds.
#[derive(Clone, Copy)]
pub struct Row {
    pub drain: f64,
    pub unkept: f64,
    pub bulk: f64,
    pub single: f64,
    pub p50: f64,
    pub p99: f64,
}

pub fn latencies(worker: &Process) -> [f64; 2] {
    let all = || {
        Some(Vec::from_iter(printed(&worker.log(), "latency")))
            .filter(|it| it.len() as u64 == PINGS)
    };
    let mut all = eventually("every ping to run", all).split_off(WARM_UP);
    all.sort_by(f64::total_cmp);
    [50, 99].map(|share| all[all.len() * share / 100 - 1] / 1000.0)
}

fn ours(storage: &str, tasks: u64) -> Result<Row> {
    // Python huey's files are never synced.
    let rig = || Rig::with(storage, if storage == "file" { "?sync=off" } else { "" }, "");
    let (kept, unkept) = (rig()?, Options::new().keep(Duration::ZERO));
    let (bulk, drain) = (kept.fill(tasks, &Options::new())?, kept.drain("-w 4", tasks)?.rate);
    drop(kept);
    let unkept = rig()?.fill_and_drain(tasks, &unkept, "-w 4")?.rate;

    let rig = rig()?;
    let consumer = rig.start("-w 4")?;
    for n in 0..PINGS {
        rig.huey.enqueue(no_op::task(0, micros()))?;
        std::thread::sleep(Duration::from_millis(10 + n * 7 % 23));
    }
    let [p50, p99] = latencies(&consumer);
    drop(consumer);
    let started = Instant::now();
    (1..=SINGLES).try_for_each(|n| rig.huey.enqueue(no_op::task(n, n)).map(drop))?;
    Ok(Row {
        drain,
        unkept,
        bulk,
        single: SINGLES as f64 / started.elapsed().as_secs_f64(),
        p50,
        p99,
    })
}

/// Of one run, whose first row is ours. Above 1 is ahead.
fn ratios(names: &[&str], run: &[Row]) -> [f64; 7] {
    let best = |figure: fn(&Row) -> f64| run[1..].iter().map(figure).fold(f64::MIN, f64::max);
    let huey = names.iter().zip(run).find(|it| *it.0 == "huey").map_or(f64::NAN, |it| it.1.drain);
    let Row { drain, unkept, bulk, single, p50, p99 } = run[0];
    let (best_drain, best_p50, best_p99) =
        (best(|it| it.drain), -best(|it| -it.p50), -best(|it| -it.p99));
    [
        drain / best_drain,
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
