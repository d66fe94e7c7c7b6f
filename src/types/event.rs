//! The events that listeners receive about tasks.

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
    /// The task's queue.
    pub queue: String,
    /// The number of the attempt, from 1.
    pub attempt: u32,
    /// The failure, if this event reports one.
    pub failure: Option<Failure>,
}

/// What can happen to a task: the thirteen signals of Python's huey.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[doc(alias = "signal")]
pub enum EventKind {
    /// The task was stored.
    Enqueued,
    /// The task is not due yet, because it was enqueued with a delay or its retry has a delay.
    Scheduled,
    /// The task is about to run.
    Executing,
    /// The task completed, and its result is stored.
    Complete,
    /// An attempt failed, the task was rejected, or a step that it waited for failed.
    Error,
    /// The task will run again. This follows `Error`, `Timeout` or `Locked`, unless the task itself
    /// asked for the retry.
    Retrying,
    /// The task finished as revoked.
    Revoked,
    /// The task finished as expired.
    Expired,
    /// The task finished as cancelled.
    Cancelled,
    /// The task's worker was stopped or crashed during the attempt, and the task is back in its
    /// queue.
    Interrupted,
    /// An attempt ran out of time.
    Timeout,
    /// Someone else holds the task's lock, so the attempt failed or the task waits for the lock.
    Locked,
    /// The task waits for a concurrency or rate limit.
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
