//! A bounded pool of connections to a server. One that has failed is never used again.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::watch::locked;
use crate::{Error, ErrorKind, Result};

/// How long connecting may take.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a call may take once connected, unless the URL says otherwise.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a listener waits before it connects again, and how often it looks whether to end.
pub(crate) const LISTENER_PAUSE: Duration = Duration::from_millis(500);

/// A consumer's own threads use at most five at once, whatever the number of workers.
const SIZE: usize = 10;

pub(crate) struct Pool<C> {
    /// The idle connections, and how many are in use.
    state: Mutex<(Vec<C>, usize)>,
    returned: Condvar,
}

impl<C> Pool<C> {
    pub fn new() -> Self {
        Self { state: Mutex::new((Vec::new(), 0)), returned: Condvar::new() }
    }

    pub fn with<T>(
        &self,
        connect: impl FnOnce() -> Result<C>,
        work: impl FnOnce(&mut C) -> Result<T>,
    ) -> Result<T> {
        let (mut state, wait) = self
            .returned
            .wait_timeout_while(locked(&self.state), CALL_TIMEOUT, |(_, busy)| *busy >= SIZE)
            .unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() {
            let message = format!("all {SIZE} connections stayed busy for {CALL_TIMEOUT:?}");
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        state.1 += 1;
        let idle = state.0.pop();
        drop(state);

        let done = idle
            .map_or_else(connect, Ok)
            .and_then(|mut connection| Ok((work(&mut connection)?, connection)));

        let mut state = locked(&self.state);
        state.1 -= 1;
        self.returned.notify_one();
        match done {
            Ok((value, connection)) => {
                state.0.push(connection);
                Ok(value)
            }
            Err(error) => {
                // After a restart or a failover the idle ones are as dead as this one.
                if error.kind() == ErrorKind::Unavailable {
                    state.0.clear();
                }
                Err(error)
            }
        }
    }
}
