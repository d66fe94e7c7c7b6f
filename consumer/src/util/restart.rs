//! How long to wait before restarting a thread or a process that has died.

use std::time::Duration;

use huey::internal::util::Backoff;

const MIN_DELAY: Duration = Duration::from_millis(50);

pub(crate) struct RestartDelay {
    backoff: Backoff,
    max: Duration,
}

impl RestartDelay {
    pub fn new(max: Duration) -> Self {
        Self { backoff: Backoff::new(2.0, max), max }
    }

    /// The first death is followed by no delay, and nor is one after a long life. Each further death
    /// doubles the delay.
    pub fn after_death(&mut self, lived: Duration) -> Duration {
        if lived > self.max {
            self.backoff.reset();
        }
        let delay = self.backoff.current();
        self.backoff.grow(MIN_DELAY.min(self.max));
        delay
    }
}
