//! Commits the completions that an operator's command has decided.

use crate::lifecycle::commit;
use crate::lifecycle::completion::{Completion, Notifications};
use crate::store::Store;
use crate::types::error::Result;

/// Commits completions and tells the listeners. Returns how many were applied.
pub(super) fn commit_completions(store: &Store, completions: Vec<Completion>) -> Result<usize> {
    let mut should_retry = store.client.retry_policy();
    let mut notify = |notifications: Notifications| notifications.deliver(&store.config);
    let mut committed = commit::commit(store, completions, &mut should_retry, &mut notify)?;
    match committed.rejected.pop() {
        Some((_, error)) => Err(error.into()),
        None => Ok(committed.applied),
    }
}
