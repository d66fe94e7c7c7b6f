//! How many tasks to claim: one for each idle worker, and about as many more as will start in the
//! next 50 ms. One that has waited here for 250 ms goes back, so a busy consumer never hoards.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use huey::storage::Claim;

use crate::shared::Shared;

const HORIZON: Duration = Duration::from_millis(50);
pub(crate) const LONGEST_WAIT: Duration = Duration::from_millis(250);
const MOST_AHEAD: usize = 2 * Claim::MAX;
/// Bounds on what is held beside running tasks, uncommitted endings included.
const MOST_HELD: usize = 4 * Claim::MAX;
const MOST_HELD_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Pace {
    /// The workers' totals of tasks and nanoseconds when last read.
    seen: (u64, u64),
    /// How many jobs have been sent to the workers.
    sent: usize,
    /// For each claim that may still have jobs in the channel: its time, and `sent` after it.
    claims: VecDeque<(Instant, usize)>,
    /// How many more to claim because the last claim's tasks did not need a worker.
    extra: usize,
}

impl Pace {
    /// Workers that have nothing to do and nothing waiting for them.
    pub fn idle(shared: &Shared) -> usize {
        let load = &shared.load;
        let busy = load.waiting.load(SeqCst) + load.running.load(SeqCst);
        (load.slots.load(SeqCst) + load.overrun.load(SeqCst)).saturating_sub(busy)
    }

    /// How many tasks to claim now: none if it is better to wait for a larger batch.
    pub fn wanted(&mut self, shared: &Shared) -> usize {
        let load = &shared.load;
        let (slots, typical) = (load.slots.load(SeqCst), self.measure(shared));
        let ahead = (HORIZON.as_nanos() as u64 * slots as u64).checked_div(typical).unwrap_or(0);
        let ahead = MOST_AHEAD.min(ahead as usize);
        load.low_water.store(ahead / 2, SeqCst);

        let waiting = load.waiting.load(SeqCst);
        let (running, held) = (load.running.load(SeqCst), load.held.load(SeqCst));
        let mut wanted =
            (slots + load.overrun.load(SeqCst) + ahead).saturating_sub(waiting + running);
        wanted += if wanted > 0 { self.extra } else { 0 };
        if load.held_bytes.load(SeqCst) > MOST_HELD_BYTES {
            let uncommitted = held.saturating_sub(waiting + running);
            wanted = if uncommitted > slots { 0 } else { Self::idle(shared) };
        }
        wanted = wanted.min((running + MOST_HELD).saturating_sub(held));
        if let Some(most) = shared.settings.max_jobs {
            let left = most.saturating_sub(waiting as u64 + load.started.load(SeqCst));
            wanted = wanted.min(left as usize);
        }
        if waiting > ahead / 2 && Self::idle(shared) == 0 { 0 } else { wanted.min(Claim::MAX) }
    }

    /// Updates the estimate of a task's time. It rises at once and falls slowly.
    fn measure(&mut self, shared: &Shared) -> u64 {
        let load = &shared.load;
        let (ran, nanos) = (load.ran.load(SeqCst), load.ran_nanos.load(SeqCst));
        let mut typical = load.typical_nanos.load(SeqCst);
        if let Some(mean) = nanos.wrapping_sub(self.seen.1).checked_div(ran - self.seen.0) {
            typical = mean.max((typical + mean) / 2).max(1);
            load.typical_nanos.store(typical, SeqCst);
            self.seen = (ran, nanos);
        }
        typical
    }

    /// Claims only for idle workers until more tasks have been timed.
    pub fn forget(&mut self, shared: &Shared) {
        self.measure(shared);
        shared.load.typical_nanos.store(0, SeqCst);
    }

    /// A run of tasks that end or are parked at once is got through in ever larger claims.
    pub fn admitted(&mut self, jobs: usize, turned_away: usize) {
        self.extra = if turned_away > jobs { 2 * (turned_away - jobs) } else { 0 };
    }

    pub fn sent(&mut self, jobs: usize) {
        self.sent += jobs;
        self.claims.push_back((Instant::now(), self.sent));
    }

    /// When the oldest job in the channel will have waited too long.
    pub fn stale_at(&mut self, shared: &Shared) -> Option<Instant> {
        let taken = self.sent - shared.jobs.len();
        while self.claims.pop_front_if(|(_, sent)| *sent <= taken).is_some() {}
        self.claims.front().map(|(claimed, _)| *claimed + LONGEST_WAIT)
    }
}
