//! The values that some options take.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The delivery guarantee of a task: which consumers run it, and what happens after a crash.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Delivery {
    /// At least once. One consumer runs the task, and another runs it again if the first dies
    /// before it commits the outcome.
    #[default]
    #[doc(alias("acks_late", "at_least_once"))]
    Acknowledged,
    /// The task is marked as started before it runs. After a crash or a forced stop it fails, and
    /// is not run again.
    AtMostOnce,
    /// Each consumer that is alive when the task is enqueued runs it once. A broadcast has no
    /// record and no result.
    Broadcast,
}

/// When a [unique](crate::Options::unique) task releases its key, so that an equal call can be
/// enqueued again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Until {
    /// The key is released when the task's first attempt starts.
    Start,
    /// The key is released when the task has finished, after any retries.
    #[default]
    End,
}

/// A rate limit, which is a number of task starts in a period.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub(crate) starts: u32,
    pub(crate) period: Duration,
}

impl Rate {
    /// Allows at most `starts` in any sliding window of length `period`.
    pub const fn new(starts: u32, period: Duration) -> Self {
        Self { starts, period }
    }
}

/// The names of some of a task's parameters. It converts from an array such as `["user", "day"]`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Names(pub(crate) Vec<String>);

impl<S: Into<String>, const N: usize> From<[S; N]> for Names {
    fn from(names: [S; N]) -> Self {
        Self(names.map(Into::into).into())
    }
}
