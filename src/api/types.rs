//! The types that refer to each other through the public API: an instance has tasks and hooks, those
//! take a context, and a context gives the instance. Their methods are in the other files here.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use huey_storage::Storage;

use crate::enqueue::enqueuer::Enqueuer;
use crate::flow::notices::NoticeCache;
use crate::lifecycle::effects::Effects;
use crate::lifecycle::job::Job;
use crate::lifecycle::progress::ProgressWriter;
use crate::results::status::ResultReader;
use crate::schedule::editing::StaticEntries;
use crate::schedule::entry::Entry;
use crate::store::Store;
use crate::task::config::Config;
use crate::task::registry::Signature;
use crate::task::state::States;
use crate::types::control::{RunError, RunResult};
use crate::types::error::Result;
use crate::types::failure::Failure;

pub type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// A named task queue on a storage. It is cheap to clone, and connects on first use.
///
/// ```
/// use huey::{Huey, task};
///
/// #[task]
/// fn add(a: i64, b: i64) -> i64 {
///     a + b
/// }
///
/// let huey = Huey::builder("my-app").storage("memory://").build()?;
/// huey.enqueue(add::task(1, 2))?;
/// assert_eq!(huey.stats()?.pending, 1);
/// # Ok::<(), huey::Error>(())
/// ```
///
/// Any method that uses the storage can fail with [`Error::Storage`](crate::Error::Storage). If the
/// storage is unreachable, the method first keeps trying for three seconds. For enqueues and signals,
/// [`enqueue_patience`](crate::Builder::enqueue_patience) changes that time.
#[derive(Clone)]
pub struct Huey {
    pub(crate) app: Arc<App>,
    pub(crate) store: Arc<Store>,
    /// The store that enqueues and signals use. It waits out an outage for `enqueue_patience`.
    pub(crate) producer: Arc<Store>,
    pub(crate) enqueuer: Arc<Enqueuer>,
    pub(crate) reader: Arc<ResultReader>,
}

/// Everything that the builder was given.
pub(crate) struct App {
    pub config: Arc<Config>,
    pub storage: Option<StorageSource>,
    pub result_storage: Option<String>,
    pub enqueue_patience: Option<Duration>,
    /// The code of each task, by its name.
    pub functions: foldhash::HashMap<&'static str, &'static TaskDef>,
    pub static_entries: Arc<StaticEntries>,
    pub task_hooks: TaskHooks,
    pub worker_setup: WorkerSetup,
}

pub(crate) enum StorageSource {
    Url(String),
    Custom(Arc<dyn Storage>),
}

/// Every task that is linked into this program.
#[linkme::distributed_slice]
pub static TASKS: [&TaskDef];

/// The definition of a function that is marked `#[task]`. It is available as `the_function::DEF`.
pub struct TaskDef {
    pub(crate) signature: Signature,
    pub(crate) function: Function,
    pub(crate) middleware: &'static [TaskMiddleware],
    /// The task's schedule entry, if the task is periodic.
    pub(crate) entry: Option<fn() -> Entry>,
}

/// Reads a task's arguments, calls its function, and encodes what that returns.
#[derive(Clone, Copy)]
pub enum Function {
    /// A plain function.
    Sync(fn(Context) -> RunResult),
    /// An `async fn`.
    Async(fn(Context) -> BoxFuture<RunResult>),
}

impl TaskDef {
    /// The name under which the task is stored.
    pub const fn name(&self) -> &'static str {
        self.signature.name
    }
}

impl fmt::Debug for TaskDef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TaskDef").field(&self.name()).finish()
    }
}

/// One attempt of a task. A task gets it by taking `&Context` as its first parameter.
///
/// ```
/// use huey::{Context, task};
///
/// #[task(retries = 3)]
/// fn import(ctx: &Context, rows: u64) -> huey::Result<()> {
///     for row in 0..rows {
///         if ctx.is_cancelled() {
///             return Ok(());
///         }
///         ctx.progress(row, rows, "importing");
///     }
///     ctx.enqueue(notify::task(rows))?;
///     Ok(())
/// }
/// # #[task] fn notify(rows: u64) {}
/// ```
#[derive(Clone)]
pub struct Context(pub(crate) Arc<ContextData>);

pub(crate) struct ContextData {
    pub worker: Worker,
    pub job: Job,
    pub effects: Mutex<Effects>,
    pub deadline: Option<Instant>,
    /// For a batch, a context for each item. The job here is then a copy of the first.
    pub items: Vec<Context>,
}

/// One of a consumer's threads or processes. With `-k async`, one worker runs all the tasks.
#[derive(Clone)]
pub struct Worker(pub(crate) Arc<WorkerData>);

pub(crate) struct WorkerData {
    pub huey: Huey,
    pub states: States,
    pub number: usize,
    pub notices: Arc<NoticeCache>,
    pub progress: Arc<ProgressWriter>,
}

/// The rest of a task's run, as a [middleware](crate::Builder::middleware) gets it. Await it to run the task.
///
/// It gives `Ok` if the task has returned a result, and [`Error::Failed`](crate::Error::Failed) if it has returned an
/// error, has panicked or is cancelled. It gives [`Error::Interrupted`](crate::Error::Interrupted) if the task will go
/// on later, as after a [sleep](Context::sleep). At the timeout of an async task, its middleware is dropped with it.
#[must_use = "the task does not run unless this is awaited"]
pub struct Run {
    pub(crate) context: Context,
    pub(crate) future: BoxFuture<Result<()>>,
}

/// A middleware that `#[task]` names.
pub type TaskMiddleware = fn(Context, Run) -> BoxFuture<Result<(), RunError>>;
pub(crate) type Middleware =
    Arc<dyn Fn(Context, Run) -> BoxFuture<Result<(), RunError>> + Send + Sync>;
type BeforeTask = Box<dyn Fn(&Context) -> Result<(), RunError> + Send + Sync>;
type AfterTask = Box<dyn Fn(&Context, Result<&str, &Failure>) + Send + Sync>;
type MakeSpan = Box<dyn Fn(&Context) -> tracing::Span + Send + Sync>;
pub(crate) type WorkerHook = Box<dyn Fn(&Worker) -> Result<(), Failure> + Send + Sync>;

/// The application's code around each attempt.
#[derive(Default)]
pub(crate) struct TaskHooks {
    pub before: Vec<BeforeTask>,
    pub after: Vec<AfterTask>,
    pub span: Option<MakeSpan>,
    /// Makes a new span part of the trace that the call's headers name.
    pub continue_trace: Option<fn(&tracing::Span, &Context)>,
    pub middleware: Vec<Middleware>,
}

/// What the application provides to the processes that run tasks.
#[derive(Default)]
pub(crate) struct WorkerSetup {
    pub states: States,
    pub initializers: Vec<Initializer>,
    pub on_start: Vec<WorkerHook>,
    pub on_stop: Vec<WorkerHook>,
}

/// Makes a state, once in each process that runs tasks.
pub(crate) enum Initializer {
    Sync(Box<dyn Fn() -> Result<States, Failure> + Send + Sync>),
    Async(Box<dyn Fn() -> BoxFuture<Result<States, Failure>> + Send + Sync>),
}
