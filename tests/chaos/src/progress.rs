//! Checks that no consumer stalls. The others would hide that by doing its work, so each has a queue of its own too, in
//! which it is given one task after another.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use huey::{Error, Huey, task};

use crate::retrying::persistently;

/// How long a consumer may take for a task in its own queue, once the faults are over.
const BOUND: Duration = Duration::from_secs(30);
/// The consumers finish this many tasks well within the time that the test waits for anything.
const SMALL_BACKLOG: u64 = 500;
const PAUSE: Duration = Duration::from_millis(250);

#[task(name = "probe")]
fn probe() {}

pub fn own_queue(consumer: usize) -> String {
    format!("own-{consumer}")
}

/// Returns once the consumer has finished a task that was enqueued after `is_over` has become true. `calm_since` is
/// set when the last fault has ended.
pub fn watch(
    huey: &Huey,
    consumer: usize,
    calm_since: &OnceLock<Instant>,
    is_over: impl Fn() -> bool,
) -> Result<()> {
    loop {
        let is_last = is_over();
        let (handle, enqueued) =
            (huey.enqueue(probe::task().queue(own_queue(consumer)))?, Instant::now());
        while let Err(Error::Timeout { .. } | Error::Storage(_)) = handle.wait(PAUSE) {
            if calm_since.get().is_some_and(|since| enqueued.max(*since).elapsed() > BOUND) {
                bail!(
                    "14: consumer {consumer} has not finished {:?} in {BOUND:?}",
                    handle.record()
                );
            }
        }
        if is_last {
            return Ok(());
        }
        std::thread::sleep(PAUSE);
    }
}

/// Waits for a large backlog for as long as it keeps shrinking.
pub fn await_backlog(huey: &Huey) -> Result<()> {
    let mut least = u64::MAX;
    while least > SMALL_BACKLOG {
        std::thread::sleep(PAUSE);
        least = persistently(|| {
            let stats = huey.stats()?;
            let left = stats.pending + stats.waiting;
            ensure!(left < least, "14: the backlog has not got below {least}: {stats:?}");
            Ok(left)
        })?;
    }
    Ok(())
}
