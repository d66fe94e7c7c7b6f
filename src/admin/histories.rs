//! The cleaner's checks of histories that their tasks have not deleted. A check cancels what a cancelled task has
//! called, and deletes a history once neither its task nor that task's record is stored.

use std::time::Duration;

use huey_storage::{Task, Time, Txn};

use crate::admin::finishing::revoke_tasks;
use crate::admin::workflow::cancel;
use crate::format::history::Called;
use crate::format::history_key::{CHECK_INTERVAL, HistoryKey, Part};
use crate::format::record::StoredRecord;
use crate::format::workflow::WorkflowKey;
use crate::format::{keys, message};
use crate::results::history;
use crate::store::Store;
use crate::types::error::{Error, Result};
use crate::types::task_state::TaskState;

const CHECKS_IN_ROUND: usize = 200;
const DELETED_AT_ONCE: usize = 1000;
const MIN_INTERVAL: Duration = Duration::from_secs(1);

/// Does some of the checks that are due. Returns false if there were any, since they may have led to others.
pub(crate) fn run_due(store: &Store) -> Result<bool> {
    let first = |limit| store.client.read(|storage| storage.scan(keys::HISTORY_CHECKS, "", limit));
    let is_due = |key: &str, now| HistoryKey::of_check(key).is_none_or(|(time, _)| time <= now);
    if !first(1)?.first().is_some_and(|(key, _)| is_due(key, store.client.now())) {
        return Ok(true);
    }
    let now = store.client.time()?;
    let mut checks = first(CHECKS_IN_ROUND)?;
    checks.retain(|(key, _)| is_due(key, now));
    let is_done = checks.is_empty();
    run(store, checks, now)?;
    Ok(is_done)
}

/// Does all the checks that are due, so that an operator's command has its whole effect when it returns.
pub(super) fn run_all_due(store: &Store) -> Result<()> {
    while !run_due(store)? {}
    Ok(())
}

/// Does every check, including those that are not due yet. Only the checks of stored tasks and records are left.
pub(super) fn run_all_early(store: &Store) -> Result<()> {
    let run_page = |checks| run(store, checks, store.client.time()?);
    store.client.for_each_page(keys::HISTORY_CHECKS, "", CHECKS_IN_ROUND, run_page)
}

/// Does these checks, and replaces each with the next one that its history needs.
fn run(store: &Store, checks: Vec<(String, Vec<u8>)>, now: Time) -> Result<()> {
    let histories =
        Vec::from_iter(checks.iter().map(|(key, _)| Some(HistoryKey::of_check(key)?.1)));
    let ids = Vec::from_iter(histories.iter().flatten().map(|history| history.id.as_str()));
    let mut tasks = store.client.find_all(&ids)?.into_iter();
    let mut txns = Vec::new();
    for ((check, seen), history) in checks.into_iter().zip(&histories) {
        let next = match history.as_ref().map(|history| (history, tasks.next().flatten())) {
            Some((history, Some(stored))) if is_of(history, &stored.task) => {
                history.check_later(now)
            }
            Some((history, _)) => check_finished(store, history, now)?,
            None => Txn::new(),
        };
        txns.push(Txn::new().if_key(&check, Some(seen)).delete(check).and(next));
    }
    store.client.commit_all(&txns)?;
    Ok(())
}

fn is_of(history: &HistoryKey, task: &Task) -> bool {
    message::held_resources(task).created == history.created
}

/// Returns the transaction that asks for the next check, if one is needed.
fn check_finished(store: &Store, history: &HistoryKey, now: Time) -> Result<Txn> {
    let record = match store.find_record(&history.id) {
        Err(Error::Untrusted(_)) => return Ok(history.check_later(now)),
        found => found?,
    };
    // The task may have been retried before its record was read.
    if store.client.find(&history.id)?.is_some_and(|stored| is_of(history, &stored.task)) {
        return Ok(history.check_later(now));
    }
    let if_as_read = match &record {
        Some(it) => Txn::new()
            .if_key([keys::record_prefix(it.state()), &it.id].concat(), Some(it.sealed.clone())),
        None => keys::records(&history.id)
            .into_iter()
            .fold(Txn::new(), |txn, key| txn.if_key(key, None)),
    };
    let record = record.filter(|record| is_of(history, &record.task()));
    let state = record.as_ref().map(StoredRecord::state);
    // A task that has failed may be retried, and can then use the outcomes of its calls.
    if state != Some(TaskState::Completed)
        && store.client.value(&history.key(Part::Ended, ""))?.is_none()
    {
        cancel_calls(store, history, &if_as_read)?;
    }
    match record.filter(|_| state != Some(TaskState::Completed)) {
        Some(record) => Ok(history.check_at(next_check(store, &record, now))),
        None if delete(store, history, &if_as_read)? => Ok(Txn::new()),
        None => Ok(history.check_at(now + MIN_INTERVAL)),
    }
}

/// The time at which a record should expire. If it outlasts that, the checks get further apart.
fn next_check(store: &Store, record: &StoredRecord, now: Time) -> Time {
    let (config, task) = (&store.config, record.task());
    let header = message::open(&config.sealer, &task).map(|(header, _)| header).unwrap_or_default();
    let keep = config.options(config.registry.get(&task.name), &header.options).keep_time(false);
    let expiry = record.header.last.finished + keep;
    if expiry > now { expiry } else { now + now.since(expiry).clamp(MIN_INTERVAL, CHECK_INTERVAL) }
}

fn cancel_calls(store: &Store, key: &HistoryKey, if_as_read: &Txn) -> Result<()> {
    let history = history::read(store, key)?;
    let calls = Vec::from_iter(history.unfinished_calls());
    let mark = |txn: Txn, call: &&Called| txn.put(key.key(Part::Cancelled, &call.id), "", None);
    if calls.is_empty() || !store.client.apply(calls.iter().fold(if_as_read.clone(), mark))? {
        return Ok(());
    }
    let (workflows, tasks): (Vec<&Called>, Vec<_>) =
        calls.into_iter().partition(|call| call.is_workflow);
    for Called { id, created, .. } in workflows {
        match cancel::cancel(store, &WorkflowKey { id: id.clone(), created: *created }) {
            Err(Error::NotFound(_) | Error::Untrusted(_)) => {}
            cancelled => drop(cancelled?),
        }
    }
    let ids = Vec::from_iter(tasks.iter().map(|call| call.id.as_str()));
    // A task that changes hands between the read and the write is read again.
    loop {
        let found = store.client.find_all(&ids)?.into_iter().zip(&tasks);
        let is_called =
            |stored: &_, call: &Called| message::held_resources(stored).created == call.created;
        let found = Vec::from_iter(
            found.filter_map(|(stored, call)| stored.filter(|it| is_called(&it.task, call))),
        );
        if found.len() == revoke_tasks(store, found)? {
            return Ok(());
        }
    }
}

/// Returns false if the task's record has changed meanwhile.
fn delete(store: &Store, history: &HistoryKey, if_as_read: &Txn) -> Result<bool> {
    let prefix = history.prefix();
    while let page @ [_, ..] =
        &store.client.read(|storage| storage.scan(&prefix, "", DELETED_AT_ONCE))?[..]
    {
        if !store
            .client
            .apply(page.iter().fold(if_as_read.clone(), |txn, (key, _)| txn.delete(key)))?
        {
            return Ok(false);
        }
    }
    Ok(true)
}
