//! Named locks. A lock is a line with a capacity of one permit.
//!
//! A task holds the permit under its own id, so the lock is freed when the task's claim ends. A
//! [`LockGuard`] holds a permit with a short expiry, which its process keeps renewing.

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

/// The bounds of the delay between the tries of the caller whose turn it is.
const MIN_POLL: Duration = Duration::from_millis(2);
const MAX_POLL: Duration = Duration::from_millis(100);
/// How often a blocking caller tries the lock before it has its turn. It cannot just wait for its
/// turn, because the caller that has the turn may be a future on the thread that it is blocking.
const BLOCKING_POLL: Duration = Duration::from_secs(1);
/// The longest single sleep. A timeout may be `Duration::MAX`, which would overflow a timer.
const MAX_TIMER: Duration = Duration::from_secs(3600);

/// A distributed lock, which every process of an instance shares. Tasks whose
/// [`lock`](crate::Options::lock) option has the same name use the same lock.
///
/// ```
/// # let huey = huey::Huey::builder("my-app").storage("memory://").build()?;
/// let guard = huey.lock("backup").acquire(std::time::Duration::from_secs(5))?;
/// assert!(huey.lock("backup").try_acquire()?.is_none());
/// drop(guard);
/// # Ok::<(), huey::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "mutex")]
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
    /// Whether an async call made this guard, in which case dropping it must not block.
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

    /// Makes the lock expire this long after it is acquired, even if its guard is still alive.
    #[must_use]
    pub fn expires(self, expires: Duration) -> Self {
        Self { expires, ..self }
    }

    /// Takes the lock without waiting. Returns `None` if the lock is held or tasks are waiting for
    /// it.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the lock's name is empty, is over 200 bytes or has a control
    /// character.
    pub fn try_acquire(&self) -> Result<Option<LockGuard>> {
        let (guard, txn) = self.attempt(false)?;
        guard.granted(self.client.commit_shared(txn)?)
    }

    /// [`try_acquire`](Self::try_acquire) without blocking.
    pub async fn try_acquire_async(&self) -> Result<Option<LockGuard>> {
        let (guard, txn) = self.attempt(true)?;
        guard.granted(self.client.commit_shared_async(txn).await?)
    }

    /// Waits until the lock is free, and takes it. Tasks that are waiting for the lock go first.
    ///
    /// # Errors
    ///
    /// [`Error::Locked`] if the lock is still taken after `timeout`. Otherwise as for
    /// [`try_acquire`](Self::try_acquire).
    pub fn acquire(&self, timeout: Duration) -> Result<LockGuard> {
        future::block_on(
            self.wait_for(timeout, BLOCKING_POLL, || future::ready(self.try_acquire())),
        )
    }

    /// [`acquire`](Self::acquire) without blocking.
    pub async fn acquire_async(&self, timeout: Duration) -> Result<LockGuard> {
        self.wait_for(timeout, MAX_TIMER, || self.try_acquire_async()).await
    }

    /// Repeats `attempt` until it gets the lock. The callers in this process take turns, so that
    /// they do not flood the storage. The caller whose turn it is polls often, and the others try
    /// only once every `poll_out_of_turn`.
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
        let turn = match turn.or(out_of_turn).await? {
            ControlFlow::Continue(turn) => turn,
            ControlFlow::Break(guard) => return Ok(guard),
        };
        let turn_started = Instant::now();
        loop {
            let released_here = turn.notified();
            if let Some(guard) = attempt().await? {
                return Ok(guard);
            }
            // The delay grows with the wait. A release in this process ends the delay early.
            let pause = (turn_started.elapsed() / 4).clamp(MIN_POLL, MAX_POLL);
            let pause = jittered(pause).min(time_left()?);
            released_here.or(Delay::new(pause)).await;
        }
    }

    /// Whether anyone holds the lock.
    pub fn is_locked(&self) -> Result<bool> {
        Ok(self.owner()?.is_some())
    }

    /// [`is_locked`](Self::is_locked) without blocking.
    pub async fn is_locked_async(&self) -> Result<bool> {
        let lock = self.clone();
        blocking::unblock(move || lock.is_locked()).await
    }

    /// The holder of the lock, if it is held. For a task this is the task's id. For a guard it is
    /// the word `process`, the process id and a unique suffix.
    pub fn owner(&self) -> Result<Option<String>> {
        let line = self.line()?;
        Ok(self.client.holders(&line)?.pop())
    }

    fn line(&self) -> Result<String> {
        check_name("lock name", &self.name).map(|()| lock_line(&self.name))
    }

    /// Makes a guard, and the transaction that takes the lock for it. The guard exists before the
    /// commit, so that dropping it releases the lock if an async caller is cancelled during the
    /// commit.
    fn attempt(&self, is_async: bool) -> Result<(LockGuard, Txn)> {
        let line = self.line()?;
        let holder = format!("process {} {}", std::process::id(), TaskId::fresh());
        let time_to_live = self.client.renewals.time_to_live(self.expires);
        let txn = Txn::new().if_room(&line, &holder, 1).take(line, &holder, Some(time_to_live));
        let lock = self.clone();
        Ok((LockGuard { lock, holder, is_async, was_granted: false, is_released: false }, txn))
    }
}

impl LockGuard {
    /// Returns the guard and starts renewing its permit, if the storage has granted the lock.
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

    /// Whether this guard still holds the lock. The lock is lost when it expires, or when this
    /// process cannot reach the storage for ten seconds.
    pub fn is_held(&self) -> Result<bool> {
        Ok(self.lock.owner()?.as_ref() == Some(&self.holder))
    }

    /// Releases the lock. Dropping the guard does the same, but cannot report an error.
    ///
    /// # Errors
    ///
    /// [`Error::Storage`] if the storage cannot be reached. The lock then expires within ten
    /// seconds.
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
