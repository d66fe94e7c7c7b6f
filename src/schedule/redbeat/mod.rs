//! Celery RedBeat's schedule as a second source of entries, read and written in its own layout.

#[cfg(feature = "redis")]
mod layout;
#[cfg(feature = "redis")]
mod moving;
#[cfg(feature = "redis")]
mod server;
#[cfg(feature = "redis")]
#[allow(missing_docs)]
mod source;

use std::fmt;
use std::time::Duration;

#[cfg(feature = "redis")]
pub use self::source::Source;
#[cfg(not(feature = "redis"))]
pub use self::without_redis::Source;
use crate::{Error, Huey, Result};

/// Where RedBeat keeps its schedule. Give it to a consumer, which then fires those entries too,
/// with their tasks on the instance's own storage. This needs the `redis` feature.
#[derive(Clone)]
#[must_use]
#[cfg_attr(not(feature = "redis"), allow(dead_code))]
pub struct RedBeat {
    url: String,
    prefix: String,
    tz: String,
    lock_timeout: Duration,
    timeout: Duration,
    is_trusted: bool,
    is_rabbitmq: bool,
}

/// What moving entries did.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moved {
    /// How many were written.
    pub moved: usize,
    /// How many had an entry of their name there already, as after an earlier try.
    pub present: usize,
    /// Why each of the others was left where it is.
    pub refused: Vec<String>,
}

impl RedBeat {
    /// RedBeat's `redbeat_redis_url`, with any user, password and database number.
    pub fn new(url: impl Into<String>) -> Self {
        let (lock_timeout, timeout) = (Duration::from_secs(30), Duration::from_secs(5));
        Self {
            url: url.into(),
            prefix: "redbeat:".into(),
            tz: "UTC".into(),
            lock_timeout,
            timeout,
            is_trusted: false,
            is_rabbitmq: false,
        }
    }

    /// Its `redbeat_key_prefix`. The default is `redbeat:`.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// The zone of its crontabs, which is Celery's `timezone` and is not stored. The default is UTC.
    pub fn tz(self, zone: impl Into<String>) -> Self {
        Self { tz: zone.into(), ..self }
    }

    /// How long after this instance's last scheduler has died a Celery beat can take over: at
    /// least 2 seconds, and 30 by default. This instance's schedulers share the lock.
    pub fn lock_timeout(self, lock_timeout: Duration) -> Self {
        Self { lock_timeout, ..self }
    }

    /// How long connecting, and each call, may take. The default is 5 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// RedBeat's entries are not signed, so an instance with a secret uses them only if this says
    /// that whoever can write to that Redis may run its tasks.
    pub fn trusted(self, is_trusted: bool) -> Self {
        Self { is_trusted, ..self }
    }

    /// Says that the entries' priorities were written for a RabbitMQ broker, where the highest runs
    /// first. By default they are read as for a Redis broker, where 0 runs first.
    pub fn rabbitmq(self, is_rabbitmq: bool) -> Self {
        Self { is_rabbitmq, ..self }
    }

    /// Copies RedBeat's entries into the instance's own schedule, with their last runs and counts,
    /// and then deletes them from RedBeat if `delete` says so. It can be run again after a failure.
    pub fn move_from(&self, huey: &Huey, delete: bool) -> Result<Moved> {
        self.check_trust(huey)?;
        Source::new(huey, self)?.move_from(delete)
    }

    /// The other way, for the dynamic entries that RedBeat can express.
    pub fn move_to(&self, huey: &Huey, delete: bool) -> Result<Moved> {
        Source::new(huey, self)?.move_to(delete)
    }

    fn check_trust(&self, huey: &Huey) -> Result<()> {
        if huey.config.sealer.signs() && !self.is_trusted {
            return Err(Error::Untrusted(
                "RedBeat's entries are not signed, and this instance has a secret; \
                 --redbeat-trusted accepts them"
                    .into(),
            ));
        }
        Ok(())
    }
}

impl fmt::Debug for RedBeat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = huey_storage::redact(&self.url);
        f.debug_struct("RedBeat")
            .field("url", &url)
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}

#[cfg(not(feature = "redis"))]
#[allow(missing_docs)]
mod without_redis {
    use super::{Duration, Error, Huey, Moved, RedBeat, Result};

    /// There is none.
    pub enum Source {}

    impl Source {
        pub fn new(_: &Huey, _: &RedBeat) -> Result<Self> {
            Err(Error::Invalid("RedBeat needs the \"redis\" feature of huey-rs".into()))
        }

        pub fn tick(&mut self) -> Result<Duration> {
            match *self {}
        }

        pub(super) fn move_from(self, _: bool) -> Result<Moved> {
            match self {}
        }

        pub(super) fn move_to(self, _: bool) -> Result<Moved> {
            match self {}
        }
    }
}
