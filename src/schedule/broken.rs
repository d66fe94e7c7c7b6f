//! Remembers the entries that cannot fire, so that each is logged once a minute and not at every round.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::types::error::Error;

/// How long an entry that cannot fire is left alone, and so how often it is reported.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// When each broken entry was last reported, by the entry's key or its index key.
#[derive(Default)]
pub(super) struct BrokenEntries(HashMap<String, Instant>);

impl BrokenEntries {
    pub fn has(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|reported| reported.elapsed() < RETRY_INTERVAL)
    }

    pub fn report(&mut self, key: &str, error: &Error) {
        if !self.has(key) {
            tracing::error!("{error}; it is kept, and does not fire");
            self.0.insert(key.into(), Instant::now());
        }
    }

    pub fn forget_old(&mut self) {
        self.0.retain(|_, reported| reported.elapsed() < RETRY_INTERVAL);
    }
}
