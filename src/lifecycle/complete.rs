//! Decides what follows from an attempt: the task finishes, is retried, or goes back to its queue.

use std::time::Duration;

use huey_storage::{Capacity, Op, Place, Txn};

use crate::flow::group;
use crate::flow::group::group_line;
use crate::format::header::Header;
use crate::format::history::AfterFailure;
use crate::format::history_key::Part;
use crate::format::strikes::{self, MAX_CRASHES};
use crate::lifecycle::completion::Completion;
use crate::lifecycle::effects::Effects;
use crate::lifecycle::facts::Facts;
use crate::lifecycle::job::Job;
use crate::lifecycle::log::LogLine;
use crate::lifecycle::{finish, permits, requeue, suspend, unroutable};
use crate::statistics::sample::Outcome;
use crate::types::control::{RunError, RunResult};
use crate::types::event::EventKind;
use crate::types::failure::{Failure, FailureKind};
use crate::types::progress::Progress;

/// The completion of a job's claim, given how its attempt ended.
pub(crate) fn complete(
    facts: Facts<'_>,
    job: &Job,
    effects: Effects,
    result: RunResult,
) -> Completion {
    let mut completion = match result {
        Ok(result) => finish::finish(facts, job, effects, Ok(&result)),
        Err(error) if effects.journal.is_some() => {
            after_error_with_history(facts, job, effects, error)
        }
        Err(error) => after_error(facts, job, effects, error),
    };
    let may_make_ready =
        |op: &Op| matches!(op, Op::Push { .. } | Op::Release { .. } | Op::Resize { .. });
    completion.may_start_others |= job.options.lock.is_some()
        || job.options.concurrency.is_some()
        || job.header.has_dependents()
        || job.turn().is_some()
        || (!completion.txn.is_compact() && completion.txn.ops().iter().any(may_make_ready));
    completion
}

/// Like [`complete`], for a job whose function has not been called in this process.
pub(crate) fn abort(facts: Facts<'_>, job: &Job, error: RunError) -> Completion {
    after_error(facts, job, Effects::default(), error)
}

/// Like [`abort`], for a job whose worker process was lost. That process may have written to the task's history.
/// `advanced` is the value of the history's [`Part::Advanced`] key, which was read after the loss.
pub(crate) fn abort_lost(
    facts: Facts<'_>,
    job: &Job,
    error: RunError,
    advanced: Option<Vec<u8>>,
) -> Completion {
    let (mut current, key) = (job.clone(), job.history_key());
    if advanced.is_some() {
        current.task.mark_history(&facts.config.sealer);
    }
    if advanced == Some(strikes::progress_mark(&job.stored)) {
        current.task.stored.strikes = 0;
    }
    let if_as_read = Txn::new()
        .if_key(key.key(Part::Advanced, ""), advanced)
        .if_key(key.key(Part::Result, ""), None);
    requeue::or_hand_back(&job.stored, abort(facts, &current, error).and(if_as_read))
}

fn after_error_with_history(
    facts: Facts<'_>,
    job: &Job,
    mut effects: Effects,
    error: RunError,
) -> Completion {
    let (sealer, journal) = (&facts.config.sealer, effects.journal());
    let error = match error {
        RunError::Failed(failure) if journal.has_final_failure() => RunError::Final(failure),
        error => error,
    };
    let has_failed = !matches!(error, RunError::Suspended);
    let run_again = has_failed.then(|| journal.decide(sealer, AfterFailure::RunsAgain));
    let may_have_result = journal.may_have_result;
    let mut job = job.clone();
    if journal.may_have_written && !job.header.has_history() {
        job.task.mark_history(sealer);
    }
    let completion = after_error(facts, &job, effects, error).and(run_again.unwrap_or_default());
    if may_have_result { unless_completed(&job, completion) } else { completion }
}

/// Hands the task back instead if it has completed in the application's transaction. Its next run finds that result.
pub(super) fn unless_completed(job: &Job, completion: Completion) -> Completion {
    let mut completion =
        completion.and(Txn::new().if_key(job.history_key().key(Part::Result, ""), None));
    completion.extras().fallback =
        Some(requeue::hand_back(&job.stored).txn.and(permits::clear_once_mark(job)));
    completion
}

fn after_error(facts: Facts<'_>, job: &Job, mut effects: Effects, error: RunError) -> Completion {
    let failure = failure_of(job, &error);
    let task = job.signature.name;
    let id = job.id();
    let group = &job.stored.task.group;
    let spend_retry = |place, wait| {
        let log = Some(LogLine::retried(task, &failure, wait).into());
        Completion { log, ..retry(facts, job, &failure, place, Cost::OneRetry) }
    };
    let completion = match error {
        RunError::Suspended => suspend::suspend(facts, job, effects.journal()),
        RunError::Failed(_) | RunError::TimedOut if !job.is_last_attempt() => {
            let wait = job.options.retry_wait(job.header.retried);
            let place = if wait.is_zero() { Place::Now } else { Place::After(wait) };
            spend_retry(place, wait)
        }
        RunError::FailedWithDelay(place, _) if !job.is_last_attempt() => {
            let wait = match place {
                Place::After(delay) => delay,
                Place::At(time) => time.since(facts.now),
                Place::Now | Place::Line(..) => Duration::ZERO,
            };
            spend_retry(place, wait)
        }
        RunError::Retry(place, _) => {
            tracing::info!(task, id, "will run again, as it asked");
            retry(facts, job, &failure, place, Cost::Free)
        }
        RunError::HoldGroup(time, _) if !group.is_empty() => {
            tracing::warn!(task, id, group, ?time, "holds its group");
            let gate = Place::Line(group_line(group), Capacity::Gate);
            retry(facts, job, &failure, gate, Cost::Free).and(group::hold(group, Some(time)))
        }
        RunError::Crashed(how)
            if !job.is_at_most_once() && job.strikes().crashes + 1 < MAX_CRASHES =>
        {
            tracing::error!(task, id, how, "crashed, and goes back to its queue");
            let mut completion = requeue::with_strikes(&job.stored, job.strikes().after_crash());
            completion.sample = facts.sample(job, Outcome::Retried);
            completion.with_event(facts.event(job, EventKind::Interrupted, None))
        }
        RunError::Unreadable(why) => {
            unroutable::set_aside_unreadable(facts, job, &why).and(permits::clear_once_mark(job))
        }
        // The error is final, or the task has no retries or crashes left.
        _ => return finish::finish(facts, job, effects, Err(failure)),
    };
    // The last report may not have been written yet.
    let report = |it: Progress| it.put(&facts.config.sealer, &job.stored, job.header.created());
    completion.and(effects.progress.map(report).unwrap_or_default())
}

/// The failure that is recorded for an error.
pub(crate) fn failure_of(job: &Job, error: &RunError) -> Failure {
    match error {
        RunError::HoldGroup(_, failure) if job.stored.task.group.is_empty() => {
            Failure::new(FailureKind::Error, format!("{failure:#}, but it has no `group`"))
        }
        RunError::Failed(failure)
        | RunError::FailedWithDelay(_, failure)
        | RunError::Final(failure)
        | RunError::Retry(_, failure)
        | RunError::HoldGroup(_, failure) => failure.clone(),
        RunError::TimedOut => {
            let message = format!("timed out after {:?}", job.timeout().unwrap_or_default());
            Failure::new(FailureKind::Timeout, message)
        }
        RunError::Crashed(how) if job.is_at_most_once() => {
            Failure::new(FailureKind::Crash, format!("it may run at most once, and {how}"))
        }
        RunError::Crashed(how) => {
            let message = format!("crashed {MAX_CRASHES} times; the last time, {how}");
            Failure::new(FailureKind::Crash, message)
        }
        RunError::Unreadable(why) => Failure::new(FailureKind::Error, why),
        RunError::Suspended => Failure::new(FailureKind::Error, "the task will go on later"),
    }
}

/// Whether running a task again counts against its `retries`.
#[derive(Clone, Copy, PartialEq)]
enum Cost {
    OneRetry,
    Free,
}

/// Stores the task again at `place`, with this attempt added to its header.
fn retry(facts: Facts<'_>, job: &Job, failure: &Failure, place: Place, cost: Cost) -> Completion {
    retry_with(facts, job, Header::clone(&job.header), failure, place, cost)
}

/// Runs an item again at no cost to it, in a batch of at most `max_batch` items.
pub(crate) fn retry_in_smaller_batch(
    facts: Facts<'_>,
    job: &Job,
    error: &RunError,
    max_batch: u32,
) -> Completion {
    let header = Header { max_batch: Some(max_batch), ..Header::clone(&job.header) };
    let failure = match error {
        RunError::Crashed(how) => Failure::new(FailureKind::Crash, how),
        _ => failure_of(job, error),
    };
    retry_with(facts, job, header, &failure, Place::Now, Cost::Free)
}

fn retry_with(
    facts: Facts<'_>,
    job: &Job,
    mut header: Header,
    failure: &Failure,
    place: Place,
    cost: Cost,
) -> Completion {
    header.add_attempt(facts.attempt(Some(failure.clone())));
    let mut events = vec![EventKind::Retrying];
    let mut outcome = Outcome::Postponed;
    if cost == Cost::OneRetry {
        header.retried += 1;
        events.insert(0, EventKind::after(failure));
        outcome = Outcome::Retried;
    }
    if matches!(place, Place::At(_) | Place::After(_)) {
        events.push(EventKind::Scheduled);
    }

    let mut completion =
        requeue::store_again(facts.config, job, header, place).and(permits::clear_once_mark(job));
    if let Some(sequence) = job.turn() {
        completion = completion.and(sequence.block(job.id()));
    }
    completion.started = facts.started;
    completion.sample = facts.sample(job, outcome);
    let events = events.into_iter().filter_map(|kind| facts.event(job, kind, Some(failure)));
    completion.add_events(events);
    completion
}
