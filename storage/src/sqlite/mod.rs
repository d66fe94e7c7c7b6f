//! The SQLite backend: its connections, its set-up, and one transaction for each call.

mod tables;

use std::path::PathBuf;

use rusqlite::{Connection, ErrorCode, OpenFlags};

use self::tables::Statements;
use crate::local::locking::{LOCK_WAIT, LockQueue, poll_lock};
use crate::local::tables::Tables;
use crate::local::{Engine, Local};
use crate::semaphore::FairMutex;
use crate::{Error, ErrorKind, FORMAT, Result, Sql};

/// What sets a new database up.
pub(crate) fn schema() -> String {
    let (tables, outside) = (include_str!("schema.sql"), include_str!("outside.sql"));
    format!("{tables}\n{outside}\nINSERT INTO huey_format VALUES ({FORMAT});\n")
}

/// Sets the database up if it is new, inside the transaction that `connection` has open.
pub(crate) fn ensure_schema(connection: &Connection) -> Result<()> {
    if has_schema(connection)? { Ok(()) } else { Ok(connection.execute_batch(&schema())?) }
}

pub(crate) fn open(path: PathBuf, instance: &str, sync: bool) -> Local<Sqlite> {
    let url = format!("sqlite://{}", path.display());
    let mut chime = path.clone().into_os_string();
    chime.push("-wake");
    let ((reader, writer), queue) = (Default::default(), LockQueue::new(chime.clone().into()));
    Local::on_disk(
        Sqlite { path, instance: instance.into(), sync, reader, writer, queue },
        url,
        chime.into(),
    )
}

pub(crate) struct Sqlite {
    path: PathBuf,
    instance: String,
    sync: bool,
    /// Apart from the writer, so that a read never waits for the write lock or the disk.
    reader: FairMutex<Option<Connection>>,
    writer: FairMutex<Option<Connection>>,
    queue: LockQueue,
}

impl Sqlite {
    /// Runs `work` in a transaction that `begin` starts. After a failure the connection is
    /// closed, which rolls back.
    fn transact<T>(
        &self,
        slot: &FairMutex<Option<Connection>>,
        begin: impl FnOnce(&Connection) -> Result<()>,
        work: impl FnOnce(&mut dyn Tables) -> Result<T>,
    ) -> Result<T> {
        slot.with(|slot| {
            let connection = slot.take().map_or_else(|| self.connect(), Ok)?;
            begin(&connection)?;
            let done = work(&mut Statements::new(&connection, &self.instance))?;
            connection.prepare_cached("COMMIT")?.execute([])?;
            *slot = Some(connection);
            Ok(done)
        })
    }

    fn connect(&self) -> Result<Connection> {
        if let Some(directory) = self.path.parent().filter(|directory| !directory.is_dir()) {
            return Err(Error::invalid(format!("there is no directory {}", directory.display())));
        }
        let flags = OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI;
        // SQLite says only that it is unable to open or write the file, and the system says why.
        let writable =
            |path: &std::path::Path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK);
        for path in self.path.parent().into_iter().chain([&*self.path]).filter(|it| it.exists()) {
            let refused = |why| {
                Error::new(ErrorKind::Failed, format!("cannot write to {}: {why}", path.display()))
            };
            writable(path).map_err(refused)?;
        }
        let connection = Connection::open_with_flags(&self.path, flags)?;
        connection.set_prepared_statement_cache_capacity(64);
        connection.busy_timeout(LOCK_WAIT)?;
        // Checked before anything is written, so that another format is left as it is.
        let set_up = has_schema(&connection)?;
        if connection.query_row("PRAGMA page_count", [], |row| row.get(0)) == Ok(0) {
            // Only a database that is made here; an application's own keeps its settings.
            run_in_turn(&connection, "PRAGMA auto_vacuum = INCREMENTAL", None)?;
        }
        run_in_turn(&connection, "PRAGMA journal_mode = WAL", None)?;
        connection.execute_batch("PRAGMA journal_size_limit = 67108864; PRAGMA fullfsync = ON")?;
        if !set_up {
            run_in_turn(&connection, "BEGIN IMMEDIATE", None)?;
            ensure_schema(&connection)?;
            connection.execute_batch("COMMIT")?;
        }
        Ok(connection)
    }
}

fn has_schema(connection: &Connection) -> Result<bool> {
    if !connection.prepare("SELECT 1 FROM sqlite_schema WHERE name = 'huey_format'")?.exists([])? {
        return Ok(false);
    }
    match connection.query_row("SELECT version FROM huey_format", [], |row| row.get(0))? {
        FORMAT => Ok(true),
        other => Err(Error::other_format(other)),
    }
}

/// Runs a statement that takes the write lock. SQLite's own waiting backs off to 100 ms between
/// tries, which starves the waiter, and it does not cover a change of journal mode.
fn run_in_turn(connection: &Connection, sql: &str, queue: Option<&LockQueue>) -> Result<()> {
    connection.busy_timeout(std::time::Duration::ZERO)?;
    let attempt = || {
        let ran = connection.prepare_cached(sql).and_then(|mut it| it.exists([]));
        match ran.map_err(Error::from) {
            Err(error) if error.kind() == ErrorKind::Unavailable => Ok(None),
            ran => ran.map(Some),
        }
    };
    queue.map_or_else(|| poll_lock(attempt), |queue| queue.wait(attempt))?;
    Ok(connection.busy_timeout(LOCK_WAIT)?)
}

impl Engine for Sqlite {
    fn read<T>(&self, work: impl FnOnce(&dyn Tables) -> Result<T>) -> Result<T> {
        let begin = |connection: &Connection| {
            connection.prepare_cached("BEGIN")?.execute([])?;
            Ok(())
        };
        self.transact(&self.reader, begin, |tables| work(tables))
    }

    fn write<T>(
        &self,
        durable: bool,
        work: impl FnOnce(&mut dyn Tables) -> Result<T>,
    ) -> Result<T> {
        let begin = |connection: &Connection| {
            let level = if durable && self.sync { "FULL" } else { "NORMAL" };
            connection.pragma_update(None, "synchronous", level)?;
            run_in_turn(connection, "BEGIN IMMEDIATE", Some(&self.queue))
        };
        self.transact(&self.writer, begin, work)
    }

    fn sql(&self) -> Option<Sql> {
        Some(Sql::sqlite(&self.instance))
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        let kind = match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => ErrorKind::Unavailable,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => ErrorKind::Format,
            _ => ErrorKind::Failed,
        };
        Self::new(kind, error.to_string())
    }
}
