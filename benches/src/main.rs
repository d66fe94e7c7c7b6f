//! `cargo run --release -p huey-bench [STORAGE..]` prints the tables of docs/performance.md.
//! It starts its own servers, and is its own consumer process.

mod app;
mod churn;
mod reactions;
mod rig;
mod schedule;
mod throughput;
mod waiting;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

const STORAGES: [&str; 4] = ["redis", "postgres", "sqlite", "file"];
const TABLES: [Table; 7] = [
    throughput::DRAIN,
    throughput::ASYNC,
    throughput::CHORD,
    reactions::TABLE,
    schedule::TABLE,
    waiting::TABLE,
    churn::TABLE,
];

/// Some figures that one run takes together, so that their ratios mean something.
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
    #[arg(long, value_delimiter = ',', value_parser = TABLES.map(|table| table.name))]
    only: Vec<String>,
    /// How many tasks or entries the large cases have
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

    for table in TABLES
        .iter()
        .filter(|it| plan.only.is_empty() || plan.only.iter().any(|name| name == it.name))
    {
        println!(
            "\n| {} | {} |\n|---|{}",
            table.name,
            table.columns.join(" | "),
            "--:|".repeat(table.columns.len())
        );
        for storage in plan.storages.iter().filter(|it| table.storages.contains(&it.as_str())) {
            let runs = (0..plan.runs)
                .map(|_| (table.run)(storage, plan.tasks))
                .collect::<Result<Vec<_>>>()?;
            let cell = |column: usize| match median(runs.iter().map(|run| run[column])) {
                large @ 1000.0.. => format!("{:.1}k", large / 1000.0),
                medium @ 10.0.. => format!("{medium:.0}"),
                small => format!("{small:.2}"),
            };
            println!(
                "| {storage} | {} |",
                (0..table.columns.len()).map(cell).collect::<Vec<_>>().join(" | ")
            );
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
