//! Decides which claims are full ones. A full claim searches each queue from its front, and lists all
//! the queues that have tasks, which is how a consumer finds the subqueues that it serves.
//!
//! Usually every claim is full. That is costly beside many queues that the consumer does not serve,
//! and while Postgres cannot vacuum. Most claims are then quick ones, which leave that work out.

use std::time::{Duration, Instant};

use huey::storage::ClaimReport;

/// Listing this many queues costs little.
const FEW_QUEUES: usize = 16;

/// The time until the next full claim, as a multiple of the time that the last one took.
const PAUSE_FACTOR: u32 = 40;
const MAX_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Discovery {
    next_at: Instant,
}

impl Discovery {
    pub fn new() -> Self {
        Self { next_at: Instant::now() }
    }

    pub fn allows_quick_claim(&self) -> bool {
        Instant::now() < self.next_at
    }

    /// A quick claim must be followed by another at this time, because it may have missed the task
    /// that the consumer was woken for.
    pub fn next_at(&self) -> Instant {
        self.next_at
    }

    /// Records a full claim that took this long, and listed this many queues that are not served.
    pub fn record(&mut self, report: &ClaimReport, other_queues: usize, took: Duration) {
        if report.was_search_costly || other_queues > FEW_QUEUES {
            self.next_at = Instant::now() + MAX_PAUSE.min(took * PAUSE_FACTOR);
        }
    }
}
