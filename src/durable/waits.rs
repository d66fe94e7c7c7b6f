//! Sleeps, and waits for signals. The time at which each ends is recorded when it is first reached, so a later run does
//! not start it again.

use std::time::Duration;

use huey_storage::{Time, Txn};
use serde::de::DeserializeOwned;

use crate::durable::operation::{Named, Operation};
use crate::durable::values;
use crate::format::history::{AfterFailure, Entry};
use crate::lifecycle::journal::Wait;
use crate::types::error::{Error, Result};
use crate::types::failure::{Failure, FailureKind};

pub(crate) async fn sleep(named: Result<Named>, duration: Duration) -> Result<()> {
    let mut sleep = named?.begin().await?;
    let now = sleep.set_end_if_new(duration).await?;
    if sleep.is_new {
        sleep.record(Txn::new(), None).await?;
    }
    match sleep.time_to_wait(now).await? {
        Some(wait) => Err(sleep.wait(wait).await),
        None => Ok(()),
    }
}

pub(crate) async fn wait_for_signal<T: DeserializeOwned>(
    named: Result<Named>,
    timeout: Duration,
) -> Result<Option<T>> {
    let mut wait = named?.begin().await?;
    let (recorder, history_key) = (wait.recorder.clone(), wait.recorder.job().history_key());
    let last = recorder
        .journal(|journal| journal.history.entries.get(&wait.key).cloned())
        .unwrap_or_default();
    wait.entry.skipped = last.skipped;
    let has_failed_here = last.after_failure == AfterFailure::RunsAgain;
    let mut may_skip = has_failed_here && wait.may_skip_signal(&last);
    while wait.entry.finished.is_none() {
        let (signal, if_none_since, next, is_fresh) = recorder.journal(|journal| {
            let history = &journal.history;
            let signal = history.signal_for(&wait.entry.name, wait.entry.count).cloned();
            let next = history_key.signal(history.signal_count);
            (signal, history.if_no_new_signal(&history_key), next, journal.are_signals_fresh)
        });
        if let Some(signal) = signal {
            match values::decode(&signal) {
                Ok(value) => {
                    if has_failed_here {
                        wait.record(Txn::new(), None).await?;
                    }
                    return Ok(Some(value));
                }
                Err(error) if std::mem::take(&mut may_skip) => {
                    wait.skip_signal(&error).await?;
                    continue;
                }
                Err(error) => return wait.note_unreadable_signal().await.and(Err(error)),
            }
        }
        if !is_fresh {
            recorder.read_signals().await?;
            continue;
        }
        let now = wait.set_end_if_new(timeout).await?;
        if let Some(time) = wait.time_to_wait(now).await? {
            if wait.is_new || now.is_some() {
                wait.record(Txn::new(), None).await?;
            }
            return Err(wait.wait(Wait { key: Some(next), ..time }).await);
        }
        wait.time_out(if_none_since).await?;
    }
    Ok(None)
}

impl Operation {
    /// Whether this run may skip the signal that an earlier one could not read. `last` is the entry of that run.
    /// An operator must have retried the task since. Later waits would get other signals than before, so a task that
    /// has ever come further skips nothing.
    fn may_skip_signal(&self, last: &Entry) -> bool {
        last.restarts != self.recorder.job().header.restarts
            && !self.recorder.journal(|journal| journal.history.has_passed(last))
    }

    async fn skip_signal(&mut self, error: &Error) -> Result<()> {
        tracing::warn!("skipped a signal: {error}");
        self.entry.skipped += 1;
        self.record(Txn::new(), None).await.map(drop)
    }

    /// Finishes the wait without a signal. If one has come meanwhile, the wait stays unfinished.
    async fn time_out(&mut self, if_no_new_signal: Txn) -> Result<()> {
        self.entry.finished = Some(self.recorder.store().client.now());
        self.entry.failure = Some(Failure::new(FailureKind::Timeout, "no signal came in time"));
        if self.record(if_no_new_signal, None).await?.is_some() {
            (self.entry.finished, self.entry.failure) = (None, None);
        }
        Ok(())
    }

    /// If the task fails now, the run after an operator's retry may skip the signal.
    async fn note_unreadable_signal(&mut self) -> Result<()> {
        self.entry.restarts = self.recorder.job().header.restarts;
        if self.is_new {
            self.check_room()?;
            self.record(Txn::new(), None).await?;
        }
        self.note_failure().await;
        Ok(())
    }

    /// Returns the storage's time, if it had to be read.
    async fn set_end_if_new(&mut self, duration: Duration) -> Result<Option<Time>> {
        if self.entry.until.is_some() {
            return Ok(None);
        }
        self.check_room()?;
        let now = self.recorder.storage_time().await?;
        self.entry.until = Some(now + duration);
        Ok(Some(now))
    }
}
