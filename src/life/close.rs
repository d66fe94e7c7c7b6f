//! The end of a task, as one transaction: it is removed and counted, its record is kept, its
//! follow-ups are enqueued, the steps that wait for it get its outcome, and all that it held is freed.

use huey_storage::Txn;

use super::log::LogLine;
use super::{Ending, Opened, Report};
use crate::link::locked;
use crate::statistics::Outcome;
use crate::statistics::tally::Sample;
use crate::{EventKind, Failure, FailureKind, Huey, Origin, Progress, TaskState, keys, record};

impl Opened {
    pub(crate) fn close(
        &self,
        huey: &Huey,
        report: Report<'_>,
        outcome: Result<&[u8], Failure>,
    ) -> Ending {
        let (result, last) = (*outcome.as_ref().unwrap_or(&&[][..]), report.attempt(outcome.err()));
        let (failure, id) = (last.failure.as_ref(), self.stored.task.id.as_str());
        let state = TaskState::after(failure);

        let mut ending = self.erase(huey, report, failure.map_or(Ok(result), Err));
        ending.txn = ending.txn.add([keys::COUNTS, state.name()].concat(), 1, None);
        ending.sample = self.sample(huey, report, Outcome::of(state));
        let took = report.finished.since(report.started.unwrap_or(report.finished));
        ending.log = LogLine::ended(&self.stored.task.name, took, failure);
        let keep = self.options.keep_time(failure.is_none());
        let is_mourned = huey.hooks().mourns() && failure.is_some_and(is_final_failure);
        if !keep.is_zero() || is_mourned {
            let is_elsewhere = huey.results.is_some() && failure.is_none();
            let (sealed, elsewhere) = record::seal(huey, self, &last, result, is_elsewhere);
            ending.result = elsewhere.map(|(key, value)| Txn::new().put(key, value, Some(keep)));
            ending.tidings.failed = is_mourned.then(|| (id.into(), sealed.clone()));
            if !keep.is_zero() {
                ending.txn = ending.txn.put([state.prefix(), id].concat(), sealed, Some(keep));
            }
        }
        let ending = self.telling(
            huey,
            ending,
            failure.map_or(EventKind::Complete, Failure::event),
            failure,
        );
        if failure.is_none() { self.follow_up(huey, report, ending) } else { ending }
    }

    /// Removes the task and leaves no trace of it, apart from telling the steps that wait for it.
    pub(crate) fn erase(
        &self,
        huey: &Huey,
        report: Report<'_>,
        outcome: Result<&[u8], &Failure>,
    ) -> Ending {
        let id = &self.stored.task.id;
        let mut txn = Txn::new().remove(id, self.stored.token);
        if self.header.chosen {
            txn = txn.delete([keys::CHOSEN, id].concat());
        }
        let txn = txn.and(self.feed(huey, report.finished, outcome)).and(self.spend_inputs());
        // A window outlives a task that has run.
        let held =
            self.header.unique.iter().filter(|held| !held.is_window || report.started.is_none());
        let beside = held.map(|held| held.free(&self.stored)).collect();
        Ending {
            beside,
            started: report.started,
            ..Ending::of(&self.stored, txn.and(self.forget_progress()).and(self.unmark()))
        }
    }

    fn follow_up(&self, huey: &Huey, report: Report<'_>, mut ending: Ending) -> Ending {
        if let (Some(Origin::Schedule(entry)), pause @ Some(_)) =
            (&self.header.origin, self.header.pause)
        {
            ending.txn = ending.txn.put(
                [keys::RESTING, entry].concat(),
                report.finished.micros().to_string(),
                pause,
            );
        }
        let (plan, events) = std::mem::take(&mut locked(&self.effects).follow_ups).finish(huey);
        ending.tidings.events.extend(events);
        if !plan.is_large() {
            ending.txn = ending.txn.and(plan.pushes(&huey.config.sealer));
            return ending;
        }
        let stage = plan.stage(&huey.config.sealer);
        let own = |batch: Txn| batch.if_token(&self.stored.task.id, self.stored.token);
        ending.stage = stage.batches.into_iter().map(own).collect();
        ending.provided(&self.stored, stage.open)
    }

    pub(super) fn forget_progress(&self) -> Txn {
        match locked(&self.effects).progress {
            Some(_) => Txn::new().delete(Progress::key(&self.stored)),
            None => Txn::new(),
        }
    }

    pub(super) fn sample(
        &self,
        huey: &Huey,
        report: Report<'_>,
        outcome: Outcome,
    ) -> Option<Sample> {
        let (task, at) = (&self.stored.task, report.finished);
        let times =
            report.started.map(|started| (started.since(self.stored.due), at.since(started)));
        let sample = || Sample { id: task.id.clone(), task: task.name.clone(), outcome, at, times };
        huey.config.statistics.then(sample)
    }
}

/// A step that ends with the one before it is not a failure of its own.
fn is_final_failure(failure: &Failure) -> bool {
    !matches!(failure.kind(), FailureKind::Revoked | FailureKind::Cancelled | FailureKind::Upstream)
}
