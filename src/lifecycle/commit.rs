//! Commits completions. If the storage will never accept one, usually because its result is too
//! large for the server, that task is failed instead and the others are not held up.

use huey_storage::{Error as StorageError, Op, Txn, Verdict};

use crate::client::Client;
use crate::client::isolate::{CommitError, ShouldRetry};
use crate::lifecycle::completion::{Completion, Extras, Notifications};
use crate::lifecycle::facts::Facts;
use crate::lifecycle::{counted, finish};
use crate::statistics::buffer::MAX_RECENT;
use crate::statistics::sample::{Outcome, Sample};
use crate::store::Store;
use crate::task::loaded::LoadedTask;
use crate::types::error::Result;
use crate::types::failure::{Failure, FailureKind};
use crate::types::progress::Progress;

/// What committing some completions has achieved.
#[derive(Default)]
pub struct Committed {
    /// How many were applied. The others had lost their claim, or are in `rejected`.
    pub applied: usize,
    pub samples: Vec<Sample>,
    /// The completions that the storage does not accept, each with the storage's reason.
    pub rejected: Vec<(Completion, StorageError)>,
}

/// Commits completions, and tries through an outage for as long as `should_retry` agrees. A
/// completion is returned as rejected only if its task could not be failed either.
pub(crate) fn commit_or_fail(
    store: &Store,
    facts: Facts<'_>,
    completions: Vec<Completion>,
    should_retry: &mut ShouldRetry<'_>,
    notify: &mut dyn FnMut(Notifications),
) -> Result<Committed> {
    let mut committed = commit(store, completions, should_retry, notify)?;
    'rejected: for (mut completion, error) in std::mem::take(&mut committed.rejected) {
        // If the storage has rejected the failure for the same reason, the outcome is not at fault.
        // Trying the failure again would fail the task if the storage recovered in between.
        if completion.extras().failure_rejected_for != Some(error.to_string()) {
            for failure in failures_in_place_of(store, facts, &completion, &error) {
                let mut failed = commit(store, vec![failure], should_retry, notify)?;
                let Some((_, why)) = failed.rejected.pop() else {
                    committed.applied += failed.applied;
                    committed.samples.extend(failed.samples);
                    continue 'rejected;
                };
                completion.extras().failure_rejected_for = Some(why.to_string());
            }
        }
        committed.rejected.push((completion, error));
    }
    Ok(committed)
}

/// Commits completions. Each one's log line is written and its notifications are passed to `notify`
/// only after it has been applied.
pub(crate) fn commit(
    store: &Store,
    mut completions: Vec<Completion>,
    should_retry: &mut ShouldRetry<'_>,
    notify: &mut dyn FnMut(Notifications),
) -> Result<Committed> {
    let applied = completions.extract_if(.., |completion| completion.is_committed).count();
    let mut committed = Committed { applied, ..Committed::default() };
    if let Some(results) = &store.results {
        let rejected = commit_first(
            results,
            &mut completions,
            |extras| extras.result.as_mut_slice(),
            should_retry,
        )?;
        committed.rejected.extend(rejected);
    }
    let rejected =
        commit_first(&store.client, &mut completions, |extras| &mut extras.staged, should_retry)?;
    committed.rejected.extend(rejected);

    name_recent_samples(&mut completions);
    let mut counted_gates = counted::commit_together(store, &mut completions, should_retry)?;

    // The transactions are moved out for the commit and back afterwards, to avoid copying results.
    let mut txns = Vec::with_capacity(completions.len());
    txns.extend(completions.iter_mut().flat_map(main_transactions).map(std::mem::take));
    let answers = store.client.commit_each(&txns, should_retry);
    let mut answered = txns.into_iter().zip(answers);
    let mut fallbacks = Vec::new();
    committed.samples.reserve(completions.len());
    for completion in &mut completions {
        // The last answer is that of the completion's own transaction.
        let mut verdict = Ok(Verdict::Applied);
        for (slot, (txn, answer)) in main_transactions(completion).zip(&mut answered) {
            counted_gates.extend(counted::gates_in(&txn));
            *slot = txn;
            verdict = answer;
        }
        match verdict {
            Ok(Verdict::Applied) => {
                committed.applied += 1;
                if let Some(line) = &completion.log {
                    line.write(completion.id());
                }
                committed.samples.extend(completion.sample.take());
                if let Some(extras) = completion.extras.take()
                    && !extras.notifications.is_empty()
                {
                    notify(extras.notifications);
                }
            }
            Ok(Verdict::Refused { guard: 0, .. }) => {
                let id = completion.id();
                tracing::warn!(id, "the outcome was refused, because the task has changed hands");
            }
            Ok(Verdict::Refused { .. }) => fallbacks.extend(completion.extras().fallback.take()),
            Err(CommitError::Rejected(error)) => {
                committed.rejected.push((std::mem::take(completion), error));
            }
            Err(CommitError::GaveUp(error)) => return Err(error.into()),
        }
    }

    if let Err(error) = counted::open_if_complete(&store.client, counted_gates) {
        tracing::warn!(%error, "cannot check whether a chord is complete; the cleaner will");
    }

    let answers = store.client.commit_each(&fallbacks, should_retry);
    for (txn, answer) in fallbacks.into_iter().zip(answers) {
        match answer {
            Ok(_) => {}
            Err(CommitError::Rejected(error)) => {
                committed.rejected.push((Completion { txn, ..Completion::default() }, error));
            }
            Err(CommitError::GaveUp(error)) => return Err(error.into()),
        }
    }
    Ok(committed)
}

/// Adds their tasks' ids to the samples that could be listed among the recent outcomes.
fn name_recent_samples(completions: &mut [Completion]) {
    let mut completed = 0;
    for Completion { sample, txn, .. } in completions.iter_mut().rev() {
        let Some(sample) = sample else { continue };
        completed += usize::from(sample.outcome == Outcome::Completed);
        if (completed <= MAX_RECENT || sample.outcome != Outcome::Completed)
            && let Some((id, _)) = txn.guarded_task()
        {
            sample.id = id.into();
        }
    }
}

/// The transactions of a completion that have yet to be applied, its own last.
fn main_transactions(completion: &mut Completion) -> impl Iterator<Item = &mut Txn> {
    let optional = completion.extras.iter_mut().flat_map(|extras| &mut extras.optional);
    optional.chain((!completion.was_shared).then_some(&mut completion.txn))
}

/// Commits the transactions that must come before each completion's own. The completions for which
/// one is rejected are removed from the list and returned.
fn commit_first(
    client: &Client,
    completions: &mut Vec<Completion>,
    select: fn(&mut Extras) -> &mut [Txn],
    should_retry: &mut ShouldRetry<'_>,
) -> Result<Vec<(Completion, StorageError)>> {
    let extras = completions.iter_mut().filter_map(|completion| completion.extras.as_deref_mut());
    let txns: Vec<_> = extras.flat_map(select).map(std::mem::take).collect();
    if txns.is_empty() {
        return Ok(Vec::new());
    }
    let answers = client.commit_each(&txns, should_retry);
    let mut answered = txns.into_iter().zip(answers);
    let mut rejected = Vec::new();
    for mut completion in std::mem::take(completions) {
        let mut rejection = None;
        let slots = completion.extras.as_deref_mut().into_iter().flat_map(select);
        for (slot, (txn, answer)) in slots.zip(&mut answered) {
            *slot = txn;
            match answer {
                Ok(_) => {}
                Err(CommitError::Rejected(error)) => rejection = Some(error),
                Err(CommitError::GaveUp(error)) => return Err(error.into()),
            }
        }
        match rejection {
            Some(error) => rejected.push((completion, error)),
            None => completions.push(completion),
        }
    }
    Ok(rejected)
}

/// The completions to try in place of one that the storage has rejected, in order.
fn failures_in_place_of(
    store: &Store,
    facts: Facts<'_>,
    rejected: &Completion,
    error: &StorageError,
) -> Vec<Completion> {
    let id = rejected.id();
    let removes_task = rejected
        .txn
        .ops()
        .iter()
        .any(|op| matches!(op, Op::Remove { id: removed } if removed == id));
    if !removes_task {
        // It only moves its task, so nothing in it can be too large.
        return Vec::new();
    }
    let stored = match store.client.find(id) {
        Ok(Some(stored)) if Some(stored.token) == rejected.token() => stored,
        // The claim is lost, so nothing is left to commit.
        Ok(_) => return vec![Completion { is_committed: true, ..Completion::default() }],
        Err(error) => {
            tracing::warn!(id, %error, "cannot read a task");
            return Vec::new();
        }
    };
    let fail = |task: &LoadedTask, message: String| {
        let facts = Facts { started: rejected.started, ..facts };
        finish::fail(facts, task, Failure::new(FailureKind::Error, message))
            .and(Txn::new().delete(Progress::key(&task.stored)))
    };
    let mut task = LoadedTask::new(&store.config, stored);
    let with_message = fail(&task, format!("the storage refused its outcome: {error}"));
    // A record includes the task's message, which may itself be what is too large.
    task.stored.task.body.clear();
    let without_message =
        fail(&task, format!("the storage refused its outcome and its arguments: {error}"));
    vec![with_message, without_message]
}
