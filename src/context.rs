//! What a running task can know and reach.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::life::Job;
use crate::{Huey, TaskId, Worker};

/// The run of a task. A task gets one by taking `&Context` as its first parameter.
#[derive(Clone)]
pub struct Context(Arc<Run>);

/// What a context holds.
#[allow(missing_docs)]
pub struct Run {
    pub worker: Worker,
    pub job: Job,
    pub deadline: Option<Instant>,
    /// Set when the consumer has given up waiting for its tasks.
    pub halted: Arc<AtomicBool>,
}

impl From<Run> for Context {
    fn from(run: Run) -> Self {
        Self(Arc::new(run))
    }
}

impl Context {
    /// The task's id, which stays the same across retries and crashes.
    pub fn id(&self) -> TaskId {
        self.job().stored().task.id.as_str().into()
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

    /// Whether the task should return as soon as it can: its time is up, or its consumer is
    /// stopping and has handed it back. What it returns after that is not used.
    pub fn is_cancelled(&self) -> bool {
        self.0.halted.load(Ordering::SeqCst) || self.time_left().is_some_and(|left| left.is_zero())
    }

    #[doc(hidden)]
    pub fn job(&self) -> &Job {
        &self.0.job
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut context = f.debug_struct("Context");
        context.field("name", &self.name()).field("id", &self.id()).finish_non_exhaustive()
    }
}
