//! From an outcome to what happens next: the task ends, runs again, or goes back to its queue.

use huey_storage::{Capacity, Place, Txn};

use super::log::LogLine;
use super::recovery::{self, MOST_CRASHES};
use super::{Ending, Job, Lane, Opened, Outcome, Report, Stop, aside};
use crate::flow::{group_line, hold};
use crate::message::{self, Attempt, Header};
use crate::{Event, EventKind, Failure, FailureKind, Huey, statistics};

/// How many earlier attempts a message remembers.
const ATTEMPTS_KEPT: usize = 20;

impl Job {
    pub fn end(&self, huey: &Huey, outcome: Outcome, report: Report<'_>) -> Ending {
        let stop = match outcome {
            Ok(result) => return self.close(huey, report, Ok(&result)),
            Err(stop) => stop,
        };
        let (task, id, failure) = (self.definition.name, &self.stored.task.id, self.failure(&stop));
        match stop {
            Stop::Failed(_) | Stop::TimedOut if !self.is_last_attempt() => {
                let wait = self.options.retry_wait(self.header.retried);
                let log = Some(LogLine::retried(task, &failure, wait));
                let place = if wait.is_zero() { Place::Now } else { Place::After(wait) };
                Ending { log, ..self.retry(huey, report, failure, place, true) }
            }
            Stop::Again(place, _) => {
                tracing::info!(task, id, "will run again, as it asked");
                self.retry(huey, report, failure, place, false)
            }
            Stop::Hold(time, _) if !self.stored.task.group.is_empty() => {
                let group = &self.stored.task.group;
                tracing::warn!(task, id, group, ?time, "holds its group");
                let mut ending = self.retry(
                    huey,
                    report,
                    failure,
                    Place::Line(group_line(group), Capacity::Gate),
                    false,
                );
                ending.txn = ending.txn.and(hold(group, Some(time)));
                ending
            }
            Stop::Crashed(how)
                if !self.is_at_most_once() && self.strikes().crashes + 1 < MOST_CRASHES =>
            {
                tracing::error!(task, id, how, "crashed, and goes back to its queue");
                let txn = recovery::requeue(&self.stored, self.strikes().after_crash());
                let sample = self.sample(huey, report, statistics::Outcome::Retried);
                let ending = Ending { sample, ..Ending::of(&self.stored, txn) };
                self.telling(huey, ending, EventKind::Interrupted, None)
            }
            Stop::Unreadable(why) => {
                let mut ending = aside::unreadable(huey, self, report, &why);
                ending.txn = ending.txn.and(self.unmark());
                ending
            }
            _ => self.close(huey, report, Err(failure)),
        }
    }

    /// A stop, as it is recorded.
    pub(crate) fn failure(&self, stop: &Stop) -> Failure {
        match stop {
            Stop::Failed(failure) | Stop::Final(failure) | Stop::Again(_, failure) => {
                failure.clone()
            }
            Stop::Hold(_, failure) if self.stored.task.group.is_empty() => {
                Failure::new(FailureKind::Error, format!("{failure:#}, but it has no `group`"))
            }
            Stop::Hold(_, failure) => failure.clone(),
            Stop::Crashed(how) if self.is_at_most_once() => {
                Failure::new(FailureKind::Crash, format!("it may run at most once, and {how}"))
            }
            Stop::TimedOut => {
                let message = format!("timed out after {:?}", self.timeout().unwrap_or_default());
                Failure::new(FailureKind::Timeout, message)
            }
            Stop::Crashed(how) => {
                let message = format!("crashed {MOST_CRASHES} times; the last time, {how}");
                Failure::new(FailureKind::Crash, message)
            }
            Stop::Unreadable(why) => Failure::new(FailureKind::Error, why),
        }
    }

    fn retry(
        &self,
        huey: &Huey,
        report: Report<'_>,
        why: Failure,
        place: Place,
        is_spent: bool,
    ) -> Ending {
        let mut header = self.header.clone();
        header.retried += u32::from(is_spent);
        header.remember(report.attempt(Some(why.clone())));
        let is_later = matches!(place, Place::At(_) | Place::After(_));
        let mut ending = self.replace(huey, header, place);
        (ending.txn, ending.started) = (ending.txn.and(self.unmark()), report.started);
        let outcome =
            if is_spent { statistics::Outcome::Retried } else { statistics::Outcome::Postponed };
        ending.sample = self.sample(huey, report, outcome);
        let kinds = [
            is_spent.then(|| why.event()),
            Some(EventKind::Retrying),
            is_later.then_some(EventKind::Scheduled),
        ];
        for kind in kinds.into_iter().flatten() {
            ending = self.telling(huey, ending, kind, Some(&why));
        }
        ending
    }
}

impl Opened {
    /// Stores the task again with another header, at the back of `place`.
    pub(super) fn replace(&self, huey: &Huey, mut header: Header, place: Place) -> Ending {
        let txn = self.removal(&mut header);
        let mut next =
            message::seal(&huey.config.sealer, &self.stored.task, &header, self.arguments());
        if Lane::parse(&next.queue).addressee().is_none() {
            next.queue = Lane::parse(&next.queue).queue.into();
        }
        Ending::of(&self.stored, txn.push(next, place).and(self.forget_progress()))
    }

    /// Removes the task, so that it can be stored again with `header`.
    pub(super) fn removal(&self, header: &mut Header) -> Txn {
        let txn = Txn::new().remove(&self.stored.task.id, self.stored.token);
        // The outcomes that it waited for are among its arguments now.
        match header.waits.take_if(|waits| waits.read) {
            Some(_) => txn.and(self.spend_inputs()),
            None => txn,
        }
    }

    pub(super) fn telling(
        &self,
        huey: &Huey,
        mut ending: Ending,
        kind: EventKind,
        why: Option<&Failure>,
    ) -> Ending {
        if huey.hooks().listens() {
            let event = Event::of(kind, &self.stored.task, self.attempt());
            ending.tidings.events.push(Event { failure: why.cloned(), ..event });
        }
        ending
    }
}

impl Header {
    pub(crate) fn remember(&mut self, attempt: Attempt) {
        self.attempts.push(attempt);
        self.attempts.drain(..self.attempts.len().saturating_sub(ATTEMPTS_KEPT));
    }
}

impl Report<'_> {
    pub(super) fn attempt(self, failure: Option<Failure>) -> Attempt {
        let Self { started, finished, consumer, .. } = self;
        Attempt { started, finished, consumer: consumer.into(), failure }
    }
}

impl Failure {
    pub(super) fn event(&self) -> EventKind {
        match (self.kind(), self.origin().kind()) {
            (FailureKind::Timeout, _) => EventKind::Timeout,
            (FailureKind::Locked, _) => EventKind::Locked,
            (FailureKind::Revoked, _) => EventKind::Revoked,
            (FailureKind::Expired, _) => EventKind::Expired,
            (_, FailureKind::Cancelled | FailureKind::Revoked | FailureKind::Expired) => {
                EventKind::Cancelled
            }
            _ => EventKind::Error,
        }
    }
}
