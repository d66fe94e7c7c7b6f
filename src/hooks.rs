//! The application's code around its tasks. A panic in a listener is logged, and harms nothing.

use std::collections::BTreeMap;
use std::error::Error;

use tracing::Span;

use crate::life::Stop;
use crate::panics::{self, caught};
use crate::{Builder, Context, Event, Failure, Record};

type Headers = BTreeMap<String, String>;
type Before = Box<dyn Fn(&Context) -> Result<(), Stop> + Send + Sync>;
type After = Box<dyn Fn(&Context, Result<&str, &Failure>) + Send + Sync>;
type Listeners<T> = Vec<Box<dyn Fn(&T) + Send + Sync>>;
type AddHeaders = Box<dyn Fn(&mut Headers) + Send + Sync>;
type MakeSpan = Box<dyn Fn(&Context) -> Span + Send + Sync>;

#[derive(Default)]
pub struct Hooks {
    before: Vec<Before>,
    after: Vec<After>,
    events: Listeners<Event>,
    failures: Listeners<Record>,
    headers: Vec<AddHeaders>,
    span: Option<MakeSpan>,
}

impl Builder {
    /// Runs before each attempt, on the thread that a sync task will run on. An async task can move
    /// between threads, so it cannot rely on a thread-local value that is set here.
    ///
    /// An error or a panic counts as the task's own, and the task does not run. So
    /// [`Control::cancel`](crate::Control::cancel) cancels it.
    pub fn before_task(
        mut self,
        hook: impl Fn(&Context) -> Result<(), Box<dyn Error>> + Send + Sync + 'static,
    ) -> Self {
        self.hooks.before.push(Box::new(move |it| hook(it).map_err(|it| Stop::from_error(&*it))));
        self
    }

    /// Runs after each attempt that its worker survives, with the result as JSON or the failure.
    /// The outcome is not stored yet. For a sync task it runs on the task's own thread.
    pub fn after_task(
        mut self,
        hook: impl Fn(&Context, Result<&str, &Failure>) + Send + Sync + 'static,
    ) -> Self {
        self.hooks.after.push(Box::new(hook));
        self
    }

    /// Listens to what happens to tasks, in the process that made it happen: a producer for an
    /// enqueue or a revocation, and otherwise a consumer's main process, whatever its workers are.
    /// An event comes after its commit, so a crash can lose one.
    pub fn on_event(mut self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.hooks.events.push(Box::new(listener));
        self
    }

    /// Listens, like [`on_event`](Self::on_event), for each task that is out of retries, has
    /// crashed too often, has expired or was rejected.
    pub fn on_final_failure(mut self, listener: impl Fn(&Record) + Send + Sync + 'static) -> Self {
        self.hooks.failures.push(Box::new(listener));
        self
    }

    /// Adds headers to every call, on the thread that enqueues it. A call's own win.
    pub fn headers(
        mut self,
        add: impl Fn(&mut BTreeMap<String, String>) + Send + Sync + 'static,
    ) -> Self {
        self.hooks.headers.push(Box::new(add));
        self
    }

    /// Makes the `tracing` span of each attempt, in place of `task{name, id}`.
    pub fn span(mut self, make: impl Fn(&Context) -> Span + Send + Sync + 'static) -> Self {
        self.hooks.span = Some(Box::new(make));
        self
    }
}

impl Hooks {
    pub fn listens(&self) -> bool {
        !self.events.is_empty()
    }

    pub(crate) fn mourns(&self) -> bool {
        !self.failures.is_empty()
    }

    pub fn tell(&self, event: &Event) {
        self.events.iter().for_each(|listener| _ = shielded(|| listener(event)));
    }

    pub(crate) fn mourn(&self, record: &Record) {
        self.failures.iter().for_each(|listener| _ = shielded(|| listener(record)));
    }

    pub(crate) fn add_headers(&self, headers: &mut Headers) {
        self.headers.iter().for_each(|add| _ = shielded(|| add(headers)));
    }

    pub(crate) fn before(&self, context: &Context) -> Result<(), Stop> {
        self.before.iter().try_for_each(|hook| caught(|| hook(context)).map_err(Stop::Failed)?)
    }

    pub(crate) fn after(&self, context: &Context, outcome: &crate::life::Outcome) {
        for hook in &self.after {
            let outcome = outcome.as_ref().map_err(|stop| context.job().failure(stop));
            let convert = Some(context.job().definition().result_json);
            let json = outcome.map(|result| crate::codec::shown(convert, result));
            let outcome = json.as_ref().map(|json| json.as_ref().map_or("null", |it| it.get()));
            shielded(|| hook(context, outcome));
        }
    }

    pub fn span(&self, context: &Context) -> Span {
        self.span.as_ref().and_then(|make| shielded(|| make(context))).unwrap_or_else(|| {
            tracing::info_span!("task", name = context.name(), id = context.job().stored.task.id)
        })
    }
}

fn shielded<T>(hook: impl FnOnce() -> T) -> Option<T> {
    panics::logged("a hook", hook)
}
