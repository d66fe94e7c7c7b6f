//! How far a running task has come.

use serde::{Deserialize, Serialize};

const MAX_MESSAGE_BYTES: usize = 1000;

/// How far a task has come. See [`Context::progress`](crate::Context::progress).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// How much is done.
    pub done: u64,
    /// How much there is in all, or 0 if that is not known.
    pub total: u64,
    /// What the task is doing, truncated to 1,000 bytes.
    pub message: String,
}

impl Progress {
    pub(crate) fn new(done: u64, total: u64, message: &str) -> Self {
        Self {
            done,
            total,
            message: message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].into(),
        }
    }
}
