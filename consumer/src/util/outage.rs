//! Logs an error that keeps repeating: when it starts, every 30 seconds, and when it ends.

use std::fmt::Display;
use std::time::{Duration, Instant};

const LOG_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct OutageLog {
    /// Completes the sentence "cannot ...".
    action: &'static str,
    logged_at: Option<Instant>,
}

impl OutageLog {
    pub fn new(action: &'static str) -> Self {
        Self { action, logged_at: None }
    }

    pub fn failed(&mut self, error: &dyn Display) {
        if self.logged_at.is_none_or(|time| time.elapsed() > LOG_INTERVAL) {
            tracing::error!(%error, "cannot {}; trying again", self.action);
            self.logged_at = Some(Instant::now());
        }
    }

    pub fn succeeded(&mut self) {
        if self.logged_at.take().is_some() {
            tracing::info!("can {} again", self.action);
        }
    }

    /// Records a success or a failure, and returns the value of a success.
    pub fn record<T>(&mut self, result: Result<T, impl Display>) -> Option<T> {
        let value = result.inspect_err(|error| self.failed(error)).ok()?;
        self.succeeded();
        Some(value)
    }
}
