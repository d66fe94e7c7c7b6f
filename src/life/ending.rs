//! From an outcome to the transaction that ends the claim. Each is guarded by the claim's token,
//! so a consumer that was presumed dead changes nothing.

use std::time::Duration;

use huey_storage::{Place, Stored, Task, Txn};
use serde::{Deserialize, Serialize};

use super::recovery::{self, MOST_CRASHES};
use super::{Job, Lane, Outcome, Report, Stop, Strikes, aside};
use crate::envelope::Refusal;
use crate::message::{self, Attempt};
use crate::{Failure, FailureKind, Huey, Options, keys, record};

/// How many earlier attempts a message remembers.
const ATTEMPTS_KEPT: usize = 20;

/// How a claim ends.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ending {
    pub txn: Txn,
    /// The size of the claimed body, for the consumer's count of what it holds.
    pub bytes: usize,
}

impl Ending {
    pub(super) fn of(stored: &Stored, txn: Txn) -> Self {
        let suspect = Strikes::from(stored.strikes).is_suspect();
        let txn = if suspect { txn.delete(recovery::mark_key(stored)) } else { txn };
        Self { txn, bytes: stored.task.body.len() }
    }
}

impl Job {
    pub fn end(&self, huey: &Huey, outcome: Outcome, report: Report<'_>) -> Ending {
        let Self { stored, options, .. } = self;
        let (task, id) = (self.definition.name, stored.task.id.as_str());
        let txn = match outcome {
            Ok(result) => {
                tracing::info!(task, id, took = ?report.finished.since(report.started), "completed");
                close(huey, stored, options, &report.attempt(None), &result)
            }
            Err(Stop::Failed(failure)) => self.retry_or_fail(huey, failure, report),
            Err(Stop::TimedOut) => {
                let message = format!("timed out after {:?}", self.timeout().unwrap_or_default());
                self.retry_or_fail(huey, Failure::new(FailureKind::Timeout, message), report)
            }
            Err(Stop::Crashed(how)) if self.strikes().crashes + 1 < MOST_CRASHES => {
                tracing::error!(task, id, how, "crashed, and goes back to its queue");
                recovery::requeue(stored, self.strikes().after_crash())
            }
            Err(Stop::Crashed(how)) => {
                let message = format!("crashed {MOST_CRASHES} times; the last time, {how}");
                self.fail(huey, Failure::new(FailureKind::Crash, message), report)
            }
            Err(Stop::Unreadable(why)) => return aside::unreadable(huey, stored, report, &why),
        };
        Ending::of(stored, txn)
    }

    fn retry_or_fail(&self, huey: &Huey, failure: Failure, report: Report<'_>) -> Txn {
        if self.is_last_attempt() {
            return self.fail(huey, failure, report);
        }
        let (task, id) = (self.definition.name, &self.stored.task.id);
        let wait = self.options.retry_wait(self.header.retried);
        tracing::warn!(task, id, error = format!("{failure:#}"), ?wait, "will be retried");
        self.retry(huey, report.attempt(Some(failure)), wait)
    }

    fn fail(&self, huey: &Huey, failure: Failure, report: Report<'_>) -> Txn {
        let (task, id) = (self.definition.name, &self.stored.task.id);
        tracing::error!(task, id, error = format!("{failure:#}"), "failed");
        close(huey, &self.stored, &self.options, &report.attempt(Some(failure)), b"")
    }

    /// Replaces the task by its next attempt, which goes to the back of its queue.
    fn retry(&self, huey: &Huey, attempt: Attempt, wait: Duration) -> Txn {
        let mut header = self.header.clone();
        header.retried += 1;
        header.attempts.push(attempt);
        header.attempts.drain(..header.attempts.len().saturating_sub(ATTEMPTS_KEPT));
        let Task { id, name, queue, group, priority, .. } = &self.stored.task;
        let next = Task {
            id: id.clone(),
            name: name.clone(),
            queue: Lane::parse(queue).queue.into(),
            group: group.clone(),
            priority: *priority,
            body: Vec::new(),
        };
        let next = message::seal(&huey.config.sealer, next, &header, self.arguments());
        Txn::new().remove(id, self.stored.token).push(next, Place::After(wait))
    }
}

impl Report<'_> {
    fn attempt(self, failure: Option<Failure>) -> Attempt {
        let Self { started, finished, consumer, .. } = self;
        Attempt { started, finished, consumer: consumer.into(), failure }
    }
}

pub(super) fn reject(huey: &Huey, stored: &Stored, report: Report<'_>, why: Refusal) -> Ending {
    let Task { id, name, .. } = &stored.task;
    let failure = Failure::new(FailureKind::Rejected, format!("the message was rejected: {why}"));
    tracing::error!(task = name, id, "{failure}");
    // Nothing in the message is believed, its options included.
    let options = huey.options(None, &Options::new());
    Ending::of(stored, close(huey, stored, &options, &report.attempt(Some(failure)), b""))
}

/// Removes the task, counts how it ended, and keeps its record.
fn close(huey: &Huey, stored: &Stored, options: &Options, last: &Attempt, result: &[u8]) -> Txn {
    let (prefix, counter) = match last.failure.as_ref().map(Failure::kind) {
        None => (keys::DONE, keys::COUNT_COMPLETED),
        Some(FailureKind::Rejected) => (keys::FAILED, keys::COUNT_REJECTED),
        Some(_) => (keys::FAILED, keys::COUNT_FAILED),
    };
    let txn = Txn::new().remove(&stored.task.id, stored.token).add(counter, 1, None);
    let keep = options.keep_time(last.failure.is_none());
    if keep.is_zero() {
        return txn;
    }
    let record = record::seal(&huey.config.sealer, &stored.task, last, result);
    txn.put([prefix, &stored.task.id].concat(), record, Some(keep))
}
