//! The line and the two keys of a stage, on which a large workflow is stored (see `enqueue::stage`).

use std::time::Duration;

use huey_storage::{Capacity, Place, Txn};

use crate::format::keys;
use crate::types::id::TaskId;

pub(crate) struct StageName(String);

impl StageName {
    pub fn fresh() -> Self {
        Self(TaskId::fresh().to_string())
    }

    pub fn of_line(line: &str) -> Self {
        Self(line.trim_start_matches(keys::STAGES).into())
    }

    /// The name of the line, and of the key by which the cleaner finds it. That key is empty until the
    /// workflow has been accepted.
    pub fn line(&self) -> String {
        [keys::STAGES, &self.0].concat()
    }

    pub fn place(&self) -> Place {
        Place::Line(self.line(), Capacity::Limit(0))
    }

    /// This key exists while some process works on the stage.
    pub fn alive_key(&self) -> String {
        [keys::STAGING, &self.0].concat()
    }

    pub fn begin(&self) -> Txn {
        Txn::new().put(self.line(), "", None)
    }

    pub fn if_alive(&self) -> Txn {
        Txn::new().if_key(self.alive_key(), Some(Vec::new()))
    }

    pub fn keep_alive(&self, time: Duration) -> Txn {
        Txn::new().put(self.alive_key(), "", Some(time))
    }

    /// Lets the cleaner take the stage over without waiting for its key to expire.
    pub fn abandon(&self) -> Txn {
        Txn::new().delete(self.alive_key())
    }

    /// Releases the steps that are parked on the stage.
    pub fn open(&self) -> Txn {
        self.abandon().delete(self.line()).resize(self.line(), Capacity::Gate)
    }
}
