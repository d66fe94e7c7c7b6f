//! The permits that a task must hold while it runs: for its lock, its concurrency and its rate.
//! This module also has the mark that keeps an at-most-once task from starting twice.

use std::time::Duration;

use huey_storage::Txn;

use crate::flow::limit::LimitLines;
use crate::flow::lock::lock_line;
use crate::format::keys;
use crate::format::strikes::MARK_TIME_TO_LIVE;
use crate::lifecycle::job::Job;
use crate::task::loaded::LoadedTask;
use crate::types::policies::Rate;

/// A start counts towards a rate from its admission, for the period and this much more. When the
/// task really starts, it is counted again from then. So time spent waiting for a worker never
/// lets more tasks start than the rate allows.
const MAX_WAIT_FOR_WORKER: Duration = Duration::from_secs(5);
/// Covers the time between counting a start and the first line of the task's function.
const START_MARGIN: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PermitKind {
    Lock,
    Concurrency,
    Rate { period: Duration },
}

pub(super) struct Permit {
    pub kind: PermitKind,
    pub line: String,
    pub capacity: u32,
}

/// The permits that a job needs. Every task takes them in this order, so no two can deadlock.
pub(super) fn needed_by(job: &Job) -> Vec<Permit> {
    let options = &job.options;
    let mut permits = Vec::new();
    if let Some(lock) = &options.lock {
        permits.push(Permit { kind: PermitKind::Lock, line: lock_line(lock), capacity: 1 });
    }
    if options.concurrency.is_none() && options.rate.is_none() {
        return permits;
    }
    let arguments =
        options.limit_by.as_ref().map(|_| job.comparable_arguments()).unwrap_or_default();
    let lines = LimitLines::of_call(job.signature.name, options, &arguments);
    if let Some(capacity) = options.concurrency {
        permits.push(Permit { kind: PermitKind::Concurrency, line: lines.concurrency, capacity });
    }
    if let Some(Rate { starts, period }) = options.rate {
        permits.push(Permit {
            kind: PermitKind::Rate { period },
            line: lines.rate,
            capacity: starts,
        });
    }
    permits
}

impl Permit {
    /// Takes the permit. One that is held under the task's id is freed with its claim.
    pub fn take(&self, job: &Job) -> Txn {
        let Self { line, .. } = self;
        match self.kind {
            PermitKind::Lock => Txn::new().take(
                line,
                job.id(),
                job.options.lock_expires.filter(|time| !time.is_zero()),
            ),
            PermitKind::Concurrency => Txn::new().take(line, job.id(), None),
            PermitKind::Rate { period } => {
                let time_to_live = period.saturating_add(MAX_WAIT_FOR_WORKER);
                Txn::new().release(line, job.id()).take(line, start_holder(job), Some(time_to_live))
            }
        }
    }
}

/// A start must count towards its rate after its task has ended, so it is not held under the id.
fn start_holder(job: &Job) -> String {
    format!("{}\u{1f}{}", job.id(), job.stored.token.bits())
}

fn rate_line(job: &Job) -> Option<(String, Duration)> {
    let period = job.options.rate?.period;
    Some((needed_by(job).pop()?.line, period))
}

/// For a job with a rate: counts its start from now.
pub(crate) fn count_start(job: &Job) -> Option<Txn> {
    let (line, period) = rate_line(job)?;
    Some(Txn::new().take(line, start_holder(job), Some(period.saturating_add(START_MARGIN))))
}

/// Undoes what admission has recorded for a job that will not start after all.
pub(super) fn undo_start(job: &Job) -> Txn {
    match rate_line(job) {
        Some((line, _)) => clear_once_mark(job).release(line, start_holder(job)),
        None => clear_once_mark(job),
    }
}

fn once_mark_key(task: &LoadedTask) -> String {
    [keys::ONCE, task.id()].concat()
}

/// Marks an at-most-once task as started. It is refused if the mark is already there.
pub(super) fn set_once_mark(task: &LoadedTask) -> Txn {
    let key = once_mark_key(task);
    Txn::new().if_key(&key, None).put(key, "", Some(MARK_TIME_TO_LIVE))
}

/// Lets an at-most-once task start again. It is empty for any other task.
pub(super) fn clear_once_mark(task: &LoadedTask) -> Txn {
    if task.is_at_most_once() { Txn::new().delete(once_mark_key(task)) } else { Txn::new() }
}
