//! Setting up an instance.

use std::any::Any;
use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use huey_storage::Storage;

use crate::api::types::{
    App, Huey, Initializer, StorageSource, TASKS, TaskDef, TaskHooks, Worker, WorkerSetup,
};
use crate::format::envelope::{SealOptions, Sealer};
use crate::schedule::editing::StaticEntries;
use crate::schedule::entry::Entry;
use crate::task::config::Config;
use crate::task::listeners::Listeners;
use crate::task::registry::Registry;
use crate::task::state::States;
use crate::types::error::Result;
use crate::types::failure::Failure;
use crate::types::options::Options;

/// Sets up a [`Huey`].
///
/// ```
/// let huey = huey::Huey::builder("my-app")
///     .storage("memory://")
///     .secret("a long random string")
///     .defaults(huey::Options::new().retries(3))
///     .on_final_failure(|record| eprintln!("{} has failed for good", record.id))
///     .build()?;
/// # Ok::<(), huey::Error>(())
/// ```
#[must_use]
pub struct Builder {
    name: String,
    storage: Option<StorageSource>,
    results: Option<String>,
    statics: StaticEntries,
    sealing: SealOptions,
    patience: Option<Duration>,
    statistics: bool,
    defaults: Options,
    tasks: Option<Vec<&'static TaskDef>>,
    worker_setup: WorkerSetup,
    pub(super) task_hooks: TaskHooks,
    pub(super) listeners: Listeners,
}

type BoxError = Box<dyn StdError>;

impl Huey {
    /// Starts to set up an instance. The name is a namespace, so instances with different names can
    /// share a storage without seeing each other's data. A name has 1 to 64 letters, digits or
    /// `-_.:`.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder {
            name: name.into(),
            storage: None,
            results: None,
            statics: StaticEntries::default(),
            task_hooks: TaskHooks::default(),
            listeners: Listeners::default(),
            sealing: SealOptions::default(),
            patience: None,
            statistics: true,
            defaults: Options::new(),
            tasks: None,
            worker_setup: WorkerSetup::default(),
        }
    }
}

impl Builder {
    /// The storage: `sqlite://PATH`, `file://DIR`, `redis://HOST`, `postgres://HOST/DB` or
    /// `memory://`. Three slashes make a path absolute.
    #[doc(alias = "broker")]
    pub fn storage(self, url: impl Into<String>) -> Self {
        Self { storage: Some(StorageSource::Url(url.into())), ..self }
    }

    /// A storage of your own, which must keep this instance's data apart from any other's.
    pub fn custom_storage(self, storage: Arc<dyn Storage>) -> Self {
        Self { storage: Some(StorageSource::Custom(storage)), ..self }
    }

    /// Keeps results in the storage at this URL, and only the rest of a record beside the tasks.
    /// A result is written there before its task is acknowledged.
    #[doc(alias = "result_backend")]
    pub fn result_storage(self, url: impl Into<String>) -> Self {
        Self { results: Some(url.into()), ..self }
    }

    /// Signs messages and results with HMAC-SHA256, and rejects any that lack a valid signature.
    pub fn secret(self, secret: impl AsRef<[u8]>) -> Self {
        self.secrets([secret])
    }

    /// Like [`secret`](Self::secret), for rotating a secret. The first secret signs, and a
    /// signature from any of the secrets is accepted.
    pub fn secrets(mut self, secrets: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.sealing.secrets =
            Some(secrets.into_iter().map(|secret| secret.as_ref().to_vec()).collect());
        self
    }

    /// Accepts unsigned messages and results, for use while signing is being switched on. As long
    /// as this is set, anyone who can write to the storage can enqueue a task without the secret.
    pub fn accept_unsigned(mut self, accept: bool) -> Self {
        self.sealing.accepts_unsigned = accept;
        self
    }

    /// Encrypts arguments, headers, results, errors, values and schedule entries, with a key made
    /// from the secret. Any instance that has the secret reads them, whatever it sets here.
    pub fn encrypt(mut self, encrypt: bool) -> Self {
        self.sealing.encrypts = encrypt;
        self
    }

    /// Compresses messages and records of over 512 bytes. Every instance can read compressed data,
    /// whatever it sets here.
    pub fn compress(mut self, compress: bool) -> Self {
        self.sealing.compresses = compress;
        self
    }

    /// How long an enqueue or a signal keeps trying while the storage is unreachable. The default is
    /// 3 seconds, and with `Duration::MAX` it never gives up.
    #[doc(alias = "enqueue_timeout")]
    pub fn enqueue_patience(self, patience: Duration) -> Self {
        Self { patience: Some(patience), ..self }
    }

    /// Whether consumers keep [statistics](crate::statistics), as they do by default.
    pub fn statistics(self, statistics: bool) -> Self {
        Self { statistics, ..self }
    }

    /// The default options, which apply where neither a call nor its task sets a value.
    pub fn defaults(self, defaults: Options) -> Self {
        Self { defaults, ..self }
    }

    /// Serves only these tasks, such as `[add::DEF, send::DEF]`, instead of every task that is
    /// linked into the program.
    pub fn tasks(self, tasks: impl IntoIterator<Item = &'static TaskDef>) -> Self {
        Self { tasks: Some(tasks.into_iter().collect()), ..self }
    }

    /// Adds a static schedule entry, as `#[task(cron = ..)]` does. The entry fires while a consumer
    /// that defines it is running. If the entry is invalid, the consumer does not start.
    pub fn schedule(mut self, entry: Entry) -> Self {
        self.statics.given.push(entry);
        self
    }

    /// A value for tasks to reach through [`Context::state`](crate::Context::state), by its type.
    pub fn state<T: Any + Send + Sync>(mut self, state: T) -> Self {
        self.worker_setup.states.merge(States::of(state));
        self
    }

    /// Like [`state`](Self::state), but made only in processes that run tasks, once in each.
    /// If it fails, the consumer does not start.
    pub fn init<T, E>(mut self, init: impl Fn() -> Result<T, E> + Send + Sync + 'static) -> Self
    where
        T: Any + Send + Sync,
        E: Into<BoxError>,
    {
        self.worker_setup.initializers.push(Initializer::Sync(Box::new(move || made(init()))));
        self
    }

    /// Like [`init`](Self::init), on the runtime that async tasks will run on.
    pub fn init_async<T, E, F>(mut self, init: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        T: Any + Send + Sync,
        E: Into<BoxError>,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        self.worker_setup.initializers.push(Initializer::Async(Box::new(move || {
            let making = init();
            Box::pin(async move { made(making.await) })
        })));
        self
    }

    /// Runs in each worker, on its own thread or process, before its first task. If it fails or
    /// hangs, the worker is replaced; if no worker has started yet, the consumer does not start.
    pub fn on_worker_start(
        mut self,
        hook: impl Fn(&Worker) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.worker_setup.on_start.push(Box::new(move |worker| hook(worker).map_err(failure)));
        self
    }

    /// Runs in each worker after its last task, unless the worker crashes or is killed.
    pub fn on_worker_stop(
        mut self,
        hook: impl Fn(&Worker) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.worker_setup.on_stop.push(Box::new(move |worker| hook(worker).map_err(failure)));
        self
    }

    /// Checks the settings and makes the instance, which connects on first use.
    ///
    /// # Errors
    ///
    /// If no storage is set, or if the name, a URL, a secret or a default option is wrong.
    pub fn build(mut self) -> Result<Huey> {
        self.defaults.check()?;
        let mut tasks = self.tasks.unwrap_or_else(|| TASKS.to_vec());
        tasks.sort_by_key(|task| (task.name(), task.signature.source));
        tasks.dedup_by(|a, b| std::ptr::eq(*a, *b));
        self.statics.of_tasks = tasks.iter().filter_map(|task| task.entry).collect();
        let config = Config {
            sealer: Sealer::new(&self.name, &self.sealing)?,
            name: self.name,
            registry: Registry::new(tasks.iter().map(|task| &task.signature).collect()),
            defaults: self.defaults,
            listeners: self.listeners,
            keeps_statistics: self.statistics,
        };
        Huey::new(App {
            config: config.into(),
            storage: self.storage,
            result_storage: self.results,
            enqueue_patience: self.patience,
            functions: tasks.iter().map(|task| (task.name(), *task)).collect(),
            static_entries: self.statics.into(),
            task_hooks: self.task_hooks,
            worker_setup: self.worker_setup,
        })
    }
}

fn made<T: Any + Send + Sync>(made: Result<T, impl Into<BoxError>>) -> Result<States, Failure> {
    made.map(States::of).map_err(failure)
}

fn failure(error: impl Into<BoxError>) -> Failure {
    Failure::from_error(&*error.into())
}
