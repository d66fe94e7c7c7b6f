//! Acts on every task that a query matches, a page at a time.

use huey_storage::{State, Stored, Txn};

use crate::admin::finishing::{commit_completions, revoke_tasks};
use crate::admin::query::Query;
use crate::admin::search::Found;
use crate::admin::workflow::deletion;
use crate::admin::{called, histories, retry};
use crate::enqueue::stage;
use crate::flow::sequences;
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
    /// Enqueue it again, if it has ended without a result.
    Retry,
    /// Revoke it, if it has not ended.
    Revoke,
    /// Delete it, unless it is running.
    Purge,
}

/// How many tasks a query matches.
#[derive(Debug, Clone, Copy, Default)]
pub struct Counted {
    /// All that match.
    pub total: u64,
    /// In a count for a retry, the finished tasks that it leaves to the tasks that have called them.
    pub called: u64,
    /// In a count for a retry, the other finished tasks that lack the results of earlier steps.
    pub lacking_inputs: u64,
    /// The count was stopped early, so there may be more.
    pub is_partial: bool,
}

/// Counts the tasks that match, and those of them that `action` would leave out. After each page, `go_on` is given
/// the count so far and says whether to continue.
pub(crate) fn count(
    store: &Store,
    action: Option<Action>,
    query: &Query,
    go_on: &mut dyn FnMut(u64) -> bool,
) -> Result<Counted> {
    let mut counted = Counted::default();
    if let Some(total) = query.quick_count(&store.client)? {
        return Ok(Counted { total, ..counted });
    }
    let mut query = query.clone().limit(PAGE_SIZE);
    loop {
        let Found { unfinished, mut finished, next, .. } = query.run(store)?;
        counted.total += (unfinished.len() + finished.len()) as u64;
        if action == Some(Action::Retry) {
            counted.called += called::remove_from(store, &mut finished)? as u64;
            let lacking = finished.iter().filter(|it| it.lacks_inputs(&store.config.sealer));
            counted.lacking_inputs += lacking.count() as u64;
        }
        let may_go_on = go_on(counted.total);
        match next {
            Some(next) if may_go_on => query = query.after(next),
            next => return Ok(Counted { is_partial: next.is_some(), ..counted }),
        }
    }
}

/// Changes all the tasks that match, and returns how many.
pub(crate) fn apply_to_all(store: &Store, action: Action, query: &Query) -> Result<usize> {
    apply(store, action, query, usize::MAX, &mut drop)
}

/// Changes up to `max` tasks, and returns how many. `progress` is called with the count of each page.
pub(crate) fn apply(
    store: &Store,
    action: Action,
    query: &Query,
    max: usize,
    progress: &mut dyn FnMut(usize),
) -> Result<usize> {
    let mut query = query.clone();
    let mut total = 0;
    while total < max {
        query = query.limit(PAGE_SIZE.min(max - total));
        let Found { unfinished, finished, next, .. } = query.run(store)?;
        let count = match action {
            Action::Retry => retry::retry_records(store, finished)?,
            Action::Revoke => revoke_tasks(store, unfinished)?,
            Action::Purge => delete_tasks(store, unfinished)? + delete_records(store, &finished)?,
        };
        progress(count);
        total += count;
        let Some(next) = next else { break };
        query = query.after(next);
    }
    histories::run_all_due(store)?;
    Ok(total)
}

/// Deletes every task that is not running and every record, and returns how many.
pub(crate) fn flush(store: &Store) -> Result<usize> {
    // A query does not find the steps in a bundle, so those of a dead producer are unpacked first.
    stage::take_over_abandoned(&store.client)?;
    // Waiting steps go first. Otherwise they would be cancelled, and would leave records.
    let states = [TaskState::Waiting].iter().chain(TaskState::ALL);
    let deleted = states.map(|state| apply_to_all(store, Action::Purge, &Query::new(*state))).sum();
    sequences::end_all_halts(&store.client)?;
    histories::run_all_early(store)?;
    deletion::delete_finished(store)?;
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
