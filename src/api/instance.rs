//! Connects an instance to its storage. Normally that is the storage that the builder names, but a
//! consumer's `--engine` flag and the test kit can replace it.

use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use huey_storage::redact;

use crate::api::types::{App, Huey, StorageSource};
use crate::client::{Client, TestSetup};
use crate::enqueue::enqueuer::Enqueuer;
use crate::results::status::ResultReader;
use crate::store::Store;
use crate::types::error::{Error, Result};

/// The instance that this process's command line serves, and the URL given with `--engine`.
static SERVED: OnceLock<(Huey, Option<String>)> = OnceLock::new();

thread_local! {
    /// The instances of the test kits that are in use on this thread.
    static TEST_INSTANCES: RefCell<Vec<Weak<Huey>>> = const { RefCell::new(Vec::new()) };
}

impl Huey {
    pub(super) fn new(app: App) -> Result<Self> {
        let name = app.config.name.as_str();
        let in_test = TEST_INSTANCES.with_borrow(|all| {
            all.iter().rev().filter_map(Weak::upgrade).find(|other| other.name() == name)
        });
        if let Some(in_test) = in_test {
            return Ok(Self::with_clients(app.into(), in_test.store.client.clone(), None));
        }

        let served = SERVED.get().and_then(|(served, engine)| {
            let is_same = served.name() == name
                && served.is_meant_by(app.storage.as_ref(), engine.as_deref());
            is_same.then_some(served)
        });
        let open = |url: &str| huey_storage::open(url, name).map(Client::new);
        let client = match (served, &app.storage) {
            (Some(served), _) => served.store.client.clone(),
            (None, Some(StorageSource::Url(url))) => open(url)?,
            (None, Some(StorageSource::Custom(storage))) => Client::new(storage.clone()),
            (None, None) => {
                let remedy = "call .storage(\"sqlite://tasks.db\") on the builder";
                return Err(Error::Invalid(format!("no storage is set; {remedy}")));
            }
        };
        let has_same_results = |served: &&Self| {
            app.result_storage.is_none() || app.result_storage == served.app.result_storage
        };
        let results = match served.filter(has_same_results) {
            Some(served) => served.store.results.clone(),
            None => app.result_storage.as_deref().map(open).transpose()?,
        };
        Ok(Self::with_clients(app.into(), client, results))
    }

    /// Whether a new instance with the same name and with `storage` should share this served
    /// instance's connection. A task that calls the application's `huey()` again must reach the
    /// consumer's storage, even when `--engine` has replaced it. An instance with another URL is a
    /// different instance.
    fn is_meant_by(&self, storage: Option<&StorageSource>, engine: Option<&str>) -> bool {
        use StorageSource::{Custom, Url};

        match (storage, &self.app.storage) {
            (None, _) | (Some(Custom(_)), Some(Custom(_))) => true,
            (Some(Url(url)), _) if engine == Some(url) => true,
            // The application may read a new password each time that it builds its instance.
            (Some(Url(url)), Some(Url(own))) if engine.is_some() => redact(url) == redact(own),
            (Some(Url(url)), Some(Url(own))) => url == own,
            _ => false,
        }
    }

    fn with_clients(app: Arc<App>, client: Arc<Client>, results: Option<Arc<Client>>) -> Self {
        let store = Arc::new(Store { config: app.config.clone(), client, results });
        let producer = Arc::new(store.with_patience(app.enqueue_patience));
        Self {
            app,
            enqueuer: Enqueuer::new(producer.clone()),
            reader: ResultReader::new(store.clone()),
            store,
            producer,
        }
    }

    /// Makes this the command line's instance, on the storage at `engine` if that is given.
    pub(crate) fn make_served(mut self, engine: Option<&str>) -> Result<Self> {
        if let Some(url) = engine {
            let client = Client::new(huey_storage::open(url, self.name())?);
            self = Self::with_clients(self.app, client, self.store.results.clone());
        }
        let _ = SERVED.set((self.clone(), engine.map(Into::into)));
        Ok(self)
    }

    /// This instance on a private storage in memory.
    pub(crate) fn on_test_storage(&self, test: TestSetup) -> Self {
        Self::with_clients(self.app.clone(), Client::for_test(test, &self.store.client), None)
    }

    /// Makes instances with the same name that are built on this thread use this instance's
    /// storage, for as long as it is alive.
    pub(crate) fn register_for_test(self: &Arc<Self>) {
        TEST_INSTANCES.with_borrow_mut(|all| {
            all.retain(|other| other.strong_count() > 0);
            all.push(Arc::downgrade(self));
        });
    }

    /// The instance's name.
    pub fn name(&self) -> &str {
        &self.store.config.name
    }

    /// Sets the storage up now, instead of on first use. This also works for a storage whose URL
    /// has `ddl=off`. It leaves an existing storage in its format, so that programs of an earlier
    /// release can go on using it. The command `consumer APP migrate` upgrades the format.
    pub fn migrate(&self) -> Result<()> {
        for client in self.store.results.iter().chain([&self.store.client]) {
            client.read(|storage| storage.migrate())?;
        }
        Ok(())
    }

    /// [`migrate`](Self::migrate) without blocking.
    pub async fn migrate_async(&self) -> Result<()> {
        self.unblock(Self::migrate).await
    }

    /// Runs blocking work on another thread.
    pub(super) async fn unblock<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let huey = self.clone();
        blocking::unblock(move || work(&huey)).await
    }
}

impl fmt::Debug for Huey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Huey")
            .field("name", &self.name())
            .field("storage", &format_args!("{}", self.store.client.storage()))
            .finish_non_exhaustive()
    }
}
