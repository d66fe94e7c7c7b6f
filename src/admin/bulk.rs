//! Acts on every task that a query matches, a page at a time.

use huey_storage::{State, Stored, Txn};

use crate::admin::finishing::commit_completions;
use crate::admin::query::{Found, Query};
use crate::admin::{retry, revoke};
use crate::format::record::StoredRecord;
use crate::lifecycle::facts::Facts;
use crate::lifecycle::finish;
use crate::store::Store;
use crate::task::loaded::LoadedTask;
use crate::types::error::Result;
use crate::types::failure::{Failure, FailureKind};
use crate::types::task_state::TaskState;

const PAGE_SIZE: usize = 1000;

/// What to do with each task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Only count it.
    Count,
    /// Enqueue it again, if it has ended without a result.
    Retry,
    /// Revoke it, if it has not ended.
    Revoke,
    /// Delete it, unless it is running.
    Purge,
}

/// Returns how many tasks were affected. `progress` is called with the count of each page.
pub(crate) fn apply(
    store: &Store,
    action: Action,
    query: &Query,
    progress: &mut dyn FnMut(usize),
) -> Result<usize> {
    if action == Action::Count
        && let Some(count) = query.quick_count(&store.client)?
    {
        return Ok(count as usize);
    }
    let mut query = query.clone().limit(PAGE_SIZE);
    let mut total = 0;
    loop {
        let Found { unfinished, finished, next, .. } = query.run(store)?;
        let count = match action {
            Action::Count => unfinished.len() + finished.len(),
            Action::Retry => retry::retry_records(store, finished)?,
            Action::Revoke => revoke::revoke_tasks(store, unfinished)?,
            Action::Purge => delete_tasks(store, unfinished)? + delete_records(store, &finished)?,
        };
        progress(count);
        total += count;
        let Some(next) = next else { return Ok(total) };
        query = query.after(next);
    }
}

/// Deletes every task that is not running and every record, and returns how many.
pub(crate) fn flush(store: &Store) -> Result<usize> {
    // Waiting steps go first. Otherwise they would be cancelled, and would leave records.
    let states = [TaskState::Waiting].iter().chain(TaskState::ALL);
    let deleted =
        states.map(|state| apply(store, Action::Purge, &Query::new(*state), &mut drop)).sum();
    crate::lifecycle::inputs::delete_discarded(&store.client)?;
    deleted
}

fn delete_tasks(store: &Store, tasks: Vec<Stored>) -> Result<usize> {
    let deleted = Failure::new(FailureKind::Cancelled, "the task was deleted");
    let delete = |stored| {
        finish::without_record(
            Facts::of(store),
            &LoadedTask::new(&store.config, stored),
            Err(&deleted),
        )
    };
    let unclaimed = tasks.into_iter().filter(|stored| stored.state != State::Claimed);
    commit_completions(store, unclaimed.map(delete).collect())
}

fn delete_records(store: &Store, records: &[StoredRecord]) -> Result<usize> {
    let count = store.client.apply_all(records.iter().map(StoredRecord::delete))?;
    if let Some(results) = &store.results {
        let keys = records.iter().filter_map(StoredRecord::result_key);
        results.apply_all(keys.map(|key| Txn::new().delete(key)))?;
    }
    Ok(count)
}
