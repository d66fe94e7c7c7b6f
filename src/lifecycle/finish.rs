//! The end of a task, as one transaction. The task is removed and counted, its record is stored,
//! the steps that depend on it get its outcome, its follow-ups are enqueued, and everything that it
//! held is freed.

use huey_storage::{NewRecord, Txn};

use crate::enqueue::follow_ups::FollowUps;
use crate::format::header::StoredAttempt;
use crate::format::history_key::Part;
use crate::format::record::RecordHeader;
use crate::format::sequence::Sequence;
use crate::format::{keys, tags};
use crate::lifecycle::completion::{Completion, Extras};
use crate::lifecycle::effects::Effects;
use crate::lifecycle::facts::Facts;
use crate::lifecycle::log::LogLine;
use crate::lifecycle::{inputs, permits, requeue, workflow};
use crate::statistics::sample::Outcome;
use crate::task::config::Config;
use crate::task::loaded::LoadedTask;
use crate::types::error::Result;
use crate::types::event::EventKind;
use crate::types::failure::{Failure, FailureKind};
use crate::types::progress::Progress;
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

    let mut extras = None;
    let record = record(facts, task, &effects, &last, result, &mut extras);
    let removal = Txn::finish(task.id(), task.stored.token, keys::count(state), record);
    let completion = Completion {
        sample: facts.sample(task, Outcome::of(state)),
        log: LogLine::finished(&task.stored.task.name, took, failure).map(Box::new),
        extras,
        ..removed(facts, task, removal)
    };
    let completion = completion.and(delete_progress_and_history(task, &effects, Some(state)));
    let outcome = failure.map_or(Ok(result), Err);
    // A task with a history may have added steps at any of its steps or checkpoints.
    let has_added = effects.follow_ups.has_steps || effects.journal.is_some();
    let mut completion =
        free_and_pass_on(completion, facts, task, outcome, has_added && failure.is_none());
    let keep = task.options.keep_time(failure.is_none());
    if !task.header.is_simple() && !keep.is_zero() {
        completion = completion.and(tags::put(&task.header.tags, task.id(), state, Some(keep)));
    }
    completion.add_events(facts.event(task, event, failure));
    if failure.is_some() {
        return completion;
    }
    if !task.header.is_simple() {
        completion = completion.and(note_success(facts, task));
    }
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
    let removal = Txn::new().remove(task.id(), task.stored.token);
    let removal = removal.and(delete_progress_and_history(task, &Effects::default(), None));
    free_and_pass_on(removed(facts, task, removal), facts, task, outcome, false)
}

/// The completion for a transaction that removes a task. It need not free the permits for the task's
/// lock and limit, because the storage frees those under a task's id when the task is removed.
fn removed(facts: Facts<'_>, task: &LoadedTask, removal: Txn) -> Completion {
    let txn = removal.and(permits::clear_once_mark(task));
    Completion { started: facts.started, ..Completion::new(&task.stored, txn) }
}

/// Deletes a task's progress report and its history. The history of a task without a result is left to the cleaner,
/// which keeps it for a retry as long as there is a record.
fn delete_progress_and_history(
    task: &LoadedTask,
    effects: &Effects,
    state: Option<TaskState>,
) -> Txn {
    let has_history = task.header.has_history();
    let has_run_before = has_history
        || task.stored.strikes > 0
        || !task.header.is_simple() && !task.header.attempts.is_empty();
    let txn = match &effects.journal {
        Some(journal) if state == Some(TaskState::Completed) => journal.delete(&task.history_key()),
        _ if has_history => {
            let key = task.history_key();
            match state {
                Some(TaskState::Completed | TaskState::Failed | TaskState::Rejected) => {
                    key.check_now().and(key.leave_calls())
                }
                _ => key.check_now().delete(key.key(Part::Ended, "")),
            }
        }
        _ => Txn::new(),
    };
    if has_run_before || effects.progress.is_some() {
        txn.delete(Progress::key(&task.stored))
    } else {
        txn
    }
}

/// Frees the keys that a task's header names, and gives its outcome to the steps that wait for it.
fn free_and_pass_on(
    mut completion: Completion,
    facts: Facts<'_>,
    task: &LoadedTask,
    outcome: Result<&[u8], &Failure>,
    has_added: bool,
) -> Completion {
    completion.member_result =
        inputs::to_share(facts, task, outcome).filter(|_| !has_added).map(Box::new);
    if completion.member_result.is_none() {
        if task.header.has_dependents() {
            completion = completion.and(inputs::pass_on(facts, task, outcome, has_added));
        }
        completion = completion.and(workflow::count_step(task, TaskState::after(outcome.err())));
    }
    if task.header.is_simple() {
        return completion;
    }
    completion = completion.and(tags::delete(&task.header.tags, task.id(), TaskState::Pending));
    if task.header.chosen {
        completion.txn = completion.txn.delete([keys::CHOSEN, task.id()].concat());
    }
    if let Some(sequence) = task.turn() {
        completion = completion.and(end_turn(sequence, task, outcome.err()));
    }
    // With `unique_for`, the key of a task that has run stays until it expires.
    let keys_to_free =
        task.header.unique.iter().filter(|key| !key.is_window || facts.started.is_none());
    completion
        .and(inputs::discard(task, outcome.is_err()))
        .with_optional(keys_to_free.map(|key| key.free(&task.stored)))
}

/// The storage passes a turn on when its task is removed. This halts the sequence instead if the options
/// say so, and otherwise deletes any mark that says that it is blocked.
fn end_turn(sequence: &Sequence, task: &LoadedTask, failure: Option<&Failure>) -> Txn {
    if task.options.halt_on_failure == Some(true) && TaskState::after(failure) == TaskState::Failed
    {
        sequence.halt(task.id())
    } else if failure.is_some() || !task.header.attempts.is_empty() {
        sequence.unblock()
    } else {
        Txn::new()
    }
}

/// The record to store, unless the options say to keep none. A result for the result storage goes
/// into `extras`, and so does the record for a listener for final failures.
fn record(
    facts: Facts<'_>,
    task: &LoadedTask,
    effects: &Effects,
    last: &StoredAttempt,
    result: &[u8],
    extras: &mut Option<Box<Extras>>,
) -> Option<NewRecord> {
    let Config { sealer, listeners, .. } = facts.config;
    let has_completed = last.failure.is_none();
    let keep = task.options.keep_time(has_completed);
    let is_announced =
        listeners.wants_final_failures() && last.failure.as_ref().is_some_and(is_final_failure);
    if keep.is_zero() && !is_announced {
        return None;
    }

    let mut header = RecordHeader::new(&task.stored, last);
    header.progress = effects.progress.clone();
    if has_completed {
        let children = effects.follow_ups.messages().iter().take(MAX_CHILDREN);
        header.children = children.map(|child| child.public_id().into()).collect();
        header.elsewhere = facts.has_result_storage.then(|| task.stored.token.bits());
    }
    let journal = effects.journal.as_ref().filter(|_| has_completed);
    let timeline = journal.map(|journal| journal.history.timeline()).unwrap_or_default();
    let sealed = header.seal(sealer, &task.stored_task(sealer), result, &timeline);
    if let Some((key, value)) = header.seal_result(sealer, task.id(), result) {
        extras.get_or_insert_default().result = Some(Txn::new().put(key, value, Some(keep)));
    }
    if is_announced {
        let failure = (task.id().into(), sealed.clone());
        extras.get_or_insert_default().notifications.final_failure = Some(failure.into());
    }
    let prefix = keys::record_prefix(TaskState::after(last.failure.as_ref()));
    (!keep.is_zero()).then_some(NewRecord { prefix, value: sealed, ttl: keep })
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
    let (mut plan, events) = follow_ups.finish(facts.config);
    completion.add_events(events);
    if !plan.is_large() {
        return completion.and(plan.store(sealer));
    }
    // They do not fit in one transaction, so they are staged first and released by this one.
    let stage = plan.stage(sealer);
    completion.extras().staged =
        stage.batches.into_iter().map(|batch| batch.and(task.if_unchanged())).collect();
    requeue::or_hand_back(&task.stored, completion.and(stage.accept))
}
