//! One attempt of a task: its hooks, its function, and its timeout. Every panic stops here.

use std::future::poll_fn;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use huey_storage::Time;
use serde_json::value::RawValue;
use tracing::{Instrument, Span};

use crate::api::types::{Context, Function, TaskHooks};
use crate::format::codec;
use crate::lifecycle::complete;
use crate::types::control::{RunError, RunResult};
use crate::types::error::Result;
use crate::types::panics;
use crate::util::sync::locked;

/// A job that has started.
#[derive(Clone)]
pub struct Attempt {
    pub context: Context,
    pub began: Instant,
    pub(super) function: Function,
    pub(super) started: Time,
}

impl Attempt {
    pub fn is_async(&self) -> bool {
        matches!(self.function, Function::Async(_))
    }

    /// Runs a sync task on this thread. Its timeout cannot stop it.
    pub fn run(&self) -> RunResult {
        let Function::Sync(function) = self.function else { unreachable!("the task is async") };
        let _span = self.span().entered();
        self.before()?;
        panics::caught(|| function(self.context.clone())).map_err(RunError::Failed)?
    }

    /// Runs an async task. If it has a timeout, it is dropped when the future from `sleep` completes.
    pub async fn run_async<F: Future<Output = ()>>(
        &self,
        sleep: impl FnOnce(Duration) -> F,
    ) -> RunResult {
        let Function::Async(function) = self.function else { unreachable!("the task is sync") };
        let span = self.span();
        span.in_scope(|| self.before())?;
        let mut task =
            panics::caught(|| function(self.context.clone())).map_err(RunError::Failed)?;
        let run = poll_fn(|waker| {
            let polled = panics::caught(|| task.as_mut().poll(waker));
            polled.unwrap_or_else(|panic| Poll::Ready(Err(RunError::Failed(panic))))
        });
        let run = run.instrument(span);
        let result = match self.context.time_left().map(sleep) {
            None => run.await,
            Some(timer) => {
                let time_out = async {
                    timer.await;
                    Err(RunError::TimedOut)
                };
                run.or(time_out).await
            }
        };
        // Dropping the future runs the task's destructors, which may panic too.
        let _ = panics::caught(|| drop(task));
        result
    }

    /// The last checks and the hooks before the task's function. An error keeps it from running.
    fn before(&self) -> Result<(), RunError> {
        if self.is_revoked() {
            return Err(RunError::revoked());
        }
        for hook in &self.hooks().before {
            panics::caught(|| hook(&self.context)).map_err(RunError::Failed)??;
        }
        if let Some(txn) = crate::lifecycle::permits::count_start(self.context.job()) {
            self.context.huey().store.client.commit_in_background(txn);
        }
        Ok(())
    }

    /// The attempt's result, given what its function returned. This runs the hooks after it.
    pub(super) fn after(&self, returned: RunResult) -> RunResult {
        // A task that has seen its revocation may have returned early, with half a result.
        let saw_revocation = locked(&self.context.0.effects).saw_revocation;
        let result = if saw_revocation || returned.is_err() && self.is_revoked() {
            Err(RunError::revoked())
        } else if self.context.is_late() {
            Err(RunError::TimedOut)
        } else {
            returned
        };
        let job = self.context.job();
        for hook in &self.hooks().after {
            let json = match &result {
                Ok(encoded) => Ok(codec::shown(Some(job.signature.result_json), encoded)),
                Err(error) => Err(complete::failure_of(job, error)),
            };
            let outcome = json.as_ref().map(|json| json.as_deref().map_or("null", RawValue::get));
            panics::logged("a hook", || hook(&self.context, outcome));
        }
        result
    }

    fn span(&self) -> Span {
        let context = &self.context;
        let custom =
            self.hooks().span.as_ref().and_then(|make| panics::logged("a hook", || make(context)));
        custom.unwrap_or_else(|| {
            tracing::info_span!("task", name = context.name(), id = context.job().id())
        })
    }

    fn is_revoked(&self) -> bool {
        let notices = self.context.notices();
        notices.has_any() && self.context.job().is_revoked(&notices.current())
    }

    fn hooks(&self) -> &TaskHooks {
        &self.context.huey().app.task_hooks
    }
}
