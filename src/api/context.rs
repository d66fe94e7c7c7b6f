//! What a running task can know and reach.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use futures_timer::Delay;

use crate::admin::workflow::handle::Workflow;
use crate::api::types::{Context, ContextData, Huey};
use crate::durable::recorder::RunningTask;
use crate::durable::step::NO_FOLLOW_UPS;
use crate::durable::step_scope;
use crate::enqueue::follow_ups::FollowUp;
use crate::flow::notices::NoticeCache;
use crate::lifecycle::effects::Effects;
use crate::lifecycle::job::Job;
use crate::results::handle::Handle;
use crate::results::status::ResultReader;
use crate::store::Store;
use crate::task::call::Call;
use crate::types::control::RunResult;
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
    /// revoked, belongs to a cancelled workflow, has timed out, has been handed back by a consumer that is stopping, or has been
    /// taken from its consumer. Once this has returned true, the task's return value is not used.
    pub fn is_cancelled(&self) -> bool {
        let Some(is_revoked) = self.0.cancellation() else { return false };
        let mut effects = locked(&self.0.effects);
        effects.saw_revocation |= is_revoked;
        effects.saw_cancellation = true;
        true
    }

    /// Whether the task's consumer is stopping or reloading. The task may still finish, and its return value is used. If
    /// it goes on, it is handed back at its next [checkpoint](Self::checkpoint) or [step](Self::step).
    pub fn is_stopping(&self) -> bool {
        self.0.is_stopping()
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

    /// The task's [tags](Call::tag), in order.
    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.job().header.tags.iter().map(String::as_str)
    }

    /// Reports how far the task has come, for [`Handle::progress`]. This does not block, and may
    /// be called as often as is convenient. The last report stays until the task has finished.
    pub fn progress(&self, done: u64, total: u64, message: &str) {
        let progress = Progress::new(done, total, message);
        let report = progress.put(
            &self.huey().store.config.sealer,
            &self.job().stored,
            self.job().header.created(),
        );
        self.0.worker.0.progress.send(self.job().id(), report);
        locked(&self.0.effects).progress = Some(progress);
    }

    /// Enqueues a call or a whole workflow in the commit that completes this task. If this attempt
    /// fails, the call is not enqueued, so a retry does not enqueue it twice. This does not block.
    ///
    /// The handle is useful for its id. Nothing is stored before this task has returned, so do not
    /// wait on it here. If the call has a chosen [`id`](Call::id) that is then in use, it is dropped.
    ///
    /// If this task belongs to a [workflow](Self::workflow), so does the call. It also gets this task's tags, and
    /// its [inherited headers](crate::Builder::inherit_headers).
    ///
    /// A call that is made inside a [step](Self::step) is stored with that step instead, and one that is made
    /// before a [checkpoint](Self::checkpoint) with that checkpoint.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the call is ordered and also unique or has a chosen id, if more than 5,000
    /// follow-ups are ordered, or for the same reasons as [`Huey::enqueue`].
    pub fn enqueue<T>(&self, call: Call<T>) -> Result<Handle<T>> {
        self.follow_with(call, false)
    }

    /// Does what [`enqueue`](Self::enqueue) does, and makes the steps that wait for this one wait for the call
    /// too. If the call finishes without a result, they get its failure in place of this step's result.
    /// They do not wait if the call is dropped because its chosen id is in use.
    ///
    /// # Errors
    ///
    /// As for [`enqueue`](Self::enqueue), and [`Error::Invalid`] in a batch.
    pub fn add_step<T>(&self, call: Call<T>) -> Result<Handle<T>> {
        if !self.0.items.is_empty() {
            return Err(Error::Invalid("a batch cannot add a step to a workflow".into()));
        }
        self.follow_with(call, true)
    }

    /// The workflow that this task belongs to. A batch belongs to none. This does not block.
    pub fn workflow(&self) -> Option<Workflow> {
        let key = self.job().header.workflow().filter(|_| self.0.items.is_empty())?;
        Some(Workflow { store: self.huey().store.clone(), key })
    }

    fn follow_with<T>(&self, call: Call<T>, is_step: bool) -> Result<Handle<T>> {
        let Store { config, client, .. } = &*self.huey().store;
        let plan = self.huey().plan(self.inherited_by(call), Some(&Origin::Task(self.id())))?;
        let header = &self.job().header;
        // Most tasks have no workflow, and their headers need not be made whole.
        let parent = header.membership().filter(|_| self.0.items.is_empty()).map(|_| &**header);
        if is_step && parent.is_none() && !header.dependents.is_empty() {
            return Err(Error::Invalid(
                "a workflow that version 0.1 has enqueued cannot be added to".into(),
            ));
        }
        let call = FollowUp { plan, parent, is_step };
        let step = step_scope::current(&self.0.effects)?;
        let receipt = {
            let mut step = step.as_deref().map(locked);
            let mut effects = locked(&self.0.effects);
            let may_have_result = effects.journal.as_ref().is_some_and(|it| it.may_have_result);
            let (follow_ups, has_statement) = match step.as_deref_mut() {
                Some(step) => (&mut step.follow_ups, step.has_statement),
                None => (&mut effects.follow_ups, may_have_result),
            };
            if has_statement {
                return Err(Error::Invalid(NO_FOLLOW_UPS.into()));
            }
            follow_ups.add(&config.sealer, client.now(), call)?
        };
        Ok(self.huey().handle_for(receipt))
    }

    /// Gives a call this task's tags and inherited headers. A batch passes on none, because those of its items may differ.
    pub(super) fn inherited_by<T>(&self, mut call: Call<T>) -> Call<T> {
        let header = &self.job().header;
        if header.is_simple() || !self.0.items.is_empty() {
            return call;
        }
        let names = &self.huey().store.config.listeners.inherited_headers;
        call.untyped.share_headers(names);
        for step in &mut call.untyped.steps {
            for (name, value) in names.iter().filter_map(|name| header.headers.get_key_value(name))
            {
                step.headers.entry(name.clone()).or_insert_with(|| value.clone());
            }
            step.tags.extend(header.tags.iter().cloned());
        }
        call
    }

    pub(crate) fn set_item_result(&self, result: RunResult) {
        locked(&self.0.effects).item_result = Some(result.into());
    }

    pub(crate) fn is_late(&self) -> bool {
        self.0.is_late()
    }

    pub(crate) fn notices(&self) -> &NoticeCache {
        &self.0.worker.0.notices
    }

    pub(crate) fn job(&self) -> &Job {
        &self.0.job
    }
}

impl ContextData {
    /// Returns `None` if the task may go on. Otherwise it must return, and the value says whether it has been revoked.
    fn cancellation(&self) -> Option<bool> {
        let cache = &self.worker.0.notices;
        let notices = cache.current();
        // One revoked item does not cancel the rest of its batch.
        let is_revoked = self.items.is_empty() && self.job.is_revoked(&notices);
        let is_unused = notices.is_lost(&self.job.stored) || cache.is_halted() || self.is_late();
        (is_revoked || is_unused).then_some(is_revoked)
    }

    fn is_late(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }
}

impl RunningTask for ContextData {
    fn reader(&self) -> &Arc<ResultReader> {
        &self.worker.huey().reader
    }

    fn job(&self) -> &Job {
        &self.job
    }

    fn effects(&self) -> &Mutex<Effects> {
        &self.effects
    }

    fn must_end(&self) -> bool {
        self.cancellation().is_some()
    }

    fn is_stopping(&self) -> bool {
        self.worker.0.notices.current().is_stopping
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut context = f.debug_struct("Context");
        context.field("name", &self.name()).field("id", &self.id()).finish_non_exhaustive()
    }
}
