//! Waiting for a lock that processes share, so that a busy process cannot starve the others.
//!
//! Such a lock can only be polled, and the process that has just released it usually takes it again
//! first. So every attempt starts by taking a second lock, the *head of the queue*. A process that
//! has waited for some time keeps the head between its attempts, and so becomes the only one that
//! tries.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::mutex::locked;
use crate::{Error, ErrorKind, Result};

/// How long a call waits for another process to let go of the files.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
/// After waiting this long, a process keeps the head of the queue. Keeping it from the first
/// attempt would hand the lock over more often, which is slower.
const STARVING_AFTER: Duration = Duration::from_millis(10);
/// A waiter that cannot get the head tries the lock itself this often, to find out whether the
/// holder of the head is frozen.
const FROZEN_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How long the queue is ignored once its head has been found held while the lock was free. The
/// process that holds it is probably frozen.
const IGNORED_FOR: Duration = Duration::from_secs(5);

/// Calls `attempt` until it has got its lock.
pub(crate) fn poll_lock<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < LOCK_TIMEOUT {
        if let Some(done) = attempt()? {
            return Ok(done);
        }
        // The pause is short and random. A consumer that backed off for long would lose its lease.
        std::thread::sleep(Duration::from_micros(fastrand::u64(100..700)));
    }
    let message = format!("another process has kept it locked for {LOCK_TIMEOUT:?}");
    Err(Error::new(ErrorKind::Unavailable, message))
}

/// The queue for one lock. It only affects the order of waiters, so a program that does not know of
/// it, or cannot open it, still shares the files safely. One thread of a process uses it at a time.
pub(crate) struct LockQueue {
    /// The head of the queue is a lock on this directory. Locking a directory needs no permission
    /// to write.
    directory: PathBuf,
    opened: OnceLock<File>,
    ignored_until: Mutex<Instant>,
}

/// Dropping it frees the head of the queue.
struct QueueHead<'a>(&'a File);

impl Drop for QueueHead<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl LockQueue {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, opened: OnceLock::new(), ignored_until: Mutex::new(Instant::now()) }
    }

    /// Works like [`poll_lock`], but takes turns with other processes.
    pub fn wait<T>(&self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let started = Instant::now();
        let Some(queue) = self.open().filter(|_| *locked(&self.ignored_until) <= started) else {
            return poll_lock(attempt);
        };
        let mut head = None;
        let mut next_frozen_check = started + FROZEN_CHECK_INTERVAL;
        poll_lock(|| {
            if head.is_none() && !matches!(queue.try_lock(), Err(TryLockError::WouldBlock)) {
                head = Some(QueueHead(queue));
            }
            if head.is_some() {
                let done = attempt();
                head.take_if(|_| started.elapsed() < STARVING_AFTER);
                return done;
            }
            if Instant::now() < next_frozen_check {
                return Ok(None);
            }
            next_frozen_check = Instant::now() + FROZEN_CHECK_INTERVAL;
            let done = attempt()?;
            if done.is_some() {
                *locked(&self.ignored_until) = Instant::now() + IGNORED_FOR;
            }
            Ok(done)
        })
    }

    fn open(&self) -> Option<&File> {
        if self.opened.get().is_none() {
            let _ = self.opened.set(File::open(&self.directory).ok()?);
        }
        self.opened.get()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn a_newcomer_does_not_try_before_a_waiter_that_is_starving() {
        let directory = std::env::temp_dir().join(format!("huey-queue-{}", std::process::id()));
        std::fs::create_dir_all(&directory).unwrap();
        let (has_had_its_turn, (starving, is_starving)) = (AtomicBool::new(false), channel());
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (queue, mut first_try) = (LockQueue::new(directory.clone()), None);
                queue.wait(|| {
                    let waited = first_try.get_or_insert_with(Instant::now).elapsed();
                    if waited > STARVING_AFTER {
                        starving.send(()).unwrap();
                    }
                    Ok((waited > 10 * STARVING_AFTER).then(|| has_had_its_turn.store(true, SeqCst)))
                })
            });
            is_starving.recv().unwrap();
            let arrived = Instant::now();
            let is_fair =
                || has_had_its_turn.load(SeqCst) || arrived.elapsed() >= FROZEN_CHECK_INTERVAL;
            assert!(LockQueue::new(directory.clone()).wait(|| Ok(Some(is_fair()))).unwrap());
        });
        std::fs::remove_dir(directory).unwrap();
    }
}
