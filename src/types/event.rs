//! What listeners are told of a task.

use serde::{Deserialize, Serialize};

use crate::types::failure::{Failure, FailureKind};
use crate::types::id::TaskId;

/// Something that has happened to a task. See [`Builder::on_event`](crate::Builder::on_event).
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The task's id.
    pub id: TaskId,
    /// The task's name.
    pub task: String,
    /// Its queue.
    pub queue: String,
    /// The number of the attempt, from 1.
    pub attempt: u32,
    /// Why it has no result, where that is what happened.
    pub failure: Option<Failure>,
}

/// What can happen to a task: the thirteen signals of Python's huey.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// It was stored.
    Enqueued,
    /// It waits for a time: it was enqueued with a delay, or a retry has one.
    Scheduled,
    /// It is about to run.
    Executing,
    /// It completed, and its result is stored.
    Complete,
    /// An attempt failed, or the task was rejected or failed with a step before it.
    Error,
    /// It will run again. This follows `Error`, `Timeout` or `Locked`, unless the task asked for it.
    Retrying,
    /// It ended as revoked.
    Revoked,
    /// It ended as expired.
    Expired,
    /// It ended as cancelled.
    Cancelled,
    /// A stop or a crash of its worker cut it short, and it is back in its queue.
    Interrupted,
    /// An attempt ran out of time.
    Timeout,
    /// Its lock was taken, so it failed or waits.
    Locked,
    /// It waits for a limit.
    RateLimited,
}

impl EventKind {
    /// The event for an attempt or a task that has ended with this failure.
    pub(crate) fn after(failure: &Failure) -> Self {
        match (failure.kind(), failure.origin().kind()) {
            (FailureKind::Timeout, _) => Self::Timeout,
            (FailureKind::Locked, _) => Self::Locked,
            (FailureKind::Revoked, _) => Self::Revoked,
            (FailureKind::Expired, _) => Self::Expired,
            (_, FailureKind::Cancelled | FailureKind::Revoked | FailureKind::Expired) => {
                Self::Cancelled
            }
            _ => Self::Error,
        }
    }
}
