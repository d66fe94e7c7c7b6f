//! What tasks cost while they wait behind a closed limit or a held group: half of them each.

use std::time::Duration;

use anyhow::Result;

use crate::Table;
use crate::app::no_op;
use crate::harness::Harness;
use crate::usage::thread_seconds;

const IDLE: Duration = Duration::from_secs(6);

pub const TABLE: Table = Table {
    name: "waiting",
    storages: &crate::STORAGES,
    columns: &["Drain/s alone", "Beside those that wait", "Ratio", "Parked/s", "Idle, % of a core"],
    run,
};

fn run(storage: &str, tasks: u64) -> Result<Vec<f64>> {
    let drain = |harness: &Harness| {
        harness.fill_and_drain(tasks, &huey::Options::new(), "-w 4").map(|it| it.rate)
    };
    let alone = drain(&Harness::new(storage)?)?;

    let harness = Harness::new(storage)?;
    harness.huey.hold_group("held", None)?;
    harness.huey.limit("closed").set_concurrency(0)?;
    let waiting = |n| match n % 2 {
        0 => no_op::task(n, n).group("held"),
        _ => no_op::task(n, n).limit("closed").concurrency(1),
    };
    harness.huey.enqueue_all((0..tasks).map(waiting))?;
    let started = std::time::Instant::now();
    let parked =
        harness.drain("-w 4", 0).map(|_| tasks as f64 / started.elapsed().as_secs_f64())?;
    anyhow::ensure!(harness.huey.stats()?.waiting == tasks, "not all of them wait");

    let idle = harness.start("-w 4")?;
    std::thread::sleep(IDLE / 6);
    let before = thread_seconds(idle.pid());
    std::thread::sleep(IDLE);
    let share = 100.0 * (thread_seconds(idle.pid()) - before) / IDLE.as_secs_f64();
    drop(idle);
    let beside = drain(&harness)?;
    Ok(vec![alone, beside, beside / alone, parked, share])
}
