//! The builder's methods for hooks and listeners.

use std::collections::BTreeMap;
use std::error::Error;

use tracing::Span;

use crate::api::builder::Builder;
use crate::api::types::Context;
use crate::types::control::RunError;
use crate::types::error::Result;
use crate::types::event::Event;
use crate::types::failure::Failure;
use crate::types::record::Record;

impl Builder {
    /// Runs before each attempt, on the thread that a sync task will run on. An async task can move
    /// between threads, so it cannot rely on a thread-local value that is set here.
    ///
    /// An error or a panic counts as the task's own, and the task does not run. So
    /// [`Control::cancel`](crate::Control::cancel) cancels it.
    #[doc(alias = "pre_execute")]
    pub fn before_task(
        mut self,
        hook: impl Fn(&Context) -> Result<(), Box<dyn Error>> + Send + Sync + 'static,
    ) -> Self {
        self.task_hooks.before.push(Box::new(move |context| {
            hook(context).map_err(|error| RunError::from_error(&*error))
        }));
        self
    }

    /// Runs after each attempt that its worker survives, with the result as JSON or the failure.
    /// The outcome is not stored yet. For a sync task it runs on the task's own thread.
    #[doc(alias = "post_execute")]
    pub fn after_task(
        mut self,
        hook: impl Fn(&Context, Result<&str, &Failure>) + Send + Sync + 'static,
    ) -> Self {
        self.task_hooks.after.push(Box::new(hook));
        self
    }

    /// Listens to what happens to tasks, in the process that made it happen: a producer for an
    /// enqueue or a revocation, and otherwise a consumer's main process, whatever its workers are.
    /// An event comes after its commit, so a crash can lose one.
    #[doc(alias = "signal")]
    pub fn on_event(mut self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.listeners.events.push(Box::new(listener));
        self
    }

    /// Listens, like [`on_event`](Self::on_event), for each task that is out of retries, has
    /// crashed too often, has expired or was rejected.
    pub fn on_final_failure(mut self, listener: impl Fn(&Record) + Send + Sync + 'static) -> Self {
        self.listeners.final_failures.push(Box::new(listener));
        self
    }

    /// Adds headers to every call. The hook runs on the thread that enqueues the call. A header
    /// that is set on the call itself takes precedence.
    pub fn headers(
        mut self,
        add: impl Fn(&mut BTreeMap<String, String>) + Send + Sync + 'static,
    ) -> Self {
        self.listeners.headers.push(Box::new(add));
        self
    }

    /// Makes a task pass its headers with these names on to what it [enqueues](Context::enqueue) or
    /// [calls](Context::call) through its context. An inherited header replaces one from [`headers`](Self::headers),
    /// but not one that is set on the call itself.
    ///
    /// If such a header is set on a step of a workflow, and no other step has another value for it, all the steps get it.
    pub fn inherit_headers(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.listeners.inherited_headers.extend(names.into_iter().map(Into::into));
        self
    }

    /// Makes the `tracing` span of each attempt, in place of `task{name, id}`.
    pub fn span(mut self, make: impl Fn(&Context) -> Span + Send + Sync + 'static) -> Self {
        self.task_hooks.span = Some(Box::new(make));
        self
    }
}
