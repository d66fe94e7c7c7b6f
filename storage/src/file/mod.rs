//! The file backend: rows in memory, kept in step across processes by a lock and a log.
//!
//! An instance's directory holds `lock`, `log` and `wake/`. Whoever holds the lock first replays
//! what others have appended, then appends its own changes as one frame.

#[cfg(feature = "fuzz")]
pub(crate) mod fuzz;
mod heap;
mod log;
mod origin;

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use self::heap::Heap;
use self::log::Log;
pub(crate) use self::log::encode;
use crate::Result;
use crate::local::tables::Tables;
use crate::local::{Engine, Local, await_turn};
use crate::memory::Rows;

/// The log is rewritten when it is this much larger than twice its live rows.
const SLACK: u64 = 4 << 20;

pub(crate) fn open(root: PathBuf, instance: &str, sync: bool) -> Local<Files> {
    let directory = root.join(instance);
    let chime = directory.join("wake");
    let url = format!("file://{}", root.display());
    Local::on_disk(Files { directory, sync, replica: Mutex::new(None) }, url, chime)
}

pub(crate) struct Files {
    directory: PathBuf,
    sync: bool,
    replica: Mutex<Option<Replica>>,
}

/// This process's copy of the rows, as far as it has read the log.
struct Replica {
    lock: File,
    log: Option<Log>,
    rows: Rows,
    heap: Heap,
}

impl Files {
    /// Runs `work` on the replica. If that fails the replica may be ahead of the log, so it is
    /// dropped, which also frees the lock, and the next call reads the log afresh.
    fn with<T>(&self, work: impl FnOnce(&mut Replica) -> Result<T>) -> Result<T> {
        let mut slot = crate::watch::locked(&self.replica);
        let mut replica = match slot.take() {
            Some(replica) => replica,
            None => {
                fs::create_dir_all(&self.directory)?;
                let lock = self.directory.join("lock");
                let lock = File::options().write(true).create(true).truncate(false).open(lock)?;
                Replica { lock, log: None, rows: Rows::default(), heap: Heap::default() }
            }
        };
        let done = work(&mut replica)?;
        replica.heap.fit(replica.rows.size());
        *slot = Some(replica);
        Ok(done)
    }
}

impl Replica {
    /// Takes the lock and catches up with the log.
    fn enter(&mut self, directory: &Path) -> Result<(&mut Log, &mut Rows)> {
        await_turn(|| match self.lock.try_lock() {
            Ok(()) => Ok(Some(())),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        })?;
        let log = match self.log.take() {
            Some(log) if log.unread()?.is_some() => log,
            old => {
                let mut log = Log::open(directory)?;
                if !old.map_or(Ok(false), |old| log.continues(old, &mut self.rows))? {
                    self.rows = Rows::default();
                }
                log
            }
        };
        let log = self.log.insert(log);
        log.replay(&mut self.rows)?;
        Ok((log, &mut self.rows))
    }
}

impl Engine for Files {
    fn read<T>(&self, work: impl FnOnce(&dyn Tables) -> Result<T>) -> Result<T> {
        self.with(|replica| {
            if replica.log.as_ref().map(Log::unread).transpose()? != Some(Some(0)) {
                replica.enter(&self.directory)?;
                replica.lock.unlock()?;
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
            let (log, rows) = replica.enter(&self.directory)?;
            rows.journal = Some(Vec::new());
            let done = work(rows)?;
            log.append(&rows.journal.take().unwrap_or_default(), durable && self.sync)?;
            if log.len() > 2 * rows.size() + SLACK {
                // The work is already in the old log, which stays whole if this fails.
                match Log::create(&self.directory, rows, Some(log)) {
                    Ok(compact) => *log = compact,
                    Err(error) => tracing::warn!(%error, "could not compact the log"),
                }
            }
            replica.lock.unlock()?;
            Ok(done)
        })
    }
}
