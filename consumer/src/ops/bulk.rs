//! Counting and changing every task of a [`Selection`].

use std::time::Instant;

pub(crate) use huey::internal::Counted;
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

impl From<BulkAction> for Action {
    fn from(action: BulkAction) -> Self {
        match action {
            BulkAction::Retry | BulkAction::Restore => Self::Retry,
            BulkAction::Revoke => Self::Revoke,
            BulkAction::Delete => Self::Purge,
        }
    }
}

/// Counts the selected tasks, and those of them that `action` would leave out. It stops early at
/// `deadline`. `on_progress` is called with the count so far.
pub(crate) fn count(
    huey: &Huey,
    selection: &Selection,
    action: Option<BulkAction>,
    deadline: Option<Instant>,
    mut on_progress: impl FnMut(u64),
) -> Result<Counted> {
    let (action, mut all) = (action.map(Action::from), Counted::default());
    for state in selection.ordered_states() {
        let counted = huey.count(action, &selection.query(huey, state), &mut |so_far| {
            on_progress(all.total + so_far);
            deadline.is_none_or(|deadline| Instant::now() < deadline)
        })?;
        all.total += counted.total;
        all.called += counted.called;
        all.lacking_inputs += counted.lacking_inputs;
        all.is_partial |= counted.is_partial;
    }
    Ok(all)
}

/// Applies `action` to the selected tasks, but to no more than `max`, and returns how many it changed.
/// `on_progress` is called with the count so far.
pub(crate) fn apply(
    huey: &Huey,
    selection: &Selection,
    action: BulkAction,
    max: Option<u64>,
    mut on_progress: impl FnMut(u64),
) -> Result<u64> {
    let action = Action::from(action);
    // Waiting tasks go first. Revoking or deleting a workflow step cancels the steps that wait for
    // it, and those would then no longer match the selection.
    let mut states = selection.ordered_states();
    states.sort_by_key(|state| *state != TaskState::Waiting);

    let mut total = 0;
    for state in states {
        let left = max.map_or(usize::MAX, |max| (max - total) as usize);
        let mut so_far = total;
        let mut on_page = |count: usize| {
            so_far += count as u64;
            on_progress(so_far);
        };
        total +=
            huey.apply_to_all(action, &selection.query(huey, state), left, &mut on_page)? as u64;
    }
    Ok(total)
}
