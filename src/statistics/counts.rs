//! How many tasks there are in each state.

use std::collections::BTreeMap;

use huey_storage::{DUE, State};
use serde::Serialize;

use crate::life::Lane;
use crate::{Huey, Result, TaskState, keys};

/// Counts of an instance's tasks. They are read one after another, not at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Due, and waiting for a consumer.
    pub pending: u64,
    /// Waiting for their time.
    pub scheduled: u64,
    /// Waiting for other steps of their workflow, or for a lock, a limit or their group.
    pub waiting: u64,
    /// Claimed by a consumer.
    pub running: u64,
    /// All that have ever completed.
    pub completed: u64,
    /// All that have ever failed for good.
    pub failed: u64,
    /// All that have ever been rejected as forged, unsigned or damaged.
    pub rejected: u64,
    /// All that have ever been revoked.
    pub revoked: u64,
    /// All that have ever expired.
    pub expired: u64,
    /// All that have ever been cancelled.
    pub cancelled: u64,
    /// Those of the pending tasks whose name or arguments a consumer could not read.
    pub set_aside: u64,
    /// The pending tasks in each queue, apart from any that have only just come due.
    pub queues: BTreeMap<String, u64>,
}

impl Stats {
    /// The count of one state.
    pub fn count(&self, state: TaskState) -> u64 {
        let Self {
            pending,
            scheduled,
            waiting,
            running,
            completed,
            failed,
            rejected,
            revoked,
            expired,
            cancelled,
            ..
        } = *self;
        [
            pending, scheduled, waiting, running, completed, failed, rejected, revoked, expired,
            cancelled,
        ][state as usize]
    }
}

impl Huey {
    /// Counts the tasks in each state.
    pub fn stats(&self) -> Result<Stats> {
        let counts = |state| self.link().read(|storage| storage.counts(state));
        let mut stats = Stats::default();
        for (place, count) in counts(State::Scheduled)? {
            *if place == DUE { &mut stats.pending } else { &mut stats.scheduled } += count;
        }
        for (place, count) in counts(State::Ready)? {
            let lane = Lane::parse(&place);
            stats.pending += count;
            stats.set_aside += lane.task.filter(|task| !task.is_empty()).map_or(0, |_| count);
            *stats.queues.entry(lane.queue.into()).or_default() += count;
        }
        stats.running = counts(State::Claimed)?.iter().map(|(_, count)| count).sum();

        stats.waiting = counts(State::Parked)?.iter().map(|(_, count)| count).sum();
        let ends = TaskState::ALL.iter().filter(|state| state.is_finished());
        let values = self
            .link()
            .get(&ends.map(|it| [keys::COUNTS, it.name()].concat()).collect::<Vec<_>>())?;
        let Stats { completed, failed, rejected, revoked, expired, cancelled, .. } = &mut stats;
        let fields = [completed, failed, rejected, revoked, expired, cancelled];
        for (field, value) in fields.into_iter().zip(values) {
            *field = value.and_then(|it| str::from_utf8(&it).ok()?.parse().ok()).unwrap_or(0);
        }
        Ok(stats)
    }
}
