//! The states of a task, as users see them.

use std::fmt;

use huey_storage::{State, Stored, Time};
use serde::{Deserialize, Serialize};

use crate::types::failure::{Failure, FailureKind};

/// Where a task is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TaskState {
    /// Due, and waiting for a consumer.
    Pending,
    /// Waiting for its time.
    Scheduled,
    /// Waiting for other steps of its workflow, or for a lock, a limit or its group.
    Waiting,
    /// Claimed by a consumer, which is running it or about to.
    Running,
    /// It has a result.
    Completed,
    /// It is out of retries, or a step that it waited for failed.
    Failed,
    /// Its message was forged, unsigned or damaged.
    Rejected,
    /// It was revoked.
    Revoked,
    /// No consumer took it in time.
    Expired,
    /// It was cancelled, or a step that it waited for was revoked or cancelled, or expired.
    Cancelled,
}

impl TaskState {
    /// Every state: first those of unfinished tasks, then the ways to end.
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

    /// Its name in lower case.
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

    /// Whether the task has ended.
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Pending | Self::Scheduled | Self::Waiting | Self::Running)
    }

    /// The state of a task that has ended with this failure, or without one.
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
