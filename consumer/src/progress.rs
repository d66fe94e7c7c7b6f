//! Notices when a consumer has work and cannot get on with it. Such a consumer still renews its
//! lease, so it would otherwise look healthy.

use std::fmt::Display;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use huey::internal::locked;

use crate::human::span;

/// The activities without which no task gets done.
#[derive(Default)]
pub(crate) struct Progress {
    pub committing: Activity,
    pub claiming: Activity,
    pub starting_workers: Activity,
}

/// Since when something has been tried without success, and the latest error.
#[derive(Default)]
pub(crate) struct Activity(Mutex<Option<(Instant, Option<String>)>>);

impl Activity {
    /// Starts the clock, unless it is running.
    pub fn begin(&self) {
        locked(&self.0).get_or_insert_with(|| (Instant::now(), None));
    }

    pub fn fail(&self, error: &dyn Display) {
        locked(&self.0).get_or_insert_with(|| (Instant::now(), None)).1 = Some(error.to_string());
    }

    pub fn succeed(&self) {
        *locked(&self.0) = None;
    }
}

impl Progress {
    /// Describes an activity that has gone on for longer than `patience` without success.
    pub fn stall(&self, patience: Duration) -> Option<String> {
        let describe = |(activity, what): (&Activity, &str)| {
            let (since, error) =
                locked(&activity.0).clone().filter(|it| it.0.elapsed() > patience)?;
            let cause = error.map(|error| format!(": {error}")).unwrap_or_default();
            Some(format!(
                "it has been unable to {what} for {}{cause}",
                span(since.elapsed().as_secs_f64())
            ))
        };
        [
            (&self.committing, "commit outcomes"),
            (&self.claiming, "claim tasks"),
            (&self.starting_workers, "start a worker"),
        ]
        .into_iter()
        .find_map(describe)
    }
}
