//! The settings for sharing a schedule with Celery RedBeat.

use std::fmt;
use std::time::Duration;

use crate::format::envelope::Sealer;
use crate::types::error::{Error, Result};

/// Where RedBeat keeps its schedule. Give it to a consumer, which then fires those entries too,
/// with their tasks on the instance's own storage. This needs the `redis` feature.
#[derive(Clone)]
#[must_use]
#[cfg_attr(not(feature = "redis"), allow(dead_code))]
pub struct RedBeat {
    pub(super) url: String,
    pub(super) prefix: String,
    pub(super) tz: String,
    pub(super) lock_timeout: Duration,
    pub(super) timeout: Duration,
    pub(super) is_trusted: bool,
    pub(super) is_rabbitmq: bool,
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

    pub(crate) fn check_trust(&self, sealer: &Sealer) -> Result<()> {
        if sealer.signs() && !self.is_trusted {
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
