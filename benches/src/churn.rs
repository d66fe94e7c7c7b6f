//! Postgres under steady churn, and while a long transaction holds back its vacuum.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use postgres::{Client, NoTls};

use crate::Table;
use crate::app::no_op;
use crate::harness::Harness;

pub const TABLE: Table = Table {
    name: "churn",
    storages: &["postgres"],
    columns: &[
        "first /s",
        "churned /s",
        "MB",
        "held /s",
        "MB",
        "afterwards /s",
        "MB",
        "held ÷ churned",
    ],
    run,
};

fn run(storage: &str, tasks: u64) -> Result<Vec<f64>> {
    let harness = Harness::new(storage)?;
    let _consumer = harness.start("-w 2")?;
    let [mut observer, mut idler] =
        [Client::connect(&harness.url, NoTls)?, Client::connect(&harness.url, NoTls)?];
    let size = "SELECT sum(pg_total_relation_size(relid))::float8 / 1e6 FROM pg_stat_user_tables";
    // Enqueues and drains in twentieths, so that the backlog stays small. Gives the last rate.
    let mut phase = |rounds: u64| {
        let mut rate = 0.0;
        for _ in 0..rounds {
            let started = Instant::now();
            for _ in 0..20 {
                let calls =
                    (1..=tasks / 20).map(|n| no_op::task(n, n).keep(Duration::from_secs(10)));
                harness
                    .huey
                    .enqueue_all(calls)?
                    .last()
                    .map(|it| it.wait(Duration::from_secs(600)))
                    .transpose()?;
            }
            rate = tasks as f64 / started.elapsed().as_secs_f64();
        }
        anyhow::Ok([rate, observer.query_one(size, &[])?.get(0)])
    };
    let (first, churned) = (phase(1)?[0], phase(49)?);
    idler.batch_execute("BEGIN; SELECT txid_current()")?;
    let held = phase(10)?;
    idler.batch_execute("COMMIT")?;
    let afterwards = phase(20)?;
    ensure!(harness.huey.stats()?.failed == 0, "tasks failed");
    Ok([&[first][..], &churned, &held, &afterwards, &[held[0] / churned[0]]].concat())
}
