//! What is counted about each claim that ends.

use std::borrow::Cow;
use std::time::Duration;

use huey_storage::Time;
use serde::{Deserialize, Serialize};

use crate::types::task_state::TaskState;

/// What became of a task that a consumer took.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// The task completed with a result.
    Completed,
    /// The attempt failed or crashed, and there will be another.
    Retried,
    /// The task asked to be run again, which spends no retry.
    Postponed,
    /// The task failed for good.
    Failed,
    /// The task's message was forged, unsigned or damaged.
    Rejected,
    /// The task was revoked.
    Revoked,
    /// The task had expired.
    Expired,
    /// The task was cancelled.
    Cancelled,
}

impl Outcome {
    /// The outcome's name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Retried => "retried",
            Self::Postponed => "postponed",
            Self::Failed => "failed",
            Self::Rejected => "rejected",
            Self::Revoked => "revoked",
            Self::Expired => "expired",
            Self::Cancelled => "cancelled",
        }
    }

    pub(crate) fn of(state: TaskState) -> Self {
        match state {
            TaskState::Completed => Self::Completed,
            TaskState::Rejected => Self::Rejected,
            TaskState::Revoked => Self::Revoked,
            TaskState::Expired => Self::Expired,
            TaskState::Cancelled => Self::Cancelled,
            _ => Self::Failed,
        }
    }
}

/// How one claim ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sample {
    /// The task's id. It is empty if too many samples follow for this to be listed as recent.
    pub id: String,
    /// The task's name.
    pub task: Cow<'static, str>,
    /// What became of the task.
    pub outcome: Outcome,
    /// When the claim ended.
    pub at: Time,
    /// If the task ran, how long it waited after it was due, and then how long it ran.
    pub times: Option<(Duration, Duration)>,
}
