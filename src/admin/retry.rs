//! Enqueues a finished task again from its record, together with the steps that ended because it did.

use huey_storage::{Place, State, Stored, Time, Txn, Verdict};

use crate::flow::notices::Subject;
use crate::format::message::{Dependent, Header};
use crate::format::record::StoredRecord;
use crate::format::{keys, message};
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
    /// A pipeline goes on from here, and a chord that has not called back yet waits for it.
    /// A rejected message is checked again.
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
        let txn = match plan_retry(store, record, store.client.time()?)? {
            RetryPlan::Ready(txn) => txn,
            RetryPlan::LacksInputs(count) => return Err(lacks_inputs(id.as_str(), count)),
        };
        if store.client.apply(txn)? {
            store.client.run_if_immediate();
            return Ok(true);
        }
    }
    Ok(false)
}

/// Retries the tasks of some records, and returns how many.
pub(super) fn retry_records(store: &Store, records: Vec<StoredRecord>) -> Result<usize> {
    let is_retriable = |state| state != TaskState::Completed;
    let now = store.client.time()?;
    let mut ids = Vec::new();
    let mut txns = Vec::new();
    for record in records.into_iter().filter(|record| is_retriable(record.state())) {
        let id = record.id.clone();
        match plan_retry(store, record, now)? {
            RetryPlan::Ready(txn) => {
                txns.push(txn);
                ids.push(TaskId::from(id));
            }
            // A step of a pipeline is resumed together with the step before it.
            RetryPlan::LacksInputs(1) => {}
            RetryPlan::LacksInputs(count) => {
                tracing::warn!("left out: {}", lacks_inputs(&id, count))
            }
        }
    }
    let mut count = 0;
    for (id, verdict) in ids.iter().zip(store.client.commit_all(&txns)?) {
        // Two members of one chord both move its callback, so the second has to read it again.
        count += usize::from(verdict == Verdict::Applied || retry_task(store, id, is_retriable)?);
    }
    store.client.run_if_immediate();
    Ok(count)
}

enum RetryPlan {
    Ready(Txn),
    /// The task ended while it waited for this many steps, so it has no arguments to run with.
    LacksInputs(usize),
}

fn lacks_inputs(id: &str, count: usize) -> Error {
    let remedy = if count == 1 { "retry the step before it" } else { "enqueue its chord again" };
    Error::Invalid(format!("task {id} never got the results that it waited for; {remedy}"))
}

/// One transaction that turns a record back into a task, and does so for the later steps of its
/// pipeline too.
fn plan_retry(store: &Store, first: StoredRecord, now: Time) -> Result<RetryPlan> {
    let sealer = &store.config.sealer;
    let mut txn = Subject::Claim.withdraw(&first.id).delete([keys::ONCE, &first.id].concat());
    let mut to_resume = vec![first];
    let mut resumed = 0;
    while let Some(record) = to_resume.pop() {
        let is_first = resumed == 0;
        resumed += 1;
        let task = record.task();
        txn = txn.and(record.delete());
        let Ok((mut header, arguments)) = message::open(sealer, &task) else {
            // The message goes back unchanged, and a consumer checks it again.
            // When it finishes, it will lower the counters of its counted gates a second time, so
            // they are raised by one here.
            let expected = Header::count_at_gates([&message::held_resources(&task)]);
            return Ok(RetryPlan::Ready(txn.and(expected).push(task, Place::Now)));
        };
        if let Some(dependencies) = header.dependencies.filter(|_| is_first && header.is_waiting())
        {
            return Ok(RetryPlan::LacksInputs(dependencies.count));
        }
        let place = if is_first {
            header.dependencies = None;
            header.start.take().map_or(Place::At(record.header.due.max(now)), Place::from)
        } else {
            header.gate(&task.id).place()
        };
        if record.state() == TaskState::Expired {
            header.expires_at = None;
        }
        header.retried = 0;
        // If the task is unique, the consumer that claims it asks for its key again.
        header.unique = None;
        header.duplicate_of = None;
        header.add_attempt(record.header.last.into_owned());

        // A dependent stays listed only if it will wait for this task again.
        for dependent in std::mem::take(&mut header.dependents) {
            if let Some(wait) = wait_again(store, &header, &dependent)? {
                txn = txn.and(wait);
            } else if let Some(next) =
                failed_upstream(store, &dependent)?.filter(|_| resumed < MAX_RESUMED)
            {
                to_resume.push(next);
            } else {
                header.former_dependents.push(dependent.to);
                continue;
            }
            // The task lowered a counted gate's counter when it first finished. For this run it
            // holds a permit there instead, as at an ordinary gate.
            header.dependents.push(Dependent { is_counted: false, ..dependent });
        }
        if header.chosen {
            txn = txn.put([keys::CHOSEN, &task.id].concat(), "", None);
        }
        let task = message::seal(sealer, &task, &header, arguments.of(&task.body));
        txn = txn.and(header.hold_gates()).push(task, place);
    }
    Ok(RetryPlan::Ready(txn))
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
        Txn::new().requeue(&task.id, *token, &task.queue, header.gate(&task.id).place(), *strikes)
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
