//! Waiting for a lock that processes share, so that a busy process cannot starve the others.
//!
//! Such a lock can only be polled, and whoever has just released it usually takes it again first.
//! So every try starts by taking a second lock, the *head of the queue*. A process that has waited
//! for some time keeps that between its tries, and is then the only one that tries.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::watch::locked;
use crate::{Error, ErrorKind, Result};

/// How long a call waits for another process to let go of the files.
pub(crate) const LOCK_WAIT: Duration = Duration::from_secs(10);
/// After this long, a waiter keeps the head of the queue. Handing over at once would be slower.
const STARVING: Duration = Duration::from_millis(10);
/// A waiter that cannot get the head looks this often whether its holder uses it.
const SUSPICION: Duration = Duration::from_millis(500);
/// How long the queue is ignored once its head has been found held while the lock was free. The
/// process that holds it is probably frozen.
const IGNORED_FOR: Duration = Duration::from_secs(5);

/// Calls `attempt` until it has got its lock.
pub(crate) fn poll_lock<T>(mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < LOCK_WAIT {
        if let Some(done) = attempt()? {
            return Ok(done);
        }
        // Short and uneven, since a waiter that backs off far would lose its lease.
        std::thread::sleep(Duration::from_micros(fastrand::u64(100..700)));
    }
    let message = format!("another process has kept it locked for {LOCK_WAIT:?}");
    Err(Error::new(ErrorKind::Unavailable, message))
}

/// The queue for one lock. It only affects the order of waiters, so a program that does not know of
/// it, or cannot open it, still shares the files safely. One thread of a process uses it at a time.
pub(crate) struct LockQueue {
    /// The head of the queue is a lock on this directory, which needs no right to write.
    directory: PathBuf,
    opened: OnceLock<File>,
    ignored_until: Mutex<Instant>,
}

/// Dropping it frees the head of the queue.
struct Head<'a>(&'a File);

impl Drop for Head<'_> {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl LockQueue {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, opened: OnceLock::new(), ignored_until: Mutex::new(Instant::now()) }
    }

    /// Like [`poll_lock`], in turn with other processes.
    pub fn wait<T>(&self, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
        let started = Instant::now();
        let Some(queue) = self.open().filter(|_| *locked(&self.ignored_until) <= started) else {
            return poll_lock(attempt);
        };
        let (mut head, mut suspect_at) = (None, started + SUSPICION);
        poll_lock(|| {
            if head.is_none() && !matches!(queue.try_lock(), Err(TryLockError::WouldBlock)) {
                head = Some(Head(queue));
            }
            if head.is_some() {
                let done = attempt();
                head.take_if(|_| started.elapsed() < STARVING);
                return done;
            }
            if Instant::now() < suspect_at {
                return Ok(None);
            }
            suspect_at = Instant::now() + SUSPICION;
            Ok(attempt()?.inspect(|_| *locked(&self.ignored_until) = Instant::now() + IGNORED_FOR))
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
                    if waited > STARVING {
                        starving.send(()).unwrap();
                    }
                    Ok((waited > 10 * STARVING).then(|| has_had_its_turn.store(true, SeqCst)))
                })
            });
            is_starving.recv().unwrap();
            let arrived = Instant::now();
            let is_fair = || has_had_its_turn.load(SeqCst) || arrived.elapsed() >= SUSPICION;
            assert!(LockQueue::new(directory.clone()).wait(|| Ok(Some(is_fair()))).unwrap());
        });
        std::fs::remove_dir(directory).unwrap();
    }
}
