//! An instance: its settings, and its link to a storage.

use std::fmt;
use std::sync::{Arc, OnceLock};

use huey_storage::Storage;

use crate::envelope::Sealer;
use crate::link::Link;
use crate::registry::{Definition, Registry};
use crate::state::Provisions;
use crate::{Options, Result};

/// A named task queue on a storage. It is cheap to clone, and connects on first use.
#[derive(Clone)]
pub struct Huey {
    pub(crate) config: Arc<Config>,
    link: Arc<Link>,
}

pub(crate) struct Config {
    pub name: String,
    pub sealer: Sealer,
    pub defaults: Options,
    pub registry: Registry,
    pub provisions: Provisions,
}

/// The instance that this process's command line serves. A task that calls the application's
/// `huey()` again must reach the same storage, also when `--engine` has replaced it.
static SERVED: OnceLock<Huey> = OnceLock::new();

impl Huey {
    pub(crate) fn new(
        config: Config,
        open: impl FnOnce(&str) -> Result<Arc<dyn Storage>>,
    ) -> Result<Self> {
        let link = match SERVED.get().filter(|served| served.name() == config.name) {
            Some(served) => served.link.clone(),
            None => Arc::new(Link::new(open(&config.name)?)),
        };
        Ok(Self { config: Arc::new(config), link })
    }

    /// The instance's name.
    pub fn name(&self) -> &str {
        &self.config.name
    }

    /// Makes this, on the storage at `engine` if one is given, the command line's instance.
    #[doc(hidden)]
    pub fn serve(mut self, engine: Option<&str>) -> Result<Self> {
        if let Some(url) = engine {
            self.link = Arc::new(Link::new(huey_storage::open(url, self.name())?));
        }
        let _ = SERVED.set(self.clone());
        Ok(self)
    }

    #[doc(hidden)]
    pub fn link(&self) -> &Link {
        &self.link
    }

    #[doc(hidden)]
    pub fn registry(&self) -> &Registry {
        &self.config.registry
    }

    #[doc(hidden)]
    pub fn signs(&self) -> bool {
        self.config.sealer.signs()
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
