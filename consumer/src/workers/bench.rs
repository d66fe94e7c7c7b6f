//! What every kind of worker needs in order to run a job: the application's state, its hooks, and
//! the process's one tokio runtime. A panic stops here.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Poll;
use std::time::Instant;

use huey::internal::{
    Board, Body, Ending, Job, Outcome, Report, Run, Setup, States, Stop, WorkerHook, caught,
};
use huey::storage::Time;
use huey::{Context, Failure, Huey, Worker};
use tokio::runtime::{Builder, Handle, Runtime};
use tracing::Instrument;

use crate::settings::Settings;
use crate::shared::{STACK, locked};
use crate::{Error, Kind, Result, identity};

pub(crate) struct Bench {
    huey: Huey,
    consumer: String,
    /// Enough for every slot to run a sync task, and as many again to overrun.
    blocking_threads: usize,
    needs_runtime: bool,
    /// Made by the first worker to start.
    states: Mutex<Option<States>>,
    runtime: OnceLock<Runtime>,
    pub board: Arc<Board>,
}

/// A job that has started.
#[derive(Clone)]
pub(crate) struct Attempt {
    pub context: Context,
    pub began: Instant,
    started: Time,
}

impl Bench {
    pub fn new(huey: Huey, consumer: String, settings: &Settings) -> Self {
        let needs_runtime = settings.kind == Kind::Async
            || huey.registry().tasks().iter().any(|task| matches!(task.body, Body::Async(_)))
            || huey.provisions().setups.iter().any(|setup| matches!(setup, Setup::Async(_)));
        let (states, runtime, board) = Default::default();
        let blocking_threads = 2 * settings.workers + 512;
        Self { huey, consumer, blocking_threads, needs_runtime, states, runtime, board }
    }

    /// The runtime, once a worker has started, if this application has any use for one.
    pub fn runtime(&self) -> Option<&Handle> {
        self.runtime.get().map(Runtime::handle)
    }

    /// Makes the state if no worker has yet, and runs the start-up hooks.
    pub fn start_worker(&self, number: usize) -> Result<Worker> {
        let worker = Worker::new(self.huey.clone(), self.states()?, number);
        let failed = |failure| Error::new(format!("a start-up hook failed: {failure:#}"));
        self.run_hooks(&self.huey.provisions().on_start, &worker).map_err(failed)?;
        Ok(worker)
    }

    pub fn stop_worker(&self, worker: &Worker) {
        if let Err(failure) = self.run_hooks(&self.huey.provisions().on_stop, worker) {
            tracing::error!(error = format!("{failure:#}"), "a shutdown hook failed");
        }
    }

    fn run_hooks(&self, hooks: &[WorkerHook], worker: &Worker) -> Result<(), Failure> {
        let _inside = self.runtime().map(Handle::enter);
        hooks.iter().try_for_each(|hook| caught(|| hook(worker))?)
    }

    fn states(&self) -> Result<States> {
        let mut made = locked(&self.states);
        if let Some(states) = &*made {
            return Ok(states.clone());
        }
        if self.needs_runtime && self.runtime.get().is_none() {
            let mut builder = Builder::new_multi_thread();
            builder.enable_all().thread_name("huey-async").thread_stack_size(STACK);
            let _ = self.runtime.set(builder.max_blocking_threads(self.blocking_threads).build()?);
        }
        let _inside = self.runtime().map(Handle::enter);
        let mut states = self.huey.provisions().states.clone();
        for setup in &self.huey.provisions().setups {
            let state = caught(|| match setup {
                Setup::Sync(make) => make(),
                Setup::Async(make) => Handle::current().block_on(make()),
            });
            let failed = |failure| Error::new(format!("the initialiser failed: {failure:#}"));
            states.merge(state.flatten().map_err(failed)?);
        }
        Ok(made.insert(states).clone())
    }

    pub fn begin(&self, worker: &Worker, job: Job) -> Attempt {
        let began = Instant::now();
        let deadline = job.timeout().and_then(|timeout| began.checked_add(timeout));
        let run = Run { worker: worker.clone(), job, deadline, board: self.board.clone() };
        Attempt { context: run.into(), began, started: self.huey.now() }
    }

    /// Runs a task of either sort on this thread.
    pub fn run(&self, context: &Context) -> Outcome {
        let _inside = self.runtime().map(Handle::enter);
        match context.job().definition().body {
            Body::Sync(body) => {
                let _span = self.huey.hooks().span(context).entered();
                context.before()?;
                caught(|| body(context.clone())).map_err(Stop::Failed)?
            }
            Body::Async(body) => Handle::current().block_on(run_async(body, context)),
        }
    }

    pub fn conclude(&self, attempt: &Attempt, outcome: Outcome) -> Ending {
        let context = &attempt.context;
        let _inside = self.runtime().map(Handle::enter);
        context.job().end(&self.huey, context.after(outcome), self.report(Some(attempt.started)))
    }

    /// Runs a job from start to end on this thread.
    pub fn complete(&self, worker: &Worker, job: Job) -> Ending {
        let attempt = self.begin(worker, job);
        self.conclude(&attempt, self.run(&attempt.context))
    }

    /// The report of a claim that ends now.
    pub fn report(&self, started: Option<Time>) -> Report<'_> {
        Report {
            consumer: &self.consumer,
            build: identity::build,
            started,
            finished: self.huey.now(),
        }
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        // A plain drop would wait for tasks, and panics inside the application's own runtime.
        if let Some(runtime) = self.runtime.take() {
            let inside = runtime.enter();
            locked(&self.states).take();
            drop(inside);
            runtime.shutdown_background();
        }
    }
}

/// Runs an async task until it ends or its time is up, when it is dropped.
pub(crate) async fn run_async(
    body: fn(Context) -> huey::internal::BoxFuture<Outcome>,
    context: &Context,
) -> Outcome {
    let span = context.huey().hooks().span(context);
    span.in_scope(|| context.before())?;
    let mut task = Some(caught(|| body(context.clone())).map_err(Stop::Failed)?);
    let polled = poll_fn(|waker| {
        let poll = || task.as_mut().map_or(Poll::Pending, |task| task.as_mut().poll(waker));
        caught(poll).unwrap_or_else(|panic| Poll::Ready(Err(Stop::Failed(panic))))
    });
    let polled = polled.instrument(span);
    let outcome = match context.time_left() {
        Some(left) => tokio::time::timeout(left, polled).await.unwrap_or(Err(Stop::TimedOut)),
        None => polled.await,
    };
    // Cancelling runs the task's destructors, which may panic too.
    let _ = caught(|| task.take().map(drop));
    outcome
}
