//! The settings for sharing a schedule with Celery RedBeat.

use std::fmt;
use std::time::Duration;

use crate::format::envelope::Sealer;
use crate::types::error::{Error, Result};

/// The settings of a Celery RedBeat schedule in Redis. A consumer that is given them fires
/// RedBeat's entries too, and enqueues their tasks on the instance's own storage. This needs the
/// `redis` feature.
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

/// The result of moving entries to or from RedBeat.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Moved {
    /// How many entries were written to the destination.
    pub moved: usize,
    /// How many entries the destination already had under the same name, as after an earlier try.
    pub present: usize,
    /// For each of the other entries, why it was not moved.
    pub refused: Vec<String>,
}

impl RedBeat {
    /// RedBeat's `redbeat_redis_url`, with any user, password and database number.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            prefix: "redbeat:".into(),
            tz: "UTC".into(),
            lock_timeout: Duration::from_secs(30),
            timeout: Duration::from_secs(5),
            is_trusted: false,
            is_rabbitmq: false,
        }
    }

    /// RedBeat's `redbeat_key_prefix`. The default is `redbeat:`.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        Self { prefix: prefix.into(), ..self }
    }

    /// The time zone of RedBeat's crontabs, which is Celery's `timezone` setting. RedBeat does not
    /// store it. The default is UTC.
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

    /// Allows anyone who can write to RedBeat's Redis to run this instance's tasks. RedBeat's
    /// entries are not signed, so an instance with a secret refuses them unless this is set.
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
