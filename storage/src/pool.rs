//! A bounded pool of connections to a server. One that has failed is never used again.

use std::sync::Mutex;
use std::time::Duration;

use crate::mutex::locked;
use crate::semaphore::{Semaphore, SemaphoreGuard, has_priority};
use crate::{Error, ErrorKind, Result};

/// How long connecting may take.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a call may take once connected, unless the URL says otherwise.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a listener thread waits before it reconnects, and how often it checks whether its
/// storage has been dropped.
pub(crate) const LISTENER_PAUSE: Duration = Duration::from_millis(500);

/// How many connections ordinary callers share, unless the URL says otherwise.
pub(crate) const DEFAULT_POOL_SIZE: usize = 10;

pub(crate) struct Pool<C> {
    size: usize,
    in_use: Semaphore,
    idle: Mutex<Vec<C>>,
}

impl<C> Pool<C> {
    pub fn new(size: usize) -> Self {
        Self { size, in_use: Semaphore::new(size), idle: Mutex::default() }
    }

    fn wait_for_turn(&self) -> Result<SemaphoreGuard<'_>> {
        self.in_use.acquire(CALL_TIMEOUT).ok_or_else(|| {
            let message = format!(
                "all {} connections stayed busy for {CALL_TIMEOUT:?}; pool_size in the URL allows more",
                self.size
            );
            Error::new(ErrorKind::Unavailable, message)
        })
    }

    /// Runs `work` on an idle connection, or on a new one if none is idle.
    pub fn with<T>(
        &self,
        connect: impl FnOnce() -> Result<C>,
        work: impl FnOnce(&mut C) -> Result<T>,
    ) -> Result<T> {
        // The few threads with priority do not count towards the pool's size.
        let _permit = (!has_priority()).then(|| self.wait_for_turn()).transpose()?;
        let idle = locked(&self.idle).pop();
        let done = idle
            .map_or_else(connect, Ok)
            .and_then(|mut connection| Ok((work(&mut connection)?, connection)));
        match done {
            Ok((value, connection)) => {
                locked(&self.idle).push(connection);
                Ok(value)
            }
            Err(error) => {
                // After a restart or a failover the idle connections are broken too, so they are
                // closed.
                if error.kind() == ErrorKind::Unavailable {
                    locked(&self.idle).clear();
                }
                Err(error)
            }
        }
    }
}
