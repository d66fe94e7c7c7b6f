//! The values that some options take.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a crash means for a task, and who runs it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Delivery {
    /// One consumer runs it, and another runs it again if that one dies first.
    #[default]
    Acknowledged,
    /// It is marked before it starts. After a crash or a forced stop it fails and is not run again.
    AtMostOnce,
    /// Each consumer that is alive when it is sent runs it once. It has no record and no result.
    Broadcast,
}

/// When a [unique](crate::Options::unique) task stops having duplicates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Until {
    /// When its first attempt starts.
    Start,
    /// When it has ended, after any retries.
    #[default]
    End,
}

/// A number of starts in a period.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    pub(crate) starts: u32,
    pub(crate) period: Duration,
}

impl Rate {
    /// At most `starts` in any stretch of time as long as `period`.
    pub const fn new(starts: u32, period: Duration) -> Self {
        Self { starts, period }
    }
}

/// The names of some of a task's parameters, from an array of them.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Names(pub(crate) Vec<String>);

impl<S: Into<String>, const N: usize> From<[S; N]> for Names {
    fn from(names: [S; N]) -> Self {
        Self(names.map(Into::into).into())
    }
}
