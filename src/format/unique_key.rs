//! Unique tasks. A key holds the id of the task that has it, and an enqueue is guarded by that
//! key's absence. The key is only ever deleted on condition that it still holds that id.

use huey_storage::{Stored, Txn};
use serde::{Deserialize, Serialize};

use crate::format::json::is_default;
use crate::format::{canonical, keys};
use crate::types::options::Options;

/// The key that a task was given.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct UniqueKey {
    pub digest: String,
    /// It outlives the task's run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_window: bool,
}

/// A task with the same key, for whose end this one waits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct DuplicateOf {
    pub id: String,
    /// This one then takes that one's outcome, and does not run.
    #[serde(rename = "adopts", default, skip_serializing_if = "is_default")]
    pub takes_outcome: bool,
}

impl UniqueKey {
    pub fn new(task: &str, options: &Options, arguments: &[u8]) -> Self {
        let digest = match &options.unique_key {
            Some(key) => canonical::digest([task, key]),
            None => {
                let mut arguments = canonical::arguments(arguments);
                arguments.retain(|name, _| {
                    options.unique_by.as_ref().is_none_or(|by| by.0.contains(name))
                });
                let pairs = arguments.iter().flat_map(|(name, value)| [name.as_str(), value]);
                canonical::digest([task].into_iter().chain(pairs))
            }
        };
        Self { digest, is_window: options.unique_for.is_some() }
    }

    pub fn key(&self) -> String {
        [keys::UNIQUE, &self.digest].concat()
    }

    /// Gives the key to task `id`, if it still has the value `found`.
    pub fn take(&self, id: &str, options: &Options, found: Option<Vec<u8>>) -> Txn {
        let life = options.unique_for.into_iter().chain(options.unique_max_age).min();
        Txn::new().if_key(self.key(), found).put(self.key(), id, life)
    }

    pub fn free(&self, Stored { task, token, .. }: &Stored) -> Txn {
        Txn::new()
            .if_token(&task.id, *token)
            .if_key(self.key(), Some(task.id.clone().into()))
            .delete(self.key())
    }
}

/// The line on which other tasks wait for the task `id`. That task has a permit there under its own
/// id, which ends when the task does. No id has a control character, so the name is not that of a
/// line which the first release made for one waiting task.
pub(crate) fn waiters_line(id: &str) -> String {
    format!("{}\u{1f}{id}", keys::DUPLICATES)
}
