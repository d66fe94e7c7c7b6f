//! Deletes what is stored for workflows.

use std::collections::BTreeSet;

use huey_storage::{Txn, Verdict};

use crate::admin::workflow::recount;
use crate::admin::workflow::status::{self, Snapshot};
use crate::format::gate::{Gate, MAX_DELETED_AT_ONCE};
use crate::format::json::from_json_or_default;
use crate::format::keys;
use crate::format::workflow::{Counter, Kept, KeptInputs, StepNote, WorkflowKey};
use crate::store::Store;
use crate::types::error::Result;

const PAGE_SIZE: usize = 1000;

/// Deletes what is left of a workflow without an outline.
pub(super) fn delete_data(store: &Store, key: &WorkflowKey) -> Result<()> {
    let kept_prefix = key.kept_inputs();
    let delete = |(name, value): &(String, Vec<u8>)| {
        let kept = name.strip_prefix(&kept_prefix).zip(serde_json::from_slice(value).ok());
        kept.map(|(name, kept)| delete_inputs(name, &kept)).unwrap_or_default().delete(name)
    };
    store.client.for_each_page(&key.data(""), "", PAGE_SIZE, |page| {
        store.client.apply_all(page.iter().map(delete))?;
        Ok(())
    })
}

fn delete_inputs(name: &str, kept: &KeptInputs) -> Txn {
    let gate = Gate(name.into());
    match kept.which {
        Kept::One => Txn::new().delete([keys::INPUTS, name].concat()),
        Kept::Numbered(count @ ..=MAX_DELETED_AT_ONCE) => {
            (0..count).fold(Txn::new(), |txn, index| txn.delete(gate.input(index)))
        }
        _ => gate.discard_inputs(),
    }
}

/// A workflow can go on adding steps for ever. This deletes the kept inputs of the added calls whose steps have
/// all finished and no longer have records.
pub(super) fn delete_unneeded_inputs(store: &Store, key: &WorkflowKey) -> Result<()> {
    let parse = |(name, json): (String, Vec<u8>)| Some((name, serde_json::from_slice(&json).ok()?));
    let mut kept: Vec<(String, KeptInputs)> =
        store.client.scan_all(&key.kept_inputs())?.into_iter().filter_map(parse).collect();
    kept.retain(|(_, kept)| kept.call != key.created);
    if kept.is_empty() {
        return Ok(());
    }
    // The notes are read second, because a call has its notes before any of its inputs is kept.
    let call = |(_, json): &(String, Vec<u8>)| from_json_or_default::<StepNote>(Some(json)).created;
    let live_calls = BTreeSet::from_iter(store.client.scan_all(&key.note(""))?.iter().map(call));
    kept.retain(|(_, kept)| !live_calls.contains(&kept.call));
    store.client.apply_all(
        kept.iter().map(|(name, kept)| delete_inputs(name, kept).delete(key.kept_inputs() + name)),
    )?;
    Ok(())
}

/// Deletes every workflow that has finished.
pub(crate) fn delete_finished(store: &Store) -> Result<()> {
    let all_keys = |prefix: &'static str| -> Result<_> {
        Ok(store
            .client
            .scan_all(prefix)?
            .into_iter()
            .map(move |(name, _)| [prefix, &name].concat()))
    };
    let mut left =
        Vec::from_iter(all_keys(keys::WORKFLOWS)?.filter_map(|key| WorkflowKey::of_outline(&key)));
    let (mut deleted, mut recounted) = (BTreeSet::new(), BTreeSet::new());
    // A workflow is read again once its counts are corrected, or if the cleaner has changed it meanwhile.
    while !left.is_empty() {
        let read = status::read_stored(store, &std::mem::take(&mut left))?;
        let (finished, unfinished): (Vec<_>, Vec<_>) =
            read.into_iter().flatten().partition(Snapshot::is_finished);
        for workflow in unfinished.into_iter().filter(|it| recounted.insert(it.key.clone())) {
            recount::count_again(store, &workflow)?;
            left.push(workflow.key);
        }
        let delete = |it: &Snapshot| {
            it.if_unchanged().delete(it.key.outline()).delete(it.key.counter(Counter::Completed))
        };
        let verdicts = store.client.commit_all(&Vec::from_iter(finished.iter().map(delete)))?;
        for (workflow, verdict) in finished.into_iter().zip(verdicts) {
            if verdict != Verdict::Applied {
                left.push(workflow.key);
                continue;
            }
            if workflow.has_other_data() {
                delete_data(store, &workflow.key)?;
            }
            deleted.insert(workflow.key);
        }
    }
    let is_deleted = |check: &String| {
        WorkflowKey::of_check(check).is_some_and(|(_, key)| deleted.contains(&key))
    };
    store.client.apply_all(
        all_keys(keys::WORKFLOW_CHECKS)?.filter(is_deleted).map(|check| Txn::new().delete(check)),
    )?;
    Ok(())
}
