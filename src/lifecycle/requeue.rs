//! Claims that end without finishing their task: it is handed back, parked, stored again with
//! another header, or taken from a dead consumer.

use huey_storage::{Capacity, Place, Stored, Txn};

use crate::format::header::Header;
use crate::format::strikes::Strikes;
use crate::format::subqueue::Subqueue;
use crate::format::{message, strikes};
use crate::lifecycle::completion::Completion;
use crate::lifecycle::job::{Job, WaitingPlace};
use crate::lifecycle::{inputs, permits};
use crate::task::config::Config;
use crate::task::loaded::LoadedTask;

/// Returns a task to its place in its queue. That spends no retry.
pub(crate) fn hand_back(stored: &Stored) -> Completion {
    Completion { is_hand_back: true, ..with_strikes(stored, stored.strikes.into()) }
}

/// Returns a task to its place in its queue, with another count of crashes.
pub(super) fn with_strikes(stored: &Stored, strikes: Strikes) -> Completion {
    Completion::new(
        stored,
        message::requeue(stored, &stored.task.queue, Place::Now, strikes.into()),
    )
}

/// Hands back a job that was admitted but has not started.
pub(crate) fn hand_back_admitted(job: &Job) -> Completion {
    let undo_start = permits::undo_start(job);
    let mut completion = hand_back_to(job, job.waiting_place.as_deref());
    let fallback = &mut completion.extras().fallback;
    *fallback = fallback.take().map(|txn| txn.and(undo_start.clone()));
    completion.and(undo_start)
}

/// A task with a limit goes back to the head of that limit's line. In its queue it would have no
/// permit, and the tasks that are parked on the line would overtake it.
pub(super) fn hand_back_to(job: &Job, place: Option<&WaitingPlace>) -> Completion {
    let Some(WaitingPlace { line, capacity, if_current }) = place else {
        return hand_back(&job.stored);
    };
    let parked = park(job, line.clone(), Capacity::Limit(*capacity), 0);
    or_hand_back(&job.stored, parked.and(if_current.clone()))
}

/// Parks a job on a line. It keeps only the first `permits_kept` of its permits.
pub(super) fn park(job: &Job, line: String, capacity: Capacity, permits_kept: usize) -> Completion {
    let Stored { task, token, strikes, .. } = &job.stored;
    let txn = Txn::new()
        .requeue(&task.id, *token, &task.queue, Place::Line(line, capacity), *strikes)
        .and(release_permits(job, permits_kept));
    Completion { is_hand_back: true, ..Completion::new(&job.stored, txn) }
}

/// Releases all but the first `kept` of a job's permits. The storage does not do that for a task that is parked.
pub(super) fn release_permits(job: &Job, kept: usize) -> Txn {
    let permits = permits::needed_by(job).into_iter().skip(kept);
    permits.fold(Txn::new(), |txn, permit| txn.release(permit.line, job.id()))
}

/// Makes the task go back to its queue if a guard other than the token refuses `completion`.
pub(super) fn or_hand_back(stored: &Stored, mut completion: Completion) -> Completion {
    completion.extras().fallback = Some(hand_back(stored).txn);
    completion
}

/// Stores a task again with another header, at the back of `place`. An ordered task keeps its turn.
pub(super) fn store_again(
    config: &Config,
    task: &LoadedTask,
    mut header: Header,
    place: Place,
) -> Completion {
    let removal = remove_for_new_header(task, &mut header);
    let mut next =
        message::seal(&config.sealer, &task.stored.task, &header, &task.stored_arguments());
    let subqueue = Subqueue::parse(&next.queue);
    // This consumer could read the task, so it is no longer set aside.
    if subqueue.set_aside_task().is_some() {
        next.queue = subqueue.queue.into();
    }
    let turn = task.turn().map(|sequence| sequence.give_turn(task.id())).unwrap_or_default();
    Completion::new(&task.stored, removal.push(next, place).and(turn))
}

/// Removes a task so that it can be stored again with `header`. Inputs that have been read are
/// among its arguments by now, so they are usually dropped from the storage and from the header.
pub(super) fn remove_for_new_header(task: &LoadedTask, header: &mut Header) -> Txn {
    let removal = Txn::new().remove(task.id(), task.stored.token);
    match header.dependencies.take_if(|dependencies| !dependencies.needs_inputs()) {
        Some(_) => {
            header.shared_gate = None;
            removal.and(inputs::discard(task, false))
        }
        None => removal,
    }
}

/// Returns a dead consumer's task to its queue, unless that consumer has renewed its lease after
/// all. `start_mark` is the task's stored start mark, which only a suspect has. `has_advanced` says
/// that the task has made progress under this claim.
pub(crate) fn recover(stored: &Stored, start_mark: Option<&[u8]>, has_advanced: bool) -> Txn {
    let old = Strikes::from(stored.strikes);
    let ran_alone = start_mark == Some(&strikes::start_mark(stored, true));
    let ran_beside_others = start_mark == Some(&strikes::start_mark(stored, false));
    let new = if has_advanced {
        Strikes::default()
    } else if ran_alone {
        old.after_crash()
    } else if ran_beside_others || !old.is_suspect() {
        old.after_death()
    } else {
        // A suspect without a mark had not started.
        old
    };
    with_strikes(stored, new).txn.if_key(&stored.place, None)
}
