//! The end of a task, as one transaction. The task is removed and counted, its record is stored,
//! the steps that depend on it get its outcome, its follow-ups are enqueued, and everything that it
//! held is freed.

use huey_storage::Txn;

use crate::enqueue::follow_ups::FollowUps;
use crate::format::keys;
use crate::format::message::StoredAttempt;
use crate::format::record::RecordHeader;
use crate::lifecycle::completion::Completion;
use crate::lifecycle::effects::Effects;
use crate::lifecycle::facts::Facts;
use crate::lifecycle::log::LogLine;
use crate::lifecycle::{inputs, permits, requeue};
use crate::statistics::sample::Outcome;
use crate::task::config::Config;
use crate::task::loaded::LoadedTask;
use crate::types::error::Result;
use crate::types::event::EventKind;
use crate::types::failure::{Failure, FailureKind};
use crate::types::record::Origin;
use crate::types::task_state::TaskState;

/// A record lists at most this many of the task's follow-ups.
const MAX_CHILDREN: usize = 100;

/// Finishes a task that has not run with a failure, such as a revocation.
pub(crate) fn fail(facts: Facts<'_>, task: &LoadedTask, failure: Failure) -> Completion {
    finish(facts, task, Effects::default(), Err(failure))
}

pub(super) fn finish(
    facts: Facts<'_>,
    task: &LoadedTask,
    effects: Effects,
    outcome: Result<&[u8], Failure>,
) -> Completion {
    let result = outcome.as_ref().copied().unwrap_or_default();
    let last = facts.attempt(outcome.err());
    let failure = last.failure.as_ref();
    let state = TaskState::after(failure);
    let took = facts.now.since(facts.started.unwrap_or(facts.now));
    let event = failure.map_or(EventKind::Complete, EventKind::after);

    let mut completion = without_record(facts, task, failure.map_or(Ok(result), Err));
    completion.txn = completion.txn.add([keys::COUNTS, state.name()].concat(), 1, None);
    completion.sample = facts.sample(task, Outcome::of(state));
    completion.log = LogLine::finished(&task.stored.task.name, took, failure).map(Box::new);
    completion.notifications.events.extend(facts.event(task, event, failure));
    add_record(&mut completion, facts, task, &effects, &last, result);
    if failure.is_some() {
        return completion;
    }
    completion.change_txn(|txn| txn.and(note_success(facts, task)));
    if effects.follow_ups.messages().is_empty() {
        return completion;
    }
    add_follow_ups(completion, facts, task, effects.follow_ups)
}

/// Removes a task, frees what it held, and passes its outcome on. It is not counted or recorded.
pub(crate) fn without_record(
    facts: Facts<'_>,
    task: &LoadedTask,
    outcome: Result<&[u8], &Failure>,
) -> Completion {
    // The storage frees the permits under a task's id, for its lock and its limit, when it is removed.
    let mut txn = Txn::new().remove(task.id(), task.stored.token);
    if task.header.chosen {
        txn = txn.delete([keys::CHOSEN, task.id()].concat());
    }
    let txn = txn
        .and(inputs::pass_on(facts, task, outcome))
        .and(inputs::discard(task))
        .and(permits::clear_once_mark(task));
    // With `unique_for`, the key of a task that has run stays until it expires.
    let keys_to_free =
        task.header.unique.iter().filter(|key| !key.is_window || facts.started.is_none());
    Completion {
        optional: keys_to_free.map(|key| key.free(&task.stored)).collect(),
        started: facts.started,
        ..Completion::new(&task.stored, txn)
    }
}

/// Stores the record for as long as the options say. A listener for final failures gets it even if
/// it is not stored.
fn add_record(
    completion: &mut Completion,
    facts: Facts<'_>,
    task: &LoadedTask,
    effects: &Effects,
    last: &StoredAttempt,
    result: &[u8],
) {
    let Config { sealer, listeners, .. } = facts.config;
    let has_completed = last.failure.is_none();
    let keep = task.options.keep_time(has_completed);
    let is_announced =
        listeners.wants_final_failures() && last.failure.as_ref().is_some_and(is_final_failure);
    if keep.is_zero() && !is_announced {
        return;
    }

    let mut header = RecordHeader::new(&task.stored, last);
    header.progress = effects.progress.clone();
    if has_completed {
        let children = effects.follow_ups.messages().iter().take(MAX_CHILDREN);
        header.children = children.map(|child| child.task.id.clone()).collect();
        header.elsewhere = facts.has_result_storage.then(|| task.stored.token.bits());
    }
    let sealed = header.seal(sealer, &task.stored.task, result);
    if let Some((key, value)) = header.seal_result(sealer, task.id(), result) {
        completion.result = Some(Txn::new().put(key, value, Some(keep)));
    }
    if is_announced {
        completion.notifications.final_failure = Some((task.id().into(), sealed.clone()).into());
    }
    if !keep.is_zero() {
        let prefix = keys::record_prefix(TaskState::after(last.failure.as_ref()));
        completion.change_txn(|txn| txn.put([prefix, task.id()].concat(), sealed, Some(keep)));
    }
}

/// A step that ends because an earlier one did has not failed by itself.
fn is_final_failure(failure: &Failure) -> bool {
    !matches!(failure.kind(), FailureKind::Revoked | FailureKind::Cancelled | FailureKind::Upstream)
}

/// Tells a schedule entry with `from_last_success` when its task completed.
fn note_success(facts: Facts<'_>, task: &LoadedTask) -> Txn {
    match (&task.header.origin, task.header.interval_after_success) {
        (Some(Origin::Schedule(entry)), Some(interval)) => {
            let key = [keys::LAST_SUCCESS, entry].concat();
            Txn::new().put(key, facts.now.micros().to_string(), Some(interval))
        }
        _ => Txn::new(),
    }
}

fn add_follow_ups(
    mut completion: Completion,
    facts: Facts<'_>,
    task: &LoadedTask,
    follow_ups: FollowUps,
) -> Completion {
    let sealer = &facts.config.sealer;
    let (plan, events) = follow_ups.finish(facts.config);
    completion.notifications.events.extend(events);
    if !plan.is_large() {
        return completion.and(plan.pushes(sealer));
    }
    // They do not fit in one transaction, so they are staged first and released by this one.
    let stage = plan.stage(sealer);
    completion.staged =
        stage.batches.into_iter().map(|batch| batch.and(task.if_unchanged())).collect();
    requeue::or_hand_back(&task.stored, completion.and(stage.open))
}
