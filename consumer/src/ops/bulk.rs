//! Counting and changing every task of a [`Selection`].

use huey::internal::{Action, Core};
use huey::{Huey, Result, TaskState};

use super::selection::{Selection, UNFINISHED};

/// A change to many tasks at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BulkAction {
    /// Enqueues the tasks that finished without a result again.
    Retry,
    /// Revokes the tasks that have not finished.
    Revoke,
    /// The same as `Retry`, but it applies to revoked tasks by default.
    Restore,
    /// Deletes the tasks that are not running.
    Delete,
}

impl BulkAction {
    /// Returns the states that the action applies to when the operator names none.
    pub fn default_states(self) -> &'static [TaskState] {
        match self {
            Self::Retry => &[TaskState::Failed],
            Self::Revoke => UNFINISHED,
            Self::Restore => &[TaskState::Revoked],
            Self::Delete => &[TaskState::Waiting, TaskState::Pending, TaskState::Scheduled],
        }
    }
}

/// Counts the selected tasks. `on_progress` is called with the count so far.
pub(crate) fn count(
    huey: &Huey,
    selection: &Selection,
    on_progress: impl FnMut(u64),
) -> Result<u64> {
    run(huey, selection, Action::Count, on_progress)
}

/// Applies `action` to the selected tasks, and returns how many it changed. `on_progress` is called
/// with the count so far.
pub(crate) fn apply(
    huey: &Huey,
    selection: &Selection,
    action: BulkAction,
    on_progress: impl FnMut(u64),
) -> Result<u64> {
    let action = match action {
        BulkAction::Retry | BulkAction::Restore => Action::Retry,
        BulkAction::Revoke => Action::Revoke,
        BulkAction::Delete => Action::Purge,
    };
    run(huey, selection, action, on_progress)
}

fn run(
    huey: &Huey,
    selection: &Selection,
    action: Action,
    mut on_progress: impl FnMut(u64),
) -> Result<u64> {
    // Waiting tasks go first. Revoking or deleting a workflow step cancels the steps that wait for
    // it, and those would then no longer match the selection.
    let mut states = selection.ordered_states();
    states.sort_by_key(|state| *state != TaskState::Waiting);

    let mut total = 0;
    for state in states {
        let mut so_far = total;
        let mut on_page = |count: usize| {
            so_far += count as u64;
            on_progress(so_far);
        };
        total += huey.apply_to_all(action, &selection.query(huey, state), &mut on_page)? as u64;
    }
    Ok(total)
}
