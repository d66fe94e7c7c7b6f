//! Named locks. A lock is a line with room for one. A task holds it under its id, so it is freed
//! with the claim. A guard holds it with a permit that this process keeps renewing.

use std::collections::HashMap;
use std::fmt;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_timer::Delay;
use huey_storage::{Txn, Verdict};

use crate::link::locked;
use crate::options::check_name;
use crate::{Error, Huey, Result, TaskId, keys};

/// How long a guard's permit outlives its process, and how often it is renewed.
const LIFE: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(2);
const LONGEST_POLL: Duration = Duration::from_millis(100);

/// A lock across every process of an instance, shared with the tasks whose
/// [`lock`](crate::Options::lock) has its name.
#[derive(Clone)]
pub struct Lock {
    huey: Huey,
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
    is_released: bool,
}

/// The guards of this process by holder; `None` while no thread is renewing them.
#[derive(Default)]
pub(crate) struct Keeper(Mutex<Option<HashMap<String, Kept>>>);

struct Kept {
    line: String,
    since: Instant,
    expires: Duration,
}

pub(crate) fn lock_line(name: &str) -> String {
    [keys::LOCKS, name].concat()
}

impl Huey {
    /// The lock called `name`, which has 1 to 200 bytes.
    pub fn lock(&self, name: impl Into<String>) -> Lock {
        Lock { huey: self.clone(), name: name.into(), expires: Duration::MAX }
    }

    /// The locks that this program's tasks name.
    #[doc(hidden)]
    pub fn task_locks(&self) -> Vec<String> {
        self.registry()
            .tasks()
            .iter()
            .filter_map(|task| Some((task.options)().lock?.into()))
            .collect()
    }
}

impl Lock {
    /// Has the lock free itself this long after it is acquired, even if its guard lives.
    #[must_use]
    pub fn expires(self, expires: Duration) -> Self {
        Self { expires, ..self }
    }

    /// Takes the lock, unless it is held or tasks are waiting for it.
    pub fn try_acquire(&self) -> Result<Option<LockGuard>> {
        let (guard, txn) = self.bid(false)?;
        guard.won(self.huey.link().share(txn)?)
    }

    /// [`try_acquire`](Self::try_acquire) without blocking.
    pub async fn try_acquire_async(&self) -> Result<Option<LockGuard>> {
        let (guard, txn) = self.bid(true)?;
        guard.won(self.huey.link().share_async(txn).await?)
    }

    /// Waits for the lock, or gives [`Error::Locked`] after `timeout`. Waiting tasks go first.
    pub fn acquire(&self, timeout: Duration) -> Result<LockGuard> {
        let started = Instant::now();
        loop {
            match self.try_acquire()? {
                Some(guard) => return Ok(guard),
                None => std::thread::sleep(self.pause(started, timeout)?),
            }
        }
    }

    /// [`acquire`](Self::acquire) without blocking.
    pub async fn acquire_async(&self, timeout: Duration) -> Result<LockGuard> {
        let started = Instant::now();
        loop {
            match self.try_acquire_async().await? {
                Some(guard) => return Ok(guard),
                None => Delay::new(self.pause(started, timeout)?).await,
            }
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
        Ok(self.huey.link().read(|storage| storage.holders(&line))?.pop())
    }

    fn line(&self) -> Result<String> {
        check_name("lock name", &self.name).map(|()| lock_line(&self.name))
    }

    /// The guard is made first, so that it releases the lock if the caller is cancelled.
    fn bid(&self, is_async: bool) -> Result<(LockGuard, Txn)> {
        let (line, holder) =
            (self.line()?, format!("process {} {}", std::process::id(), TaskId::fresh()));
        let txn =
            Txn::new().if_room(&line, &holder, 1).take(line, &holder, Some(LIFE.min(self.expires)));
        Ok((LockGuard { lock: self.clone(), holder, is_async, is_released: false }, txn))
    }

    fn pause(&self, started: Instant, timeout: Duration) -> Result<Duration> {
        let left = timeout
            .checked_sub(started.elapsed())
            .ok_or_else(|| Error::Locked(self.name.clone()))?;
        let pause = (started.elapsed() / 4).clamp(Duration::from_millis(2), LONGEST_POLL);
        Ok(pause.mul_f64(0.5 + fastrand::f64()).min(left))
    }
}

impl LockGuard {
    fn won(mut self, verdict: Verdict) -> Result<Option<Self>> {
        if verdict != Verdict::Applied {
            self.is_released = true;
            return Ok(None);
        }
        let Lock { huey, name, expires } = &self.lock;
        let mut guards = locked(&huey.link().guards.0);
        if guards.is_none() {
            let huey = huey.clone();
            let thread = std::thread::Builder::new().name("huey-locks".into());
            thread.spawn(move || renew(&huey)).map_err(huey_storage::Error::from)?;
        }
        let kept = Kept { line: lock_line(name), since: Instant::now(), expires: *expires };
        guards.get_or_insert_default().insert(self.holder.clone(), kept);
        drop(guards);
        Ok(Some(self))
    }

    /// Whether the lock is still this guard's. It is lost at its expiry, and when this process
    /// cannot reach the storage for ten seconds.
    pub fn is_held(&self) -> Result<bool> {
        Ok(self.lock.owner()?.as_ref() == Some(&self.holder))
    }

    /// Releases the lock, as dropping does, and says if the storage could not be told.
    pub fn release(mut self) -> Result<()> {
        let txn = self.give_up();
        Ok(self.lock.huey.link().share(txn).map(drop)?)
    }

    /// [`release`](Self::release) without blocking. Dropping a guard that was acquired by an
    /// async call does not block either, but does not wait until the lock is free.
    pub async fn release_async(mut self) -> Result<()> {
        let txn = self.give_up();
        Ok(self.lock.huey.link().share_async(txn).await.map(drop)?)
    }

    fn give_up(&mut self) -> Txn {
        self.is_released = true;
        locked(&self.lock.huey.link().guards.0).as_mut().map(|guards| guards.remove(&self.holder));
        Txn::new().release(lock_line(&self.lock.name), &self.holder)
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        if self.is_released {
            return;
        }
        let txn = self.give_up();
        if self.is_async {
            self.lock.huey.link().post(txn);
        } else if let Err(error) = self.lock.huey.link().share(txn) {
            tracing::warn!(lock = self.lock.name, %error, "cannot release a lock; it will expire");
        }
    }
}

fn renew(huey: &Huey) {
    loop {
        std::thread::sleep(RENEWAL);
        let mut guards = locked(&huey.link().guards.0);
        guards.take_if(|guards| guards.is_empty());
        let Some(kept) = &*guards else { return };
        // With no room, the guard holds only for a permit that is still live.
        let renewal = |(holder, Kept { line, since, expires }): (&String, &Kept)| {
            let life = LIFE.min(expires.saturating_sub(since.elapsed()));
            Txn::new().if_room(line, holder, 0).take(line, holder, Some(life))
        };
        let renewals: Vec<_> = kept.iter().map(renewal).collect();
        drop(guards);
        if let Err(error) = huey.link().commit_all(&renewals) {
            tracing::warn!(%error, "cannot renew locks");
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
