//! An instance: its settings, and its link to a storage.

use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use huey_storage::Time;

use crate::envelope::Sealer;
use crate::hooks::Hooks;
use crate::link::{Link, Rig};
use crate::registry::{Definition, Registry};
use crate::state::Provisions;
use crate::{Options, Result};

/// A named task queue on a storage. It is cheap to clone, and connects on first use.
#[derive(Clone)]
pub struct Huey {
    pub(crate) config: Arc<Config>,
    link: Arc<Link>,
    /// The same storage, with the patience that enqueues have.
    pub(crate) producer: Arc<Link>,
    /// Where results are kept, if not beside the tasks.
    pub(crate) results: Option<Arc<Link>>,
}

pub(crate) struct Config {
    pub name: String,
    pub sealer: Sealer,
    pub patience: Option<Duration>,
    pub statistics: bool,
    pub defaults: Options,
    pub registry: Registry,
    pub provisions: Provisions,
    pub hooks: Hooks,
    pub statics: crate::schedule::Statics,
    pub progress: crate::progress::Outbox,
}

/// The instance that this process's command line serves. A task that calls the application's
/// `huey()` again must reach the same storage, also when `--engine` has replaced it.
static SERVED: OnceLock<Huey> = OnceLock::new();

thread_local! {
    /// The same for the instances that tests on this thread have rigged.
    static RIGGED: RefCell<Vec<Weak<Huey>>> = const { RefCell::new(Vec::new()) };
}

impl Huey {
    pub(crate) fn new(
        config: Config,
        open: impl FnOnce(&str) -> Result<(Arc<Link>, Option<Arc<Link>>)>,
    ) -> Result<Self> {
        let is_same = |other: &Self| other.name() == config.name;
        let rigged = RIGGED
            .with_borrow(|all| all.iter().rev().filter_map(Weak::upgrade).find(|it| is_same(it)));
        let (link, results) = match rigged.as_deref().or(SERVED.get().filter(|it| is_same(it))) {
            Some(other) => (other.link.clone(), other.results.clone()),
            None => open(&config.name)?,
        };
        Ok(Self::on(Arc::new(config), link, results))
    }

    fn on(config: Arc<Config>, link: Arc<Link>, results: Option<Arc<Link>>) -> Self {
        Self { producer: link.with_patience(config.patience), config, link, results }
    }

    /// Sets the storage up now and not on first use, also one that may run no DDL by itself.
    /// Nothing else ever raises the format of a storage that exists.
    pub fn migrate(&self) -> Result<()> {
        let mut links = self.results.iter().chain([&self.link]);
        Ok(links.try_for_each(|link| link.read(|storage| storage.migrate()))?)
    }

    /// [`migrate`](Self::migrate) without blocking.
    pub async fn migrate_async(&self) -> Result<()> {
        self.unblock(Self::migrate).await
    }

    /// The instance's name.
    pub fn name(&self) -> &str {
        &self.config.name
    }

    /// Makes this, on the storage at `engine` if one is given, the command line's instance.
    #[doc(hidden)]
    pub fn serve(mut self, engine: Option<&str>) -> Result<Self> {
        if let Some(url) = engine {
            let link = Link::new(huey_storage::open(url, self.name())?);
            self = Self::on(self.config, link, self.results);
        }
        let _ = SERVED.set(self.clone());
        Ok(self)
    }

    /// This instance on a private storage in memory.
    #[doc(hidden)]
    pub fn rigged(&self, rig: Rig) -> Self {
        Self::on(self.config.clone(), Link::rigged(rig), None)
    }

    /// While this lives, instances of its name that this thread builds use its storage.
    #[doc(hidden)]
    pub fn stand_in(self: &Arc<Self>) {
        RIGGED.with_borrow_mut(|all| {
            all.retain(|other| other.strong_count() > 0);
            all.push(Arc::downgrade(self));
        });
    }

    #[doc(hidden)]
    pub fn link(&self) -> &Arc<Link> {
        &self.link
    }

    #[doc(hidden)]
    pub fn now(&self) -> Time {
        self.link.now()
    }

    #[doc(hidden)]
    pub fn hooks(&self) -> &Hooks {
        &self.config.hooks
    }

    /// Runs blocking work on another thread.
    #[doc(hidden)]
    pub async fn unblock<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> T {
        let huey = self.clone();
        blocking::unblock(move || work(&huey)).await
    }

    #[doc(hidden)]
    pub fn registry(&self) -> &Registry {
        &self.config.registry
    }

    #[doc(hidden)]
    pub fn sealing(&self) -> String {
        self.config.sealer.describe()
    }

    #[doc(hidden)]
    pub fn provisions(&self) -> &Provisions {
        &self.config.provisions
    }

    /// The options in force for a call of a task.
    #[doc(hidden)]
    pub fn options(&self, task: Option<&Definition>, call: &Options) -> Options {
        call.or(&task.map(|task| (task.options)()).unwrap_or_default()).or(&self.config.defaults)
    }
}

impl fmt::Debug for Huey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Huey")
            .field("name", &self.name())
            .field("storage", &format_args!("{}", self.link.storage()))
            .finish_non_exhaustive()
    }
}
