//! The states of a task, as users see them.

use std::fmt;

use huey_storage::{State, Stored, Time};
use serde::{Deserialize, Serialize};

use crate::types::failure::{Failure, FailureKind};

/// The state of a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TaskState {
    /// The task is due, and is waiting for a consumer.
    Pending,
    /// The task is not due yet.
    Scheduled,
    /// The task is waiting for other steps of its workflow, or for a lock, a limit or its resource
    /// group.
    Waiting,
    /// A consumer has claimed the task, and is running it or is about to.
    Running,
    /// The task succeeded and has a result.
    Completed,
    /// The task failed and has no retries left, or a step that it waited for failed.
    Failed,
    /// The task's message was forged, unsigned or damaged, so the task never ran.
    Rejected,
    /// The task was revoked.
    Revoked,
    /// The task expired before a consumer claimed it.
    Expired,
    /// The task was cancelled, or a step that it waited for was revoked, was cancelled or expired.
    Cancelled,
}

impl TaskState {
    /// Every state, with the unfinished states before the final ones.
    pub const ALL: &[Self] = &[
        Self::Pending,
        Self::Scheduled,
        Self::Waiting,
        Self::Running,
        Self::Completed,
        Self::Failed,
        Self::Rejected,
        Self::Revoked,
        Self::Expired,
        Self::Cancelled,
    ];

    /// The state's name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Scheduled => "scheduled",
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Rejected => "rejected",
            Self::Revoked => "revoked",
            Self::Expired => "expired",
            Self::Cancelled => "cancelled",
        }
    }

    /// Whether this is a final state.
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Pending | Self::Scheduled | Self::Waiting | Self::Running)
    }

    /// The state of a task that has finished with this failure, or without one.
    pub(crate) fn after(failure: Option<&Failure>) -> Self {
        let Some(failure) = failure else { return Self::Completed };
        match (failure.kind(), failure.origin().kind()) {
            (FailureKind::Rejected, _) => Self::Rejected,
            (FailureKind::Revoked, _) => Self::Revoked,
            (FailureKind::Expired, _) => Self::Expired,
            (_, FailureKind::Cancelled | FailureKind::Revoked | FailureKind::Expired) => {
                Self::Cancelled
            }
            _ => Self::Failed,
        }
    }

    /// The state of an unfinished task at the time `now`.
    pub(crate) fn of(stored: &Stored, now: Time) -> Self {
        match stored.state {
            State::Scheduled if stored.due > now => Self::Scheduled,
            State::Ready | State::Scheduled => Self::Pending,
            State::Parked => Self::Waiting,
            State::Claimed => Self::Running,
        }
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
