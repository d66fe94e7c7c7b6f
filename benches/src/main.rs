//! `scripts/bench` runs this, which prints the tables of docs/performance.md.
//! It starts its own servers, and is its own consumer process.

mod app;
mod chart;
mod churn;
mod durable;
mod enqueue;
mod figures;
mod flat;
mod harness;
mod idle;
mod peers;
mod reactions;
mod related;
mod release;
mod roles;
mod scale;
mod schedule;
mod service;
mod tenfold;
mod throughput;
mod usage;
mod versus;
mod waiting;
mod workflows;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

const STORAGES: [&str; 4] = ["redis", "postgres", "sqlite", "file"];
const TABLES: [Table; 24] = [
    enqueue::TABLE,
    throughput::SETTINGS,
    flat::FLOW,
    related::TABLE,
    related::TENANTS,
    flat::COUNTING,
    scale::BACKLOG,
    idle::TABLE,
    throughput::SHAPES,
    throughput::CONSUMERS,
    scale::COST,
    scale::OPERATING,
    throughput::ASYNC,
    throughput::CHORD,
    workflows::TABLE,
    workflows::WHOLE,
    durable::TABLE,
    durable::SLEEPERS,
    service::TAGS,
    service::HTTP,
    reactions::TABLE,
    schedule::TABLE,
    waiting::TABLE,
    churn::TABLE,
];

/// A set of figures that are measured in the same run, so that their ratios are meaningful.
struct Table {
    name: &'static str,
    storages: &'static [&'static str],
    columns: &'static [&'static str],
    /// Takes a storage and a number of tasks.
    run: fn(&str, u64) -> Result<Vec<f64>>,
}

#[derive(Parser)]
struct Plan {
    #[arg(value_parser = STORAGES, default_values = STORAGES)]
    storages: Vec<String>,
    /// Print only these tables
    #[arg(long, value_delimiter = ',', value_parser = [&["peers", "steps", "release", "upgrade", "tenfold"][..], &TABLES.map(|table| table.name)].concat())]
    only: Vec<String>,
    /// How many tasks or entries the usual case has
    #[arg(long, default_value = "100000")]
    tasks: u64,
    /// How many runs to take the median of
    #[arg(long, default_value = "3")]
    runs: usize,
    /// Where the peers are installed; without this they are left out
    #[arg(long, value_name = "DIRECTORY")]
    peers: Option<PathBuf>,
    /// Draw the peers' drain rates in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

fn main() -> Result<ExitCode> {
    if std::env::var_os("BENCH_VARIANT").is_some() {
        return roles::run();
    }
    let plan = Plan::parse();
    ensure!(!cfg!(debug_assertions), "measure a release build, with scripts/bench");
    ensure!(plan.runs > 0, "there must be at least one run");

    let is_wanted = |name: &str| plan.only.is_empty() || plan.only.iter().any(|it| it == name);
    if let Some(installed) = plan.peers.as_ref().filter(|_| is_wanted("peers")) {
        versus::run(&plan, installed)?;
    }
    if let Some(installed) = plan.peers.as_ref().filter(|_| is_wanted("steps")) {
        print_head("steps", &durable::PEER_COLUMNS);
        let runs = (0..plan.runs).map(|_| durable::against_peers(plan.tasks, installed));
        print_row("postgres", &runs.collect::<Result<Vec<_>>>()?);
    }
    if let Some(release) = plan.peers.as_ref().map(|it| it.join("release/release-peer")) {
        if is_wanted("release") {
            print_head("release", &release::COLUMNS);
            for storage in &plan.storages {
                let runs = (0..plan.runs).map(|_| release::run(storage, plan.tasks, &release));
                print_row(storage, &runs.collect::<Result<Vec<_>>>()?);
            }
        }
        if is_wanted("upgrade") {
            print_head("upgrade", &["Tasks", "Seconds"]);
            for storage in plan.storages.iter().filter(|it| *it == "redis" || *it == "postgres") {
                print_row(storage, &[release::upgrade(storage, 10 * plan.tasks, &release)?]);
            }
        }
    }
    if is_wanted("tenfold") {
        let is_chosen = |storage: &&str| plan.storages.iter().any(|it| it == storage);
        let storages = Vec::from_iter(tenfold::STORAGES.into_iter().filter(is_chosen));
        print_head("tenfold", &[&storages[..], &["Peak MB", "At ten times"]].concat());
        for feature in &tenfold::FEATURES {
            let runs = (0..plan.runs).map(|_| feature.measure(&storages));
            print_row(
                &format!("{}: {}", feature.name, feature.usual_size),
                &runs.collect::<Result<Vec<_>>>()?,
            );
        }
    }
    TABLES.iter().filter(|table| is_wanted(table.name)).try_for_each(|table| table.print(&plan))?;
    Ok(ExitCode::SUCCESS)
}

impl Table {
    fn print(&self, plan: &Plan) -> Result<()> {
        print_head(self.name, self.columns);
        let storages: Vec<_> =
            plan.storages.iter().filter(|it| self.storages.contains(&it.as_str())).collect();
        std::thread::scope(|scope| {
            let start = |storage: &String| {
                let (run, storage) = (self.run, storage.clone());
                let thread = scope.spawn(move || run(&storage, plan.tasks));
                // The runs of the idle table mostly sleep, so only they may overlap.
                while self.name != idle::TABLE.name && !thread.is_finished() {
                    std::thread::sleep(std::time::Duration::from_millis(100));
                }
                thread
            };
            let started: Vec<Vec<_>> =
                storages.iter().map(|it| (0..plan.runs).map(|_| start(it)).collect()).collect();
            for (storage, runs) in storages.iter().zip(started) {
                let runs = runs
                    .into_iter()
                    .map(|run| run.join().unwrap_or_else(|it| std::panic::resume_unwind(it)));
                print_row(storage, &runs.collect::<Result<Vec<_>>>()?);
            }
            Ok(())
        })
    }
}

fn print_head(name: &str, columns: &[&str]) {
    println!("\n| {name} | {} |\n|---|{}", columns.join(" | "), "--:|".repeat(columns.len()));
}

/// Prints the median of each column.
fn print_row(name: &str, runs: &[Vec<f64>]) {
    let cell = |column: usize| match median(runs.iter().map(|run| run[column])) {
        large @ 2000.0.. => format!("{:.1}k", large / 1000.0),
        medium @ 10.0.. => format!("{medium:.0}"),
        none if none.is_nan() => String::new(),
        small => format!("{small:.2}"),
    };
    println!("| {name} | {} |", Vec::from_iter((0..runs[0].len()).map(cell)).join(" | "));
}

fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
