//! What a running task can know and reach.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use futures_timer::Delay;

use crate::life::{Job, Outcome, Stop};
use crate::link::locked;
use crate::notices::Board;
use crate::{Call, Error, Handle, Huey, Origin, Progress, Result, TaskId, Worker};

/// The run of a task. A task gets one by taking `&Context` as its first parameter.
#[derive(Clone)]
pub struct Context(Arc<Run>);

/// What a context holds.
#[allow(missing_docs)]
pub struct Run {
    pub worker: Worker,
    pub job: Job,
    pub deadline: Option<Instant>,
    pub board: Arc<Board>,
}

impl From<Run> for Context {
    fn from(run: Run) -> Self {
        Self(Arc::new(run))
    }
}

impl Context {
    /// The task's id, which stays the same across retries and crashes.
    pub fn id(&self) -> TaskId {
        self.job().stored.task.id.as_str().into()
    }

    /// The task's name.
    pub fn name(&self) -> &'static str {
        self.job().definition().name
    }

    /// The number of this attempt, from 1. A run that a crash cut short does not count.
    pub fn attempt(&self) -> u32 {
        self.job().attempt()
    }

    /// Whether the task fails for good if this attempt does.
    pub fn is_last_attempt(&self) -> bool {
        self.job().is_last_attempt()
    }

    /// The instance that the task came from.
    pub fn huey(&self) -> &Huey {
        self.0.worker.huey()
    }

    /// The state of type `T` that the [builder](crate::Builder::state) was given or made.
    ///
    /// # Panics
    ///
    /// If there is none, which fails the task.
    #[track_caller]
    pub fn state<T: Any>(&self) -> &T {
        self.0.worker.state()
    }

    /// The time until this attempt's [timeout](crate::Options::timeout), if it has one.
    pub fn time_left(&self) -> Option<Duration> {
        self.0.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Whether the task should return as soon as it can: it has been revoked, its time is up, its
    /// consumer is stopping and has handed it back, or it has been taken from its consumer. Once it
    /// has been told so, what it returns is not used.
    pub fn is_cancelled(&self) -> bool {
        let notices = self.0.board.notices();
        let is_revoked = self.job().is_revoked(&notices);
        if is_revoked {
            locked(&self.job().effects).was_told = true;
        }
        is_revoked
            || notices.is_lost(&self.job().stored)
            || self.0.board.is_halted()
            || self.is_late()
    }

    /// Completes when [`is_cancelled`](Self::is_cancelled) is true.
    pub async fn cancelled(&self) {
        loop {
            let changed = self.0.board.changed.listen();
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
        progress.send(self.huey(), &self.job().stored);
        locked(&self.job().effects).progress = Some(progress);
    }

    /// Enqueues a call or a whole workflow in the commit that completes this task. If this attempt
    /// fails, it is not enqueued, so a retry does not double it. This does not block.
    ///
    /// The handle is for its id: nothing is stored before this task has returned.
    pub fn enqueue<T>(&self, call: Call<T>) -> Result<Handle<T>> {
        let plan = self.huey().plan(call.draft, Some(&Origin::Task(self.id())))?;
        if plan.main().header.chosen {
            return Err(Error::Invalid(
                "a follow-up is enqueued only once, and takes no id".into(),
            ));
        }
        let receipt = locked(&self.job().effects).follow_ups.add(self.huey(), plan);
        Ok(Handle::new(self.huey(), receipt))
    }

    fn is_late(&self) -> bool {
        self.time_left().is_some_and(|left| left.is_zero())
    }

    #[doc(hidden)]
    pub fn job(&self) -> &Job {
        &self.0.job
    }

    /// What comes just before the task's function, and may keep it from running.
    #[doc(hidden)]
    pub fn before(&self) -> Result<(), Stop> {
        if self.job().is_revoked(&self.0.board.notices()) {
            return Err(Stop::revoked());
        }
        self.huey().hooks().before(self)?;
        self.job().count_start(self.huey());
        Ok(())
    }

    /// The attempt's outcome, given what its function returned.
    #[doc(hidden)]
    pub fn after(&self, returned: Outcome) -> Outcome {
        // A task that saw that it should stop may have returned early, with half a result.
        let was_told = locked(&self.job().effects).was_told;
        let outcome =
            if was_told || returned.is_err() && self.job().is_revoked(&self.0.board.notices()) {
                Err(Stop::revoked())
            } else if self.is_late() {
                Err(Stop::TimedOut)
            } else {
                returned
            };
        self.huey().hooks().after(self, &outcome);
        outcome
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut context = f.debug_struct("Context");
        context.field("name", &self.name()).field("id", &self.id()).finish_non_exhaustive()
    }
}
