//! Enqueues a finished task again from its record, together with the steps that ended because it did.

use std::collections::{BTreeMap, HashSet};

use huey_storage::{State, Stored, Time, Txn, Verdict};

use crate::admin::called;
use crate::admin::restart::Restart;
use crate::admin::workflow::resume;
use crate::format::gate::Dependent;
use crate::format::header::Header;
use crate::format::message;
use crate::format::record::StoredRecord;
use crate::results::handle::Handle;
use crate::store::Store;
use crate::task::loaded::LoadedTask;
use crate::types::error::{Error, Result};
use crate::types::failure::{Failure, FailureKind};
use crate::types::id::TaskId;
use crate::types::task_state::TaskState;

/// How many steps of a pipeline are resumed along with one task.
const MAX_RESUMED: usize = 1000;

impl<T> Handle<T> {
    /// Enqueues again a task that ended without a result, under its id and with all its retries.
    /// Returns false if there is no record of such a task.
    ///
    /// In a workflow, the later steps that ended because this one did wait for it again.
    /// A rejected message is checked again. An ordered task goes behind the others of its key, unless it
    /// has [halted](crate::Options::halt_on_failure) them.
    pub fn retry(&self) -> Result<bool> {
        retry_task(self.store(), self.id(), |state| state != TaskState::Completed)
    }

    /// [`retry`](Self::retry) without blocking.
    pub async fn retry_async(&self) -> Result<bool> {
        self.unblock(Handle::retry).await
    }
}

/// Retries one task if it has ended in a state that `is_wanted` accepts, and says whether it did.
pub(super) fn retry_task(
    store: &Store,
    id: &TaskId,
    is_wanted: impl Fn(TaskState) -> bool,
) -> Result<bool> {
    while id.is_valid()
        && let Some(record) =
            store.find_record(id.as_str())?.filter(|record| is_wanted(record.state()))
    {
        if record.lacks_inputs(&store.config.sealer) {
            return Err(lacks_inputs(&record));
        }
        let mut is_retried = None;
        if let Some(workflow) = message::held_resources(&record.task()).workflow() {
            let chosen = HashSet::from([record.id.clone()]);
            is_retried = resume::from_steps(store, &workflow, chosen)?.map(|count| count > 0);
        }
        if is_retried.is_none()
            && store.client.apply(plan_retry(store, record, store.client.time()?)?)?
        {
            is_retried = Some(true);
        }
        if let Some(is_retried) = is_retried {
            store.client.run_if_immediate();
            return Ok(is_retried);
        }
    }
    Ok(false)
}

/// Retries the tasks of some records, and returns how many. A step that lacks its inputs is not counted, and
/// is retried together with the steps before it. What a task has called is left out.
pub(super) fn retry_records(store: &Store, mut records: Vec<StoredRecord>) -> Result<usize> {
    if let count @ 1.. = called::remove_from(store, &mut records)? {
        tracing::warn!(
            "left out {count} that other tasks have called; retry their callers, or each by its id"
        );
    }
    let is_retriable = |state| state != TaskState::Completed;
    let mut by_workflow = BTreeMap::<_, Vec<_>>::new();
    for record in records.into_iter().filter(|record| is_retriable(record.state())) {
        let header = message::held_resources(&record.task());
        if !record.lacks_inputs(&store.config.sealer) {
            by_workflow.entry(header.workflow()).or_default().push(record);
        } else if header.membership.is_none() && header.dependencies.is_some_and(|it| it.count > 1)
        {
            tracing::warn!("left out: {}", lacks_inputs(&record));
        }
    }
    let now = store.client.time()?;
    let (mut count, mut ids, mut txns) = (0, Vec::new(), Vec::new());
    for (workflow, records) in by_workflow {
        let chosen = records.iter().map(|record| record.id.clone()).collect();
        if let Some(workflow) = workflow
            && let Some(resumed) = resume::from_steps(store, &workflow, chosen)?
        {
            count += resumed;
            continue;
        }
        for record in records {
            ids.push(TaskId::from(record.id.as_str()));
            txns.push(plan_retry(store, record, now)?);
        }
    }
    for (id, verdict) in ids.iter().zip(store.client.commit_all(&txns)?) {
        // Two members of one chord both move its callback, so the second has to read it again.
        count += usize::from(verdict == Verdict::Applied || retry_task(store, id, is_retriable)?);
    }
    store.client.run_if_immediate();
    Ok(count)
}

fn lacks_inputs(record: &StoredRecord) -> Error {
    let remedy = match message::held_resources(&record.task()) {
        header if header.membership.is_some() => {
            "retry the step before it that failed, or its workflow"
        }
        header if header.dependencies.is_some_and(|it| it.count > 1) => "enqueue its chord again",
        _ => "retry the step before it",
    };
    Error::Invalid(format!("task {} never got the results that it waited for; {remedy}", record.id))
}

/// One transaction that turns a record back into a task. This is for a task without a workflow, such as a
/// step that version 0.1 of huey-rs has stored. It also does so for the later steps of such a pipeline.
fn plan_retry(store: &Store, first: StoredRecord, now: Time) -> Result<Txn> {
    let mut txn = Txn::new();
    let mut to_resume = vec![first];
    let mut resumed = 0;
    while let Some(record) = to_resume.pop() {
        resumed += 1;
        let mut restart = Restart::new(store, record);
        let header = &mut restart.header;
        // If it had a workflow, that has been deleted.
        header.membership = None;
        // A dependent stays listed only if it will wait for this task again.
        for dependent in
            header.dependents.extract_if(.., |_| restart.is_readable).collect::<Vec<_>>()
        {
            if let Some(wait) = wait_again(store, header, &dependent)? {
                txn = txn.and(wait);
            } else if let Some(next) =
                failed_upstream(store, &dependent)?.filter(|_| resumed < MAX_RESUMED)
            {
                to_resume.push(next);
            } else {
                header.former_dependents.push(dependent.to);
                continue;
            }
            header.dependents.push(dependent);
        }
        txn = txn.and(restart.into_txn(store, now)?);
    }
    Ok(txn)
}

/// Puts a dependent back on its gate, if it is still stored and has not read its inputs.
fn wait_again(store: &Store, header: &Header, dependent: &Dependent) -> Result<Option<Txn>> {
    let Some(stored) =
        store.client.find(&dependent.to)?.filter(|stored| stored.state != State::Claimed)
    else {
        return Ok(None);
    };
    let step = LoadedTask::new(&store.config, stored);
    let is_same_workflow = step.header.created == header.created;
    let Stored { task, token, strikes, .. } = &step.stored;
    let park = || {
        Txn::new().requeue(
            &task.id,
            *token,
            &task.queue,
            header.gate_of(dependent).place(),
            *strikes,
        )
    };
    Ok((is_same_workflow && step.header.is_waiting()).then(park))
}

/// The record of a dependent that waited for only one step, and ended because that one did.
fn failed_upstream(store: &Store, dependent: &Dependent) -> Result<Option<StoredRecord>> {
    let input_count = |record: &StoredRecord| {
        let (header, _) = message::open(&store.config.sealer, &record.task()).ok()?;
        Some(header.dependencies?.count)
    };
    Ok(store.find_record(&dependent.to)?.filter(|record| {
        let kind = record.header.last.failure.as_ref().map(Failure::kind);
        kind == Some(FailureKind::Upstream) && input_count(record) == Some(1)
    }))
}
