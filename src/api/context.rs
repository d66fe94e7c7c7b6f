//! What a running task can know and reach.

use std::any::Any;
use std::fmt;
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use futures_timer::Delay;

use crate::api::types::{Context, Huey};
use crate::flow::notices::NoticeCache;
use crate::lifecycle::job::Job;
use crate::results::handle::Handle;
use crate::task::call::Call;
use crate::types::error::{Error, Result};
use crate::types::id::TaskId;
use crate::types::progress::Progress;
use crate::types::record::Origin;
use crate::util::sync::locked;

impl Context {
    /// The task's id, which stays the same across retries and crashes.
    pub fn id(&self) -> TaskId {
        self.job().id().into()
    }

    /// The task's name.
    pub fn name(&self) -> &'static str {
        self.job().signature.name
    }

    /// The number of this attempt, from 1. A run that a crash cut short does not count.
    pub fn attempt(&self) -> u32 {
        self.job().attempt()
    }

    /// Whether the task fails for good if this attempt does.
    pub fn is_last_attempt(&self) -> bool {
        self.job().is_last_attempt()
    }

    /// The instance that the task came from. Use it for locks, values, or an enqueue that must
    /// happen at once, whether or not this attempt completes.
    pub fn huey(&self) -> &Huey {
        self.0.worker.huey()
    }

    /// The state of type `T` that the [builder](crate::Builder::state) was given or made.
    ///
    /// # Panics
    ///
    /// If there is no state of type `T`. The panic fails the task.
    #[track_caller]
    pub fn state<T: Any>(&self) -> &T {
        self.0.worker.state()
    }

    /// The time until this attempt's [timeout](crate::Options::timeout), if it has one.
    pub fn time_left(&self) -> Option<Duration> {
        self.0.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Whether the task should return as soon as it can. That is the case if the task has been
    /// revoked, has timed out, has been handed back by a consumer that is stopping, or has been
    /// taken from its consumer. Once this has returned true, the task's return value is not used.
    pub fn is_cancelled(&self) -> bool {
        let notices = self.notices().current();
        let is_revoked = self.job().is_revoked(&notices);
        if is_revoked {
            locked(&self.0.effects).saw_revocation = true;
        }
        is_revoked
            || notices.is_lost(&self.job().stored)
            || self.notices().is_halted()
            || self.is_late()
    }

    /// Completes when [`is_cancelled`](Self::is_cancelled) is true.
    pub async fn cancelled(&self) {
        loop {
            let changed = self.notices().changed.listen();
            if self.is_cancelled() {
                return;
            }
            changed
                .or(Delay::new(
                    self.time_left().unwrap_or(Duration::MAX).min(Duration::from_secs(3600)),
                ))
                .await;
        }
    }

    /// The tick that this run stands for, if a schedule entry enqueued it.
    pub fn tick(&self) -> Option<std::time::SystemTime> {
        self.job().header.tick.map(Into::into)
    }

    /// A header of the call.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers().get(name).map(String::as_str)
    }

    /// All the headers of the call.
    pub fn headers(&self) -> &std::collections::BTreeMap<String, String> {
        &self.job().header.headers
    }

    /// Reports how far the task has come, for [`Handle::progress`]. This does not block, and may
    /// be called as often as is convenient.
    pub fn progress(&self, done: u64, total: u64, message: &str) {
        let progress = Progress::new(done, total, message);
        let report = progress.put(&self.huey().store.config.sealer, &self.job().stored);
        self.0.worker.0.progress.send(self.job().id(), report);
        locked(&self.0.effects).progress = Some(progress);
    }

    /// Enqueues a call or a whole workflow in the commit that completes this task. If this attempt
    /// fails, the call is not enqueued, so a retry does not enqueue it twice. This does not block.
    ///
    /// The handle is useful for its id. Nothing is stored before this task has returned, so do not
    /// wait on it here.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the call has a chosen [`id`](Call::id), or for the same reasons as
    /// [`Huey::enqueue`].
    pub fn enqueue<T>(&self, call: Call<T>) -> Result<Handle<T>> {
        let plan = self.huey().plan(call, Some(&Origin::Task(self.id())))?;
        if plan.main().header.chosen {
            return Err(Error::Invalid(
                "a follow-up is enqueued only once, and takes no id".into(),
            ));
        }
        let receipt = locked(&self.0.effects).follow_ups.add(self.huey().store.client.now(), plan);
        Ok(self.huey().handle_for(receipt))
    }

    pub(crate) fn is_late(&self) -> bool {
        self.time_left().is_some_and(|left| left.is_zero())
    }

    pub(crate) fn notices(&self) -> &NoticeCache {
        &self.0.worker.0.notices
    }

    pub(crate) fn job(&self) -> &Job {
        &self.0.job
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut context = f.debug_struct("Context");
        context.field("name", &self.name()).field("id", &self.id()).finish_non_exhaustive()
    }
}
