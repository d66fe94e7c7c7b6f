//! The file backend: rows in memory, kept in step across processes by a lock and a log.
//!
//! An instance's directory holds `lock`, `log` and `wake/`. Whoever holds the lock first replays
//! what others have appended, then appends its own changes as one frame.

#[cfg(feature = "fuzz")]
pub(crate) mod fuzz;
mod heap;
mod log;
mod origin;
mod repair;

use std::fs::{self, File, TryLockError};
use std::path::PathBuf;

use self::heap::HeapTrimmer;
use self::log::Log;
use crate::Result;
use crate::local::locking::LockQueue;
use crate::local::rows::Rows;
use crate::local::tables::Tables;
use crate::local::{Engine, Local};
use crate::semaphore::FairMutex;

/// The log is compacted once it exceeds twice the size of its live rows by this many bytes.
const COMPACTION_SLACK: u64 = 4 << 20;
/// A process that is more bytes behind than this catches up without holding the lock.
const MAX_LOCKED_REPLAY_BYTES: u64 = 256 << 10;
/// How many times one call catches up without the lock. The limit matters when other processes
/// append as fast as this one reads.
const MAX_UNLOCKED_REPLAYS: usize = 8;

pub(crate) fn open(root: PathBuf, instance: &str, sync: bool) -> Local<Files> {
    let directory = root.join(instance);
    let wake_directory = directory.join("wake");
    let queue = LockQueue::new(directory.clone());
    let url = format!("file://{}", root.display());
    Local::on_disk(
        Files { directory, sync, queue, replica: FairMutex::default() },
        url,
        wake_directory,
    )
}

pub(crate) struct Files {
    directory: PathBuf,
    sync: bool,
    queue: LockQueue,
    replica: FairMutex<Option<Replica>>,
}

/// This process's copy of the rows, as far as it has read the log.
#[derive(Default)]
struct Replica {
    /// The lock file. It stays open between calls, and is closed after a failure, which releases
    /// the lock.
    lock: Option<File>,
    log: Option<Log>,
    rows: Rows,
    heap: HeapTrimmer,
    /// Whether the rows may differ from the log, because they hold a change that was not logged or
    /// only half of a frame. Such a replica is thrown away.
    is_inconsistent: bool,
}

impl Files {
    /// Runs `work` on the replica. After a failure the replica is kept if it still matches the log,
    /// since reading the whole log again would slow a storage that is already in trouble.
    fn with<T>(&self, work: impl FnOnce(&mut Replica) -> Result<T>) -> Result<T> {
        self.replica.with(|slot| {
            // The replica is taken out of its slot, so that a panic drops it and releases the lock.
            let mut replica = slot.take().unwrap_or_default();
            let done = work(&mut replica);
            if done.is_err() {
                replica.lock = None;
            }
            replica.heap.trim_if_shrunk(replica.rows.size());
            *slot = Some(replica).filter(|replica| !replica.is_inconsistent);
            done
        })
    }
}

impl Replica {
    fn lock(&mut self, files: &Files) -> Result<()> {
        let lock = match self.lock.take() {
            Some(lock) => lock,
            None => {
                fs::create_dir_all(&files.directory)?;
                let path = files.directory.join("lock");
                File::options().write(true).create(true).truncate(false).open(path)?
            }
        };
        let lock = self.lock.insert(lock);
        files.queue.wait(|| match lock.try_lock() {
            Ok(()) => Ok(Some(())),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        })
    }

    fn unlock(&self) -> Result<()> {
        Ok(self.lock.iter().try_for_each(File::unlock)?)
    }

    /// Takes the lock and catches up with the log.
    fn lock_and_catch_up(&mut self, files: &Files) -> Result<Log> {
        let mut unlocked_replays = 0;
        self.lock(files)?;
        loop {
            self.is_inconsistent = true;
            let mut log = self.log.take().map_or_else(|| Log::open(&files.directory), Ok)?;
            // The length is read under the lock, so it covers no frame that a failed writer may
            // still cut off.
            let length = log.file_length()?;
            self.heap.note_size(self.rows.size() + length.saturating_sub(log.len()));
            if length > log.len() + MAX_LOCKED_REPLAY_BYTES
                && unlocked_replays < MAX_UNLOCKED_REPLAYS
            {
                unlocked_replays += 1;
                self.unlock()?;
                log.replay_up_to(length, &mut self.rows)?;
                self.log = Some(log);
                self.is_inconsistent = false;
                self.lock(files)?;
            } else if log.unread()?.is_some() {
                log.replay(length, &mut self.rows)?;
                self.is_inconsistent = false;
                return Ok(log);
            } else {
                let next = self.log.insert(Log::open(&files.directory)?);
                if !next.continues(log, &mut self.rows)? {
                    self.rows = Rows::default();
                }
            }
        }
    }

    /// Runs `work`, and appends its changes to the log.
    fn change<T>(
        &mut self,
        log: &mut Log,
        sync: bool,
        work: impl FnOnce(&mut dyn Tables) -> Result<T>,
    ) -> Result<T> {
        self.rows.journal = Some(Vec::new());
        let done = work(&mut self.rows);
        let changes = self.rows.journal.take().unwrap_or_default();
        let done = done.and_then(|done| log.append(&changes, sync).map(|()| done));
        self.is_inconsistent = done.is_err() && !changes.is_empty();
        done
    }
}

impl Engine for Files {
    fn repair(&self) -> Option<Result<Vec<String>>> {
        // Dropping the replica frees the lock.
        let mut replica = Replica::default();
        Some(replica.lock(self).and_then(|()| repair::repair(&self.directory)))
    }

    fn read<T>(&self, work: impl FnOnce(&dyn Tables) -> Result<T>) -> Result<T> {
        self.with(|replica| {
            if replica.log.as_ref().map(Log::unread).transpose()? != Some(Some(0)) {
                replica.log = Some(replica.lock_and_catch_up(self)?);
                replica.unlock()?;
            }
            work(&replica.rows)
        })
    }

    fn write<T>(
        &self,
        durable: bool,
        work: impl FnOnce(&mut dyn Tables) -> Result<T>,
    ) -> Result<T> {
        self.with(|replica| {
            let mut log = replica.lock_and_catch_up(self)?;
            let done = replica.change(&mut log, durable && self.sync, work);
            if done.is_ok() && log.len() > 2 * replica.rows.size() + COMPACTION_SLACK {
                // A failure loses nothing: the changes are already in the old log, which stays
                // whole.
                match Log::create(&self.directory, &replica.rows, Some(&log)) {
                    Ok(compact) => log = compact,
                    Err(error) => tracing::warn!(%error, "could not compact the log"),
                }
            }
            replica.log = Some(log);
            replica.unlock().and(done)
        })
    }
}
