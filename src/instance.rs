//! An instance: its settings, and its link to a storage.

use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use huey_storage::{Storage, Time, redact};

use crate::enqueue::Duplicate;
use crate::envelope::Sealer;
use crate::handle::Look;
use crate::hooks::Hooks;
use crate::link::batcher::Batcher;
use crate::link::{Link, Rig};
use crate::registry::{Definition, Registry};
use crate::state::Provisions;
use crate::{Error, Options, Result};

/// A named task queue on a storage. It is cheap to clone, and connects on first use.
#[derive(Clone)]
pub struct Huey {
    pub(crate) config: Arc<Config>,
    link: Arc<Link>,
    /// The same storage, with the patience that enqueues have.
    pub(crate) producer: Arc<Link>,
    /// Where results are kept, if not beside the tasks.
    pub(crate) results: Option<Arc<Link>>,
    pub(crate) batchers: Arc<Batchers>,
}

/// The work that concurrent callers share, beside commits.
pub(crate) struct Batchers {
    pub duplicates: Arc<Batcher<Duplicate>>,
    pub looks: Arc<Batcher<Look>>,
}

pub(crate) struct Config {
    pub name: String,
    pub source: Option<Source>,
    pub results_url: Option<String>,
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

/// The storage that a builder was given.
pub(crate) enum Source {
    Url(String),
    Custom(Arc<dyn Storage>),
}

/// The instance that this process's command line serves, and the URL given with `--engine`.
static SERVED: OnceLock<(Huey, Option<String>)> = OnceLock::new();

thread_local! {
    /// The instances that tests on this thread have put on a storage in memory.
    static RIGGED: RefCell<Vec<Weak<Huey>>> = const { RefCell::new(Vec::new()) };
}

impl Huey {
    pub(crate) fn new(config: Config) -> Result<Self> {
        let is_namesake = |other: &Self| other.name() == config.name;
        let rigged = RIGGED.with_borrow(|all| {
            all.iter().rev().filter_map(Weak::upgrade).find(|it| is_namesake(it))
        });
        if let Some(rigged) = rigged {
            return Ok(Self::on(Arc::new(config), rigged.link.clone(), None));
        }
        let open = |url: &str| huey_storage::open(url, &config.name).map(Link::new);
        let served = SERVED.get().filter(|(served, engine)| {
            is_namesake(served) && served.is_reached_by(config.source.as_ref(), engine.as_deref())
        });
        let served = served.map(|(served, _)| served);
        let link = match (served, &config.source) {
            (Some(served), _) => served.link.clone(),
            (None, Some(Source::Url(url))) => open(url)?,
            (None, Some(Source::Custom(storage))) => Link::new(storage.clone()),
            (None, None) => {
                let way_out = "call .storage(\"sqlite://tasks.db\") on the builder";
                return Err(Error::Invalid(format!("no storage is set; {way_out}")));
            }
        };
        let has_same_results = |served: &&Self| {
            config.results_url.is_none() || config.results_url == served.config.results_url
        };
        let results = match served.filter(has_same_results) {
            Some(served) => served.results.clone(),
            None => config.results_url.as_deref().map(open).transpose()?,
        };
        Ok(Self::on(Arc::new(config), link, results))
    }

    /// Whether a new instance of the same name means the storage of this one, which is served.
    /// A task that calls the application's `huey()` again must reach that storage, also when
    /// `--engine` has replaced it. An instance with another URL is another instance.
    fn is_reached_by(&self, source: Option<&Source>, engine: Option<&str>) -> bool {
        match (source, &self.config.source) {
            (None, _) | (Some(Source::Custom(_)), Some(Source::Custom(_))) => true,
            (Some(Source::Url(url)), _) if engine == Some(url) => true,
            // The application may read a new password each time that it builds its instance.
            (Some(Source::Url(url)), Some(Source::Url(own))) if engine.is_some() => {
                redact(url) == redact(own)
            }
            (Some(Source::Url(url)), Some(Source::Url(own))) => url == own,
            _ => false,
        }
    }

    fn on(config: Arc<Config>, link: Arc<Link>, results: Option<Arc<Link>>) -> Self {
        let batchers = Arc::new(Batchers {
            duplicates: Batcher::new("huey-unique", Duplicate::answer_all),
            looks: Batcher::new("huey-results", Look::answer_all),
        });
        Self { producer: link.with_patience(config.patience), config, link, results, batchers }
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
        let _ = SERVED.set((self.clone(), engine.map(Into::into)));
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
