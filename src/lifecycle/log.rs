//! The log line of a task's outcome. It is written after the commit, so it is never untrue.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tracing::Level;

use crate::types::failure::Failure;
use crate::types::task_state::TaskState;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LogLine {
    task: String,
    outcome: Logged,
}

#[derive(Debug, Serialize, Deserialize)]
enum Logged {
    Completed { took: Duration },
    Failed { error: String },
    Dropped { state: String, why: String },
    Retried { error: String, wait: Duration },
}

impl LogLine {
    /// `None` if the line would not be shown, which spares most tasks the work of making it.
    pub fn finished(task: &str, took: Duration, failure: Option<&Failure>) -> Option<Self> {
        let outcome = match (TaskState::after(failure), failure) {
            (TaskState::Failed | TaskState::Rejected, Some(failure)) => {
                Logged::Failed { error: format!("{failure:#}") }
            }
            _ if !tracing::enabled!(Level::INFO) => return None,
            (_, None) => Logged::Completed { took },
            (state, Some(why)) => {
                Logged::Dropped { state: state.to_string(), why: format!("{why:#}") }
            }
        };
        Some(Self { task: task.into(), outcome })
    }

    pub fn retried(task: &str, failure: &Failure, wait: Duration) -> Self {
        Self { task: task.into(), outcome: Logged::Retried { error: format!("{failure:#}"), wait } }
    }

    pub fn write(&self, id: &str) {
        let task = &self.task;
        match &self.outcome {
            Logged::Completed { took } => tracing::info!(task, id, ?took, "completed"),
            Logged::Failed { error } => tracing::error!(task, id, error, "failed"),
            Logged::Dropped { state, why } => tracing::info!(task, id, why, "{state}"),
            Logged::Retried { error, wait } => {
                tracing::warn!(task, id, error, ?wait, "will be retried");
            }
        }
    }
}
