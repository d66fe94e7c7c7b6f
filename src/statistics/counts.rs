//! How many tasks there are in each state.

use std::collections::BTreeMap;

use huey_storage::{DUE, State};
use serde::Serialize;

use crate::client::Client;
use crate::format::json::from_json_or_default;
use crate::format::keys;
use crate::format::subqueue::Subqueue;
use crate::statistics::overdue;
use crate::types::error::Result;
use crate::types::task_state::TaskState;

/// Counts of an instance's tasks. The counts are read one after another, so they are not a snapshot
/// of one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Stats {
    /// Tasks that are due and are waiting for a consumer.
    pub pending: u64,
    /// Tasks that are not due yet.
    pub scheduled: u64,
    /// Tasks that wait for other steps of their workflow, or for a lock, a limit or their group.
    pub waiting: u64,
    /// Tasks that a consumer has claimed.
    pub running: u64,
    /// All the tasks that have ever completed.
    pub completed: u64,
    /// All the tasks that have ever failed for good.
    pub failed: u64,
    /// All the tasks that have ever been rejected as forged, unsigned or damaged.
    pub rejected: u64,
    /// All the tasks that have ever been revoked.
    pub revoked: u64,
    /// All the tasks that have ever expired.
    pub expired: u64,
    /// All the tasks that have ever been cancelled.
    pub cancelled: u64,
    /// The pending tasks that are set aside, because a consumer did not know their name or could
    /// not read their arguments.
    pub set_aside: u64,
    /// The pending tasks in each queue.
    pub queues: BTreeMap<String, u64>,
}

impl Stats {
    /// The count of one state.
    pub fn count(&self, state: TaskState) -> u64 {
        match state {
            TaskState::Pending => self.pending,
            TaskState::Scheduled => self.scheduled,
            TaskState::Waiting => self.waiting,
            TaskState::Running => self.running,
            TaskState::Completed => self.completed,
            TaskState::Failed => self.failed,
            TaskState::Rejected => self.rejected,
            TaskState::Revoked => self.revoked,
            TaskState::Expired => self.expired,
            TaskState::Cancelled => self.cancelled,
        }
    }
}

pub(crate) fn stats(client: &Client) -> Result<Stats> {
    let mut stats = without_overdue_queues(client)?;
    if stats.queues.values().sum::<u64>() < stats.pending {
        for (place, overdue) in overdue::by_queue(client)? {
            *stats.queues.entry(Subqueue::parse(&place).queue.into()).or_default() += overdue.count;
        }
    }
    Ok(stats)
}

/// Like [`stats`], but `queues` leaves out the delayed tasks that have come due, so no task is read.
pub(crate) fn without_overdue_queues(client: &Client) -> Result<Stats> {
    let mut stats = Stats::default();
    for (place, count) in client.counts(State::Scheduled)? {
        if place == DUE {
            stats.pending += count;
        } else {
            stats.scheduled += count;
        }
    }
    for (place, count) in client.counts(State::Ready)? {
        let subqueue = Subqueue::parse(&place);
        stats.pending += count;
        stats.set_aside += subqueue.set_aside_task().map_or(0, |_| count);
        *stats.queues.entry(subqueue.queue.into()).or_default() += count;
    }
    stats.running = client.counts(State::Claimed)?.iter().map(|(_, count)| count).sum();
    stats.waiting = client.counts(State::Parked)?.iter().map(|(_, count)| count).sum();

    let totals = [
        (TaskState::Completed, &mut stats.completed),
        (TaskState::Failed, &mut stats.failed),
        (TaskState::Rejected, &mut stats.rejected),
        (TaskState::Revoked, &mut stats.revoked),
        (TaskState::Expired, &mut stats.expired),
        (TaskState::Cancelled, &mut stats.cancelled),
    ];
    let counters = totals.each_ref().map(|(state, _)| keys::count(*state));
    for ((_, total), value) in totals.into_iter().zip(client.get(&counters)?) {
        *total = from_json_or_default(value.as_deref());
    }
    Ok(stats)
}
