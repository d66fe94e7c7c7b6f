//! How many tasks have run, and how long a task usually takes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Timings {
    started: AtomicU64,
    finished: AtomicU64,
    total_nanos: AtomicU64,
    /// Zero while there is no estimate.
    estimate_nanos: AtomicU64,
}

/// The totals at one moment.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    finished: u64,
    nanos: u64,
}

impl Timings {
    pub fn started(&self) -> u64 {
        self.started.load(SeqCst)
    }

    pub fn finished(&self) -> u64 {
        self.finished.load(SeqCst)
    }

    pub(super) fn count_start(&self) {
        self.started.fetch_add(1, SeqCst);
    }

    pub(super) fn undo_start(&self) {
        self.started.fetch_sub(1, SeqCst);
    }

    pub(super) fn count_finish(&self, took: Duration) {
        self.total_nanos.fetch_add(took.as_nanos() as u64, SeqCst);
        self.finished.fetch_add(1, SeqCst);
    }

    /// Updates the estimate from the tasks that have finished since `seen`. The estimate rises at
    /// once and falls slowly, because one that is too low makes the consumer claim too much.
    pub fn update_estimate(&self, seen: &mut Totals) {
        let now = Totals { finished: self.finished(), nanos: self.total_nanos.load(SeqCst) };
        if let Some(mean) =
            now.nanos.wrapping_sub(seen.nanos).checked_div(now.finished - seen.finished)
        {
            let previous = self.estimate_nanos.load(SeqCst);
            self.estimate_nanos.store(mean.max((previous + mean) / 2).max(1), SeqCst);
            *seen = now;
        }
    }

    pub fn forget_estimate(&self) {
        self.estimate_nanos.store(0, SeqCst);
    }

    /// About how many tasks run one after another in `time`, if there is an estimate.
    pub fn tasks_in(&self, time: Duration) -> Option<usize> {
        let count = (time.as_nanos() as u64).checked_div(self.estimate_nanos.load(SeqCst))?;
        Some(count as usize)
    }
}
