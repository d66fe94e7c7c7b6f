//! What steps, sleeps, waits and calls have in common: how each is named, begins, is recorded and waits.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use futures_lite::future::yield_now;
use huey_storage::{Time, Txn};

use crate::durable::recorder::{Mode, Recorder, Tasks};
use crate::durable::step_scope;
use crate::format::history::{AfterFailure, Entry, MAX_BYTES, MAX_ENTRIES};
use crate::lifecycle::journal::Wait;
use crate::types::control::RunError;
use crate::types::error::{Error, Result};
use crate::types::failure::Failure;
use crate::types::names::check_name;
use crate::types::timeline::TimelineKind;
use crate::util::sync::locked;

/// An operation that has its count, and has not begun. An async one gets that when its future is made, so the count
/// does not depend on the order in which futures are polled.
pub(crate) struct Named {
    recorder: Recorder,
    entry: Entry,
}

/// An operation that is under way.
pub(super) struct Operation {
    pub recorder: Recorder,
    pub key: String,
    /// What the history has, or else a new entry.
    pub entry: Entry,
    pub is_new: bool,
    /// Its number within this attempt.
    number: usize,
    is_waiting: bool,
}

impl Recorder {
    pub fn name(self, kind: TimelineKind, name: &str) -> Result<Named> {
        self.check_allowed(kind)?;
        if kind != TimelineKind::Checkpoint {
            check_name(&format!("name of a {kind}"), name)?;
        }
        let count = self.journal(|journal| {
            if kind == TimelineKind::Checkpoint {
                journal.checkpoints += 1;
                return Some(0);
            }
            let (next, checkpoints) =
                journal.counts.entry((kind, name.into())).or_insert((0, journal.checkpoints));
            (*checkpoints == journal.checkpoints)
                .then(|| std::mem::replace(next, next.saturating_add(1)))
        });
        // A run that starts from the checkpoint counts from 0 again, so it would get the value of the earlier one.
        let count = count.ok_or_else(|| {
            self.fail(Error::Invalid(format!(
                "the {kind} {name:?} comes both before and after a checkpoint; \
                 give each its own name, or leave out the checkpoint"
            )))
        })?;
        Ok(Named {
            entry: Entry { kind, name: name.into(), count, ..Entry::default() },
            recorder: self,
        })
    }

    pub(super) fn check_allowed(&self, what: impl std::fmt::Display) -> Result<()> {
        if self.job().signature.is_batch {
            return Err(Error::Invalid(format!(
                "a batch has no history, so it cannot have a {what}"
            )));
        }
        if step_scope::is_inside() {
            return Err(Error::Invalid(format!(
                "a {what} cannot be inside a step; put it before or after"
            )));
        }
        Ok(())
    }
}

impl Named {
    pub(super) async fn begin(self) -> Result<Operation> {
        let Self { recorder, entry } = self;
        // An async operation may have been made outside the step that polls it.
        recorder.check_allowed(entry.kind)?;
        let key = recorder.job().history_key().entry(entry.kind, &entry.name, entry.count);
        let (sealer, started) = (&recorder.store().config.sealer, recorder.store().client.now());
        let (number, stored, handled) = {
            let mut effects = locked(recorder.task.effects());
            if effects.has_ended || effects.journal().ending.is_some() {
                return Err(Error::Interrupted);
            }
            let journal = effects.journal();
            journal.begun += 1;
            journal.busy += 1;
            let stored = journal.history.entries.get(&key);
            let stored = stored.filter(|it| it.after_failure != AfterFailure::RunsAgain).cloned();
            // One that an earlier run has begun is beside the failure, and does not follow from it.
            let handled = stored.is_none().then(|| journal.decide(sealer, AfterFailure::Handled));
            (journal.begun, stored, handled.unwrap_or_default())
        };
        let is_new = stored.is_none();
        let entry = stored.unwrap_or(Entry { position: number, started, ..entry });
        let operation = Operation { recorder, key, entry, is_new, number, is_waiting: false };
        // This operation may undo what a failed step was for, so that step must not succeed in a later run.
        if !handled.ops().is_empty() {
            operation.recorder.commit(operation.recorder.guarded(handled, false), None).await?;
        }
        Ok(operation)
    }
}

impl Operation {
    /// Must be called before anything new is done. It ends the attempt if the task should not go on here.
    pub async fn check_may_go_on(&mut self) -> Result<()> {
        let recorder = self.recorder.clone();
        if recorder.task.must_end() {
            return Err(recorder.hand_back());
        }
        // A suspect that has made progress is stored as cleared, so that its consumer can run other tasks again.
        let is_cleared =
            recorder.job().strikes().is_suspect() && recorder.journal(|it| it.has_advanced());
        if recorder.task.is_stopping() || is_cleared {
            return Err(self.wait(Wait::default()).await);
        }
        Ok(())
    }

    /// Fails the task if its history has no room for this entry.
    pub fn check_room(&self) -> Result<()> {
        let (entries, bytes) = self.recorder.journal(|journal| {
            let history = &journal.history;
            let is_added = !history.entries.contains_key(&self.key);
            (history.entries.len() + usize::from(is_added), history.bytes + self.entry.value.len())
        });
        let limit = match (entries > MAX_ENTRIES, bytes > MAX_BYTES) {
            (true, _) => format!("{MAX_ENTRIES} steps, sleeps, waits and calls"),
            (_, true) => format!("{MAX_BYTES} bytes of values"),
            _ => return Ok(()),
        };
        let remedy = "use checkpoints in place of steps, or go on in a new task";
        Err(self
            .recorder
            .fail(Error::Invalid(format!("a task's history can have at most {limit}; {remedy}"))))
    }

    /// Stores the entry, together with `more` and any tasks. Returns the index of a guard of those, counted from 1,
    /// if one has refused that.
    pub async fn record(&self, more: Txn, tasks: Option<Tasks>) -> Result<Option<usize>> {
        // If this future is dropped during the commit, the key must still be deleted with the history.
        self.recorder.journal(|journal| journal.history.keys.insert(self.key.clone()));
        let txn = more.and(self.entry.put(&self.recorder.store().config.sealer, &self.key));
        let refusal = self.recorder.commit(self.recorder.guarded(txn, true), tasks).await?;
        if refusal.is_none() {
            self.note_recorded();
        }
        Ok(refusal)
    }

    pub fn note_recorded(&self) {
        self.recorder.journal(|journal| {
            journal.history.insert(self.key.clone(), self.entry.clone());
            journal.has_new_entry = true;
        });
    }

    /// The error for a failure of this step or call.
    pub async fn failed(&self, failure: Failure) -> Error {
        self.note_failure().await;
        Error::Failed(failure)
    }

    /// Notes that the task is about to get an error. What it does next decides whether this operation runs again.
    pub async fn note_failure(&self) {
        // The operations that are joined with this one begin first, so that they do not count as handling it.
        yield_now().await;
        if self.entry.after_failure != AfterFailure::Handled {
            self.recorder.journal(|journal| {
                journal.history.insert(self.key.clone(), self.entry.clone());
                journal.undecided.push(self.key.clone());
            });
        }
    }

    /// Returns the wait for the entry's time, or `None` if the storage's clock has reached that. `now` is that clock,
    /// if it has just been read.
    pub async fn time_to_wait(&self, now: Option<Time>) -> Result<Option<Wait>> {
        let recorder = &self.recorder;
        let reached = recorder.journal(|journal| journal.reached).max(recorder.job().stored.due);
        let Some(until) = self.entry.until.filter(|until| *until > reached) else {
            return Ok(None);
        };
        let now = match now {
            Some(now) => now,
            None => recorder.storage_time().await?,
        };
        let local_until = recorder.store().client.now() + until.since(now);
        Ok((until > now).then(|| Wait { until: Some(until), local_until, ..Wait::default() }))
    }

    /// Suspends a sync task, and returns the error that it must pass on. In an async task this is pending until the
    /// attempt has ended, so that the steps which run beside it can finish first.
    pub async fn wait(&mut self, wait: Wait) -> Error {
        let (recorder, number) = (&self.recorder, self.number);
        recorder.journal(|journal| journal.waits.insert(number, wait));
        if recorder.mode == Mode::Blocking {
            return recorder.end_with(RunError::Suspended);
        }
        self.leave(true);
        self.is_waiting = true;
        poll_fn(|context| {
            let mut effects = locked(self.recorder.task.effects());
            if effects.has_ended {
                return Poll::Ready(Error::Interrupted);
            }
            if let Some(wait) = effects.journal().waits.get_mut(&number) {
                wait.waker = Some(context.waker().clone());
            }
            Poll::Pending
        })
        .await
    }

    /// Stops counting this operation as under way. If its future is dropped, the task no longer waits for it.
    fn leave(&self, keeps_wait: bool) {
        let mut effects = locked(self.recorder.task.effects());
        let journal = effects.journal();
        journal.busy = journal.busy.saturating_sub(usize::from(!self.is_waiting));
        if !keeps_wait && journal.ending.is_none() {
            journal.waits.remove(&self.number);
        }
        if journal.is_idle() {
            effects.waker.iter().for_each(Waker::wake_by_ref);
        }
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        self.leave(false);
    }
}
