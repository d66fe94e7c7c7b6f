//! Named locks. A lock is a line with room for one. A task holds it under its id, so it is freed
//! with the claim. A guard holds it with a permit that this process keeps renewing.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::{FutureExt, future};
use futures_timer::Delay;
use huey_storage::{Txn, Verdict};

use crate::client::Client;
use crate::format::keys;
use crate::types::error::{Error, Result};
use crate::types::id::TaskId;
use crate::types::names::check_name;
use crate::util::backoff::jittered;

const MAX_POLL: Duration = Duration::from_millis(100);
/// How often a blocking caller asks before its turn. The caller whose turn it is may be a future
/// on the very thread that this one blocks.
const BLOCKING_POLL: Duration = Duration::from_secs(1);
/// A timer cannot be set as far ahead as a timeout can.
const MAX_TIMER: Duration = Duration::from_secs(3600);

/// A lock across every process of an instance, shared with the tasks whose
/// [`lock`](crate::Options::lock) has its name.
///
/// ```
/// # let huey = huey::Huey::builder("my-app").storage("memory://").build()?;
/// let guard = huey.lock("backup").acquire(std::time::Duration::from_secs(5))?;
/// assert!(huey.lock("backup").try_acquire()?.is_none());
/// drop(guard);
/// # Ok::<(), huey::Error>(())
/// ```
#[derive(Clone)]
pub struct Lock {
    client: Arc<Client>,
    name: String,
    expires: Duration,
}

/// Holds a lock until it is dropped. If its process dies, the lock is free within ten seconds.
#[must_use = "the lock is released when this is dropped"]
pub struct LockGuard {
    lock: Lock,
    holder: String,
    /// Dropping it must not block.
    is_async: bool,
    was_granted: bool,
    is_released: bool,
}

pub(crate) fn lock_line(name: &str) -> String {
    [keys::LOCKS, name].concat()
}

impl Lock {
    pub(crate) fn new(client: Arc<Client>, name: String) -> Self {
        Self { client, name, expires: Duration::MAX }
    }

    /// Has the lock free itself this long after it is acquired, even if its guard lives.
    #[must_use]
    pub fn expires(self, expires: Duration) -> Self {
        Self { expires, ..self }
    }

    /// Takes the lock, unless it is held or tasks are waiting for it.
    pub fn try_acquire(&self) -> Result<Option<LockGuard>> {
        let (guard, txn) = self.attempt(false)?;
        guard.granted(self.client.commit_shared(txn)?)
    }

    /// [`try_acquire`](Self::try_acquire) without blocking.
    pub async fn try_acquire_async(&self) -> Result<Option<LockGuard>> {
        let (guard, txn) = self.attempt(true)?;
        guard.granted(self.client.commit_shared_async(txn).await?)
    }

    /// Waits for the lock, or gives [`Error::Locked`] after `timeout`. Waiting tasks go first.
    pub fn acquire(&self, timeout: Duration) -> Result<LockGuard> {
        future::block_on(
            self.wait_for(timeout, BLOCKING_POLL, || future::ready(self.try_acquire())),
        )
    }

    /// [`acquire`](Self::acquire) without blocking.
    pub async fn acquire_async(&self, timeout: Duration) -> Result<LockGuard> {
        self.wait_for(timeout, MAX_TIMER, || self.try_acquire_async()).await
    }

    /// Of the callers in this process that wait for one lock, only the first keeps asking for it.
    /// The others ask once in each `poll_out_of_turn`.
    async fn wait_for<F>(
        &self,
        timeout: Duration,
        poll_out_of_turn: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<LockGuard>
    where
        F: Future<Output = Result<Option<LockGuard>>>,
    {
        let started = Instant::now();
        if let Some(guard) = attempt().await? {
            return Ok(guard);
        }
        let taken = || Error::Locked(self.name.clone());
        let time_left = || timeout.checked_sub(started.elapsed()).ok_or_else(taken);
        let out_of_turn = async {
            loop {
                Delay::new(time_left()?.min(poll_out_of_turn)).await;
                if time_left().is_ok()
                    && let Some(guard) = attempt().await?
                {
                    return Result::<_>::Ok(ControlFlow::Break(guard));
                }
            }
        };
        let turns = &self.client.turns;
        let turn = async { Ok(ControlFlow::Continue(turns.lock(lock_line(&self.name)).await)) };
        let (turn, first_since) = match turn.or(out_of_turn).await? {
            ControlFlow::Continue(turn) => (turn, Instant::now()),
            ControlFlow::Break(guard) => return Ok(guard),
        };
        loop {
            let released_here = turn.notified();
            if let Some(guard) = attempt().await? {
                return Ok(guard);
            }
            let pause = (first_since.elapsed() / 4).clamp(Duration::from_millis(2), MAX_POLL);
            let pause = jittered(pause).min(time_left()?);
            released_here.or(Delay::new(pause)).await;
        }
    }

    /// Whether anyone holds it.
    pub fn is_locked(&self) -> Result<bool> {
        Ok(self.owner()?.is_some())
    }

    /// [`is_locked`](Self::is_locked) without blocking.
    pub async fn is_locked_async(&self) -> Result<bool> {
        let lock = self.clone();
        blocking::unblock(move || lock.is_locked()).await
    }

    /// Who holds it: a task's id, or for a guard `process`, its id and a random word.
    pub fn owner(&self) -> Result<Option<String>> {
        let line = self.line()?;
        Ok(self.client.holders(&line)?.pop())
    }

    fn line(&self) -> Result<String> {
        check_name("lock name", &self.name).map(|()| lock_line(&self.name))
    }

    /// The guard is made first, so that it releases the lock if the caller is cancelled.
    fn attempt(&self, is_async: bool) -> Result<(LockGuard, Txn)> {
        let (line, holder) =
            (self.line()?, format!("process {} {}", std::process::id(), TaskId::fresh()));
        let txn = Txn::new().if_room(&line, &holder, 1).take(
            line,
            &holder,
            Some(self.client.renewals.time_to_live(self.expires)),
        );
        let lock = self.clone();
        Ok((LockGuard { lock, holder, is_async, was_granted: false, is_released: false }, txn))
    }
}

impl LockGuard {
    fn granted(mut self, verdict: Verdict) -> Result<Option<Self>> {
        if verdict != Verdict::Applied {
            self.is_released = true;
            return Ok(None);
        }
        self.was_granted = true;
        let Lock { client, name, expires } = &self.lock;
        let renewing = client.renewals.start(lock_line(name), &self.holder, *expires);
        renewing.map_err(huey_storage::Error::from)?;
        Ok(Some(self))
    }

    /// Whether the lock is still this guard's. It is lost at its expiry, and when this process
    /// cannot reach the storage for ten seconds.
    pub fn is_held(&self) -> Result<bool> {
        Ok(self.lock.owner()?.as_ref() == Some(&self.holder))
    }

    /// Releases the lock, as dropping does, and says if the storage could not be told.
    pub fn release(mut self) -> Result<()> {
        let txn = self.release_txn();
        Ok(self.lock.client.commit_shared(txn).map(drop)?)
    }

    /// [`release`](Self::release) without blocking. Dropping a guard that was acquired by an
    /// async call does not block either, but does not wait until the lock is free.
    pub async fn release_async(mut self) -> Result<()> {
        let txn = self.release_txn();
        Ok(self.lock.client.commit_shared_async(txn).await.map(drop)?)
    }

    fn release_txn(&mut self) -> Txn {
        self.is_released = true;
        self.lock.client.renewals.stop(&self.holder);
        Txn::new().release(lock_line(&self.lock.name), &self.holder)
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        let client = self.lock.client.clone();
        if !self.is_released {
            let txn = self.release_txn();
            if self.is_async {
                client.commit_in_background(txn);
            } else if let Err(error) = client.commit_shared(txn) {
                let lock = &self.lock.name;
                tracing::warn!(lock, %error, "cannot release a lock; it will expire");
            }
        }
        if self.was_granted {
            client.turns.notify(&lock_line(&self.lock.name));
        }
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lock").field(&self.name).finish()
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LockGuard").field(&self.lock.name).finish()
    }
}
