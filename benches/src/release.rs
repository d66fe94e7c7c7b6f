//! The processor time that a task costs the server and the consumer beside the last release, and the
//! time to upgrade what that release has stored.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use huey_test_support::process::Process;

use crate::harness::{FreshStorage, printed};
use crate::roles::STEADY_RATE;
use crate::usage::family_seconds;

const STEADY_TASKS: u64 = 10 * STEADY_RATE;

pub const COLUMNS: [&str; 11] = [
    "Drain: server µs",
    "÷ release",
    "Consumer µs",
    "÷ release",
    "Steady: server µs",
    "÷ release",
    "Consumer µs",
    "÷ release",
    "Latency p50, ms",
    "÷ release",
    "Drain/s ÷ release",
];

/// Microseconds of processor time for each task, tasks a second, and the median latency in ms.
struct Cost {
    server: f64,
    consumer: f64,
    rate: f64,
    latency: f64,
}

pub fn run(storage: &str, tasks: u64, release: &Path) -> Result<Vec<f64>> {
    let ours = std::env::current_exe()?;
    let (new, old) = (drain(&ours, storage, tasks)?, drain(release, storage, tasks)?);
    let (steady_new, steady_old) = (steady(&ours, storage)?, steady(release, storage)?);
    let compare = |new: &Cost, old: &Cost| {
        [new.server, new.server / old.server, new.consumer, new.consumer / old.consumer]
    };
    let rest = [steady_new.latency, steady_new.latency / steady_old.latency, new.rate / old.rate];
    Ok([&compare(&new, &old)[..], &compare(&steady_new, &steady_old), &rest].concat())
}

/// The seconds that `migrate` takes on what the release has stored. On Postgres it moves unfinished
/// tasks, and on Redis it moves records, so each gets those.
pub fn upgrade(storage: &str, tasks: u64, release: &Path) -> Result<Vec<f64>> {
    let fresh = FreshStorage::new(storage)?;
    let run = |program: &Path, words: &str| {
        spawn(program, &fresh, &words.replace("URL", &fresh.url)).succeeds()
    };
    run(release, &format!("bulk URL {tasks}"));
    if storage == "redis" {
        run(release, "--engine URL --burst -q -w 4");
    }
    let started = std::time::Instant::now();
    let output = run(&std::env::current_exe()?, "migrate --engine URL");
    let seconds = started.elapsed().as_secs_f64();
    let stats = crate::app::builder("", &fresh.url).build()?.stats()?;
    ensure!(output.contains("is at format 2"), "it was not upgraded:\n{output}");
    ensure!(stats.pending + stats.completed == tasks, "tasks are missing");
    Ok(vec![tasks as f64, seconds])
}

fn drain(program: &Path, storage: &str, tasks: u64) -> Result<Cost> {
    let fresh = FreshStorage::new(storage)?;
    spawn(program, &fresh, &format!("bulk {} {tasks}", fresh.url)).succeeds();
    cost(&fresh, tasks, || {
        spawn(program, &fresh, &format!("--engine {} --burst -q -w 4", fresh.url)).succeeds()
    })
}

/// The server's time includes the enqueues.
fn steady(program: &Path, storage: &str) -> Result<Cost> {
    let fresh = FreshStorage::new(storage)?;
    spawn(program, &fresh, &format!("bulk {} 0", fresh.url)).succeeds();
    let flags = format!("--engine {} -q -w 4 --max-jobs {STEADY_TASKS}", fresh.url);
    let mut consumer = spawn(program, &fresh, &flags);
    // A quiet consumer does not say when it is ready.
    std::thread::sleep(std::time::Duration::from_secs(1));
    cost(&fresh, STEADY_TASKS, || {
        spawn(program, &fresh, &format!("steady {} {STEADY_TASKS}", fresh.url)).succeeds();
        consumer.succeeds()
    })
}

fn spawn(program: &Path, fresh: &FreshStorage, words: &str) -> Process {
    Process::spawn(
        Command::new(program).args(words.split_whitespace()).env("BENCH_VARIANT", ""),
        fresh.log(),
    )
}

/// `consume` returns what the consumer has printed.
fn cost(fresh: &FreshStorage, tasks: u64, consume: impl FnOnce() -> String) -> Result<Cost> {
    let server_seconds =
        || fresh.server.as_ref().map_or(f64::NAN, |server| family_seconds(server.pid()));
    let before = server_seconds();
    let output = consume();
    let server = server_seconds() - before;
    let figure = |name| printed(&output, name).sum::<f64>();
    ensure!(figure("sum") as u64 == tasks * (tasks + 1) / 2, "not every task ran once:\n{output}");
    let each = |seconds: f64| seconds * 1e6 / tasks as f64;
    let latencies = Vec::from_iter(printed(&output, "latency"));
    Ok(Cost {
        latency: if latencies.is_empty() {
            f64::NAN
        } else {
            crate::median(latencies.into_iter()) / 1e3
        },
        server: each(server),
        consumer: each(figure("cpu")),
        rate: tasks as f64 * 1e6 / (figure("ended") - figure("first")),
    })
}
