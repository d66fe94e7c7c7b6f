//! The scheduler's threads. One fires the built-in schedule and one fires RedBeat's, so that an
//! outage of either storage does not hold up the other's ticks.

use std::time::{Duration, Instant};

use huey::Huey;
use huey::internal::Core;

use crate::error::Result;
use crate::settings::Settings;
use crate::util::latch::Latch;
use crate::util::outage::OutageLog;

/// Edits to the schedule are found by polling, which works through any pooler.
const MAX_SLEEP: Duration = Duration::from_millis(500);

pub(crate) fn run(huey: &Huey, settings: &Settings, stopping: &Latch) {
    // The entries were checked before the consumer started.
    let Ok(mut scheduler) = huey.scheduler() else { return };
    repeat("schedule", settings, stopping, || {
        let began = Instant::now();
        scheduler.tick().map(|(now, next)| next.since(now).saturating_sub(began.elapsed()))
    });
}

pub(crate) fn run_redbeat(huey: &Huey, settings: &Settings, stopping: &Latch) {
    if let Some(Ok(mut scheduler)) =
        settings.redbeat.as_ref().map(|redbeat| huey.redbeat_scheduler(redbeat))
    {
        repeat("fire RedBeat's entries", settings, stopping, || scheduler.tick());
    }
}

/// Enqueues what is due now, for a burst.
pub(crate) fn run_once(huey: &Huey, settings: &Settings) -> Result<()> {
    huey.scheduler()?.tick()?;
    if let Some(redbeat) = &settings.redbeat {
        huey.redbeat_scheduler(redbeat)?.tick()?;
    }
    Ok(())
}

/// `tick` returns the time until the next entry is due.
fn repeat(
    action: &'static str,
    settings: &Settings,
    stopping: &Latch,
    mut tick: impl FnMut() -> huey::Result<Duration>,
) {
    let mut outage = OutageLog::new(action);
    let max_sleep = settings.scheduler_interval.min(MAX_SLEEP);
    loop {
        let until_next = outage.record(tick()).unwrap_or(max_sleep);
        if !stopping.sleep(until_next.min(max_sleep)) {
            return;
        }
    }
}
