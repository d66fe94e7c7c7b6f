//! Version 0.1 of huey-rs can run the steps of a pipeline or a chord, but does not count them.

use huey_storage::Txn;

use crate::admin::workflow::status::Snapshot;
use crate::admin::workflow::steps::{self, Members, PAGE_SIZE};
use crate::format::message;
use crate::format::workflow::{Counter, StepNote};
use crate::store::Store;
use crate::types::error::{Error, Result};

/// Corrects the counts of a workflow, if none of its steps is left. A record that cannot be trusted is logged, and
/// leaves them as they are.
pub(super) fn count_again(store: &Store, workflow: &Snapshot) -> Result<()> {
    match correct_counts(store, workflow) {
        Err(Error::Untrusted(why)) => tracing::warn!("{why}"),
        other => other?,
    }
    Ok(())
}

fn correct_counts(store: &Store, workflow: &Snapshot) -> Result<()> {
    if steps::is_any_being_stored(store)? {
        return Ok(());
    }
    let key = &workflow.key;
    let (mut left, mut txn) = (workflow.status().unfinished() as i64, workflow.if_unchanged());
    for ids in Members::read(store, workflow)?.ids().chunks(PAGE_SIZE) {
        if !steps::unfinished(store, workflow, ids)?.is_empty() {
            return Ok(());
        }
        for (record, _) in steps::unsuccessful(store, workflow, ids)?
            .into_iter()
            .filter(|(_, counted)| counted.is_none())
        {
            let (state, header) = (record.state(), message::held_resources(&record.task()));
            let note = header.note_if_added(&record.header.task).unwrap_or_default();
            txn = txn.and(key.count(Counter::of(state), 1));
            txn = txn.and(key.put_note(&record.id, &StepNote { state: Some(state), ..note }, None));
            left -= 1;
        }
        // The rest are counted the next time.
        if txn.size().0 > Txn::MAX_OPS / 2 {
            return Ok(store.client.apply(txn).map(drop)?);
        }
    }
    store.client.apply(txn.and(key.count(Counter::Completed, left.max(0))))?;
    Ok(())
}
