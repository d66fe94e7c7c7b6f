//! The scheduler's threads: one for the built-in schedule, and one for RedBeat's, so that an
//! outage of either storage does not hold up the other's ticks.

use std::time::{Duration, Instant};

use huey::RedBeat;
use huey::internal::{Scheduler, Source};

use crate::Result;
use crate::shared::{Outage, Shared};

/// Edits are found by looking, which no pooler or lost message can defeat.
const LONGEST_SLEEP: Duration = Duration::from_millis(500);

pub(crate) fn run(shared: &Shared) {
    let Ok(mut scheduler) = Scheduler::new(&shared.huey) else { return };
    repeat(shared, "schedule", || {
        let began = Instant::now();
        scheduler.tick().map(|(now, next)| next.since(now).saturating_sub(began.elapsed()))
    });
}

pub(crate) fn run_redbeat(shared: &Shared) {
    let source = shared.settings.redbeat.as_ref().map(|it| Source::new(&shared.huey, it));
    if let Some(Ok(mut source)) = source {
        repeat(shared, "fire RedBeat's entries", || source.tick());
    }
}

/// Enqueues what is due now, for a burst.
pub(crate) fn run_once(shared: &Shared) -> Result<()> {
    Scheduler::new(&shared.huey)?.tick()?;
    let tick = |redbeat: &RedBeat| Source::new(&shared.huey, redbeat)?.tick().map(drop);
    Ok(shared.settings.redbeat.iter().try_for_each(tick)?)
}

fn repeat(shared: &Shared, what: &'static str, mut tick: impl FnMut() -> huey::Result<Duration>) {
    let (mut outage, longest) =
        (Outage::of(what), shared.settings.scheduler_interval.min(LONGEST_SLEEP));
    while shared
        .stopping
        .sleep(outage.note(tick()).map_or(longest, |until_next| until_next.min(longest)))
    {}
}
