//! The consumer and the producers. The benchmark starts its own program again to run each of them.
//! `peers/release` builds the same roles against the last release.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::app::{self, no_op};

/// How many single enqueues a second the steady producer makes.
pub const STEADY_RATE: u64 = 1000;

/// `bulk URL COUNT` and `steady URL COUNT` enqueue the numbers from 1. Any other words are those of a
/// consumer.
pub fn run() -> Result<ExitCode> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let [verb @ ("bulk" | "steady"), url, count] =
        words.iter().map(String::as_str).collect::<Vec<_>>()[..]
    else {
        let status = huey_consumer::main!(app::huey);
        app::report();
        return Ok(status);
    };
    let huey = app::builder("", url).build()?;
    let numbers = 1..=count.parse()?;
    if verb == "bulk" {
        huey.enqueue_all(numbers.map(|n| no_op::task(n, n)))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut due = Instant::now();
    for n in numbers {
        huey.enqueue(no_op::task(n, if n % 47 == 0 { app::micros() } else { n }))?;
        due += Duration::from_secs(1) / STEADY_RATE as u32;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
    }
    Ok(ExitCode::SUCCESS)
}
