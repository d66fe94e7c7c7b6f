//! The cleaner's checks of workflows. Each workflow has one that is due at some time, so that no commit of a
//! step has to find out whether that step is the last.
//!
//! A check of an unfinished workflow only sets the time of the next. Once it has finished, it is kept as long as
//! its steps' records are, and is then deleted.

use std::time::Duration;

use huey_storage::{Time, Txn};

use crate::admin::workflow::status::{self, Snapshot};
use crate::admin::workflow::{deletion, recount};
use crate::format::json::to_json;
use crate::format::outline::Outline;
use crate::format::workflow::{Counter, WorkflowKey};
use crate::format::{keys, message};
use crate::store::Store;
use crate::types::error::Result;
use crate::types::task_state::TaskState;

const CHECKS_IN_ROUND: usize = 500;
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);

/// Does some of the checks that are due. Returns false if there are more.
pub(crate) fn run_due(store: &Store) -> Result<bool> {
    let first = |limit| store.client.read(|storage| storage.scan(keys::WORKFLOW_CHECKS, "", limit));
    let is_due = |key: &str, now| WorkflowKey::of_check(key).is_none_or(|(time, _)| time <= now);
    if !first(1)?.first().is_some_and(|(key, _)| is_due(key, store.client.now() + MIN_INTERVAL)) {
        return Ok(true);
    }
    let now = store.client.time()?;
    let mut checks = first(CHECKS_IN_ROUND)?;
    checks.retain(|(key, _)| is_due(key, now));
    let is_last_round = checks.len() < CHECKS_IN_ROUND;
    let malformed = checks.extract_if(.., |(key, _)| WorkflowKey::of_check(key).is_none());
    let mut txns = Vec::from_iter(malformed.map(|(key, _)| Txn::new().delete(key)));

    let workflows =
        Vec::from_iter(checks.iter().filter_map(|(key, _)| Some(WorkflowKey::of_check(key)?.1)));
    let snapshots = status::read_stored(store, &workflows)?;
    let unfinished = snapshots.iter().flatten().filter(|it| !it.is_finished());
    let last_ids = Vec::from_iter(unfinished.map(|it| it.key.id.as_str()));
    let mut has_last_step = store.client.find_all(&last_ids)?.into_iter().map(|it| it.is_some());
    for (((check, seen), key), snapshot) in checks.into_iter().zip(&workflows).zip(&snapshots) {
        let again =
            key.check_at(now + (3 * now.since(key.created)).clamp(MIN_INTERVAL, MAX_INTERVAL), "");
        let txn = match snapshot {
            None => without_outline(store, key, again)?,
            Some(workflow) if workflow.is_finished() => after_end(workflow, &seen, now),
            Some(workflow) => {
                if has_last_step.next() == Some(false) {
                    recount::count_again(store, workflow)?;
                }
                if workflow.count(Counter::Added) > 0 {
                    deletion::delete_unneeded_inputs(store, key)?;
                }
                again
            }
        };
        // The old check is deleted first, because the new one may have the same key.
        txns.push(Txn::new().if_key(&check, Some(seen)).delete(check).and(txn));
    }
    store.client.commit_all(&txns)?;
    Ok(is_last_round)
}

/// A workflow has no stored outline if it has just been deleted, or if that is still inside its last step.
fn without_outline(store: &Store, key: &WorkflowKey, check_again: Txn) -> Result<Txn> {
    let last = store.client.find(&key.id)?;
    if let Some(workflow) = status::read(store, key)? {
        return Ok(workflow.if_outline_unchanged());
    }
    // This consumer cannot read the last step.
    if last.is_some_and(|last| message::is_step_of(&last.task, key)) {
        return Ok(check_again);
    }
    deletion::delete_data(store, key).map(|()| Txn::new())
}

/// `seen` is the workflow's version at the last check, if it had finished by then.
fn after_end(workflow: &Snapshot, seen: &[u8], now: Time) -> Txn {
    let Snapshot { key, outline, .. } = workflow;
    let has_completed = workflow.status().state == TaskState::Completed;
    let keep = if has_completed { outline.keep } else { outline.keep_failed }.unwrap_or_default();
    let txn = workflow.if_unchanged();
    if outline.is_closed {
        Txn::new()
    } else if !workflow.has_other_data() {
        // Nothing about it can change any more, so its two keys can simply expire.
        let ttl = Some(keep.max(Duration::from_millis(1)));
        let closed = Outline { is_closed: true, ..outline.clone() };
        txn.put(key.outline(), to_json(&closed), ttl).add(key.counter(Counter::Completed), 0, ttl)
    } else if keep.is_zero() || seen == workflow.version().as_bytes() {
        // The next check finds no outline, and deletes the rest.
        txn.delete(key.outline()).and(key.check_at(now, ""))
    } else {
        txn.and(key.check_at(now + keep, &workflow.version()))
    }
}
