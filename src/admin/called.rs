//! Finds the tasks that a bulk retry leaves out, because another task has called them. That task makes its call again
//! when it is retried, unless it has handled the failure, so retrying both would run the call twice.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use crate::admin::restart::has_halted;
use crate::format::message;
use crate::format::record::StoredRecord;
use crate::format::workflow::WorkflowKey;
use crate::store::Store;
use crate::types::error::{Error, Result};
use crate::types::task_state::TaskState;

/// Removes the records of called tasks that have no result, and returns how many there were.
pub(super) fn remove_from(store: &Store, records: &mut Vec<StoredRecord>) -> Result<usize> {
    let (before, mut workflows) = (records.len(), BTreeMap::new());
    for record in std::mem::take(records) {
        if !is_left_out(store, &record, &mut workflows)? {
            records.push(record);
        }
    }
    Ok(before - records.len())
}

/// `workflows` remembers which of those that have been read are failed calls.
fn is_left_out(
    store: &Store,
    record: &StoredRecord,
    workflows: &mut BTreeMap<WorkflowKey, bool>,
) -> Result<bool> {
    if record.state() == TaskState::Completed {
        return Ok(false);
    }
    let header = message::held_resources(&record.task());
    let is_called = match header.workflow().map(|workflow| workflows.entry(workflow)) {
        Some(Entry::Occupied(known)) => *known.get(),
        Some(Entry::Vacant(unknown)) => {
            let is_called = is_failed_call(store, unknown.key())?;
            *unknown.insert(is_called)
        }
        None => header.caller.is_some(),
    };
    // A new call would wait behind one that has halted its ordered key. So that one is retried, and its caller takes it over.
    match header.sequence.filter(|_| is_called) {
        Some(sequence) => Ok(!has_halted(store, &sequence, &record.id)?),
        None => Ok(is_called),
    }
}

/// Whether a task has called this workflow, and has been given its failure.
fn is_failed_call(store: &Store, workflow: &WorkflowKey) -> Result<bool> {
    let last_step = match store.find_record(&workflow.id) {
        Err(Error::Untrusted(_)) => None,
        found => found?,
    };
    Ok(last_step.is_some_and(|record| {
        let header = message::held_resources(&record.task());
        record.state() != TaskState::Completed
            && header.created == workflow.created
            && header.caller.is_some()
    }))
}
