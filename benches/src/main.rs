//! `cargo run --release -p huey-bench [STORAGE..]` prints the tables of docs/performance.md.
//! It starts its own servers, and is its own consumer process.

mod app;
mod rig;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use huey::Options;

use crate::rig::Rig;

const STORAGES: [&str; 4] = ["redis", "postgres", "sqlite", "file"];

#[derive(Parser)]
struct Plan {
    #[arg(value_parser = STORAGES, default_values = STORAGES)]
    storages: Vec<String>,
    /// How many no-op tasks to drain
    #[arg(long, default_value = "100000")]
    tasks: u64,
    /// How many runs to take the median of
    #[arg(long, default_value = "3")]
    runs: usize,
}

fn main() -> Result<ExitCode> {
    if std::env::var_os("BENCH_NAME").is_some() {
        return Ok(huey_consumer::main!(app::huey));
    }
    let plan = Plan::parse();
    ensure!(!cfg!(debug_assertions), "measure a release build: cargo run --release -p huey-bench");
    ensure!(plan.runs > 0, "there must be at least one run");

    println!(
        "| Storage | Bulk enqueue/s | Drain/s | With `keep = \"0s\"` | With `-k process` | Process ÷ thread |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    for storage in &plan.storages {
        let [bulk, kept, unkept, process, ratio] = medians(plan.runs, || {
            let (bulk, kept) = drain(storage, plan.tasks, "-w 4", Options::new())?;
            let (_, unkept) =
                drain(storage, plan.tasks, "-w 4", Options::new().keep(Duration::ZERO))?;
            let (_, process) = drain(storage, plan.tasks, "-w 4 -k process", Options::new())?;
            Ok([bulk, kept, unkept, process, process / kept])
        })?;
        println!("| {storage} | {bulk:.0} | {kept:.0} | {unkept:.0} | {process:.0} | {ratio:.2} |");
    }

    println!("\n| Storage | 10,000 async tasks of 1 s, seconds | Peak MB |\n|---|--:|--:|");
    for storage in &plan.storages {
        let [seconds, megabytes] = medians(plan.runs, || {
            let rig = Rig::new(storage)?;
            rig.huey.enqueue_all((0..10_000).map(|_| app::nap::task()))?;
            rig.drain("-k async -w 10000", 10_000).map(|burst| [burst.seconds, burst.megabytes])
        })?;
        println!("| {storage} | {seconds:.2} | {megabytes:.0} |");
    }
    Ok(ExitCode::SUCCESS)
}

/// Tasks a second: enqueued in bulk, and drained.
fn drain(storage: &str, tasks: u64, flags: &str, options: Options) -> Result<(f64, f64)> {
    let rig = Rig::new(storage)?;
    let started = Instant::now();
    rig.huey.enqueue_all((0..tasks).map(|n| app::no_op::task(n, n).options(options.clone())))?;
    let enqueued = started.elapsed().as_secs_f64();
    Ok((tasks as f64 / enqueued, tasks as f64 / rig.drain(flags, tasks)?.seconds))
}

fn medians<const N: usize>(runs: usize, run: impl Fn() -> Result<[f64; N]>) -> Result<[f64; N]> {
    let mut runs = (0..runs).map(|_| run()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|column| {
        runs.sort_by(|a, b| a[column].total_cmp(&b[column]));
        runs[runs.len() / 2][column]
    }))
}
