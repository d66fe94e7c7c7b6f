//! Setting up an instance.

use std::any::Any;
use std::error::Error as StdError;
use std::sync::Arc;
use std::time::Duration;

use huey_storage::Storage;

use crate::envelope::{Sealer, Sealing};
use crate::hooks::Hooks;
use crate::instance::{Config, Huey, Source};
use crate::registry::{Registry, TASKS};
use crate::schedule::Statics;
use crate::state::{Provisions, Setup, States};
use crate::{Entry, Failure, Options, Result, TaskDef, Worker};

/// Sets up a [`Huey`].
#[must_use]
pub struct Builder {
    name: String,
    storage: Option<Source>,
    results: Option<String>,
    statics: Statics,
    sealing: Sealing,
    patience: Option<Duration>,
    statistics: bool,
    defaults: Options,
    tasks: Option<Vec<&'static TaskDef>>,
    provisions: Provisions,
    pub(crate) hooks: Hooks,
}

type BoxError = Box<dyn StdError>;

impl Huey {
    /// Starts to set up an instance. The name is its namespace: two names on one storage never
    /// meet. It has 1 to 64 letters, digits or `-_.:`.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder {
            name: name.into(),
            storage: None,
            results: None,
            statics: Statics::default(),
            hooks: Hooks::default(),
            sealing: Sealing::default(),
            patience: None,
            statistics: true,
            defaults: Options::new(),
            tasks: None,
            provisions: Provisions::default(),
        }
    }
}

impl Builder {
    /// The storage: `sqlite://PATH`, `file://DIR`, `redis://HOST`, `postgres://HOST/DB` or
    /// `memory://`. Three slashes make a path absolute.
    pub fn storage(self, url: impl Into<String>) -> Self {
        Self { storage: Some(Source::Url(url.into())), ..self }
    }

    /// A storage of your own, which must keep this instance's data apart from any other's.
    pub fn custom_storage(self, storage: Arc<dyn Storage>) -> Self {
        Self { storage: Some(Source::Custom(storage)), ..self }
    }

    /// Keeps results in the storage at this URL, and only the rest of a record beside the tasks.
    /// A result is written there before its task is acknowledged.
    pub fn result_storage(self, url: impl Into<String>) -> Self {
        Self { results: Some(url.into()), ..self }
    }

    /// Signs messages and results with HMAC-SHA256, and rejects any that are not signed so.
    pub fn secret(self, secret: impl AsRef<[u8]>) -> Self {
        self.secrets([secret])
    }

    /// Like [`secret`](Self::secret), while one is being replaced: the first signs, and any may
    /// have signed.
    pub fn secrets(mut self, secrets: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.sealing.secrets = Some(secrets.into_iter().map(|it| it.as_ref().to_vec()).collect());
        self
    }

    /// Accepts what is not signed at all, while signing is being switched on. Until this is off
    /// again, the secret keeps nobody out.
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

    /// Compresses what is over 512 bytes. Any instance reads it, whatever it sets here.
    pub fn compress(mut self, compress: bool) -> Self {
        self.sealing.compresses = compress;
        self
    }

    /// How long an enqueue goes on trying while the storage is away: 3 seconds by default, and for
    /// ever with `Duration::MAX`.
    pub fn enqueue_patience(self, patience: Duration) -> Self {
        Self { patience: Some(patience), ..self }
    }

    /// Whether consumers keep [statistics](crate::statistics), as they do by default.
    pub fn statistics(self, statistics: bool) -> Self {
        Self { statistics, ..self }
    }

    /// Options for whatever neither a call nor its task sets.
    pub fn defaults(self, defaults: Options) -> Self {
        Self { defaults, ..self }
    }

    /// Serves only these tasks, such as `[add::DEF, send::DEF]`, and not every one that is linked.
    pub fn tasks(self, tasks: impl IntoIterator<Item = &'static TaskDef>) -> Self {
        Self { tasks: Some(tasks.into_iter().collect()), ..self }
    }

    /// A schedule entry that belongs to the code, as one from `#[task(cron = ..)]` does: it fires
    /// while a consumer that has it runs. If it is wrong, the consumer does not start.
    pub fn schedule(mut self, entry: Entry) -> Self {
        self.statics.given.push(entry);
        self
    }

    /// A value for tasks to reach through [`Context::state`](crate::Context::state), by its type.
    pub fn state<T: Any + Send + Sync>(mut self, state: T) -> Self {
        self.provisions.states.merge(States::of(state));
        self
    }

    /// Like [`state`](Self::state), but made only in processes that run tasks, once in each.
    /// If it fails, the consumer does not start.
    pub fn init<T, E>(mut self, init: impl Fn() -> Result<T, E> + Send + Sync + 'static) -> Self
    where
        T: Any + Send + Sync,
        E: Into<BoxError>,
    {
        self.provisions.setups.push(Setup::Sync(Arc::new(move || made(init()))));
        self
    }

    /// Like [`init`](Self::init), on the runtime that async tasks will run on.
    pub fn init_async<T, E, F>(mut self, init: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        T: Any + Send + Sync,
        E: Into<BoxError>,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        self.provisions.setups.push(Setup::Async(Arc::new(move || {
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
        self.provisions.on_start.push(Box::new(move |worker| hook(worker).map_err(failure)));
        self
    }

    /// Runs in each worker after its last task, unless the worker crashes or is killed.
    pub fn on_worker_stop(
        mut self,
        hook: impl Fn(&Worker) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.provisions.on_stop.push(Box::new(move |worker| hook(worker).map_err(failure)));
        self
    }

    /// Checks the settings. The instance connects on first use.
    pub fn build(self) -> Result<Huey> {
        self.defaults.check()?;
        let config = Config {
            sealer: Sealer::new(&self.name, &self.sealing)?,
            patience: self.patience,
            statistics: self.statistics,
            registry: Registry::new(self.tasks.as_deref().unwrap_or(&TASKS)),
            name: self.name,
            source: self.storage,
            results_url: self.results,
            defaults: self.defaults,
            provisions: self.provisions,
            hooks: self.hooks,
            statics: self.statics,
            progress: Default::default(),
        };
        Huey::new(config)
    }
}

fn made<T: Any + Send + Sync>(made: Result<T, impl Into<BoxError>>) -> Result<States, Failure> {
    made.map(States::of).map_err(failure)
}

fn failure(error: impl Into<BoxError>) -> Failure {
    Failure::from_error(&*error.into())
}
