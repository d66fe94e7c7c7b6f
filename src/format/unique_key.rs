//! The keys of unique tasks. A key's value is the id of the task that holds it, and an enqueue
//! succeeds only if the key is absent. A task deletes the key only if the value is still its own
//! id, so it never frees a key that another task has taken since.

use huey_storage::{Stored, Txn};
use serde::{Deserialize, Serialize};

use crate::format::json::is_default;
use crate::format::{canonical, keys};
use crate::types::options::Options;

/// The unique key of a task, as its header stores it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct UniqueKey {
    pub digest: String,
    /// Whether the task has `unique_for`, so that the key stays after the task has run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_window: bool,
}

/// The task with the same unique key that a duplicate waits for, which is called its original.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct DuplicateOf {
    pub id: String,
    /// Whether the duplicate takes the original's outcome instead of running.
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

    /// Gives the key to task `id`, provided that the key's value is still `found`.
    pub fn take(&self, id: &str, options: &Options, found: Option<Vec<u8>>) -> Txn {
        let max_age = options.unique_max_age.filter(|age| !age.is_zero());
        let time_to_live = options.unique_for.into_iter().chain(max_age).min();
        Txn::new().if_key(self.key(), found).put(self.key(), id, time_to_live)
    }

    /// Deletes the key, provided that this task is unchanged and still holds it.
    pub fn free(&self, Stored { task, token, .. }: &Stored) -> Txn {
        Txn::new()
            .if_token(&task.id, *token)
            .if_key(self.key(), Some(task.id.clone().into()))
            .delete(self.key())
    }
}

/// The line on which duplicates wait for the task `id`. That task holds a permit there under its
/// own id, so the permit is released when the task finishes. The control character, which no id can
/// contain, keeps this name distinct from the lines that the first release made for each waiting
/// task.
pub(crate) fn waiters_line(id: &str) -> String {
    format!("{}\u{1f}{id}", keys::DUPLICATES)
}
