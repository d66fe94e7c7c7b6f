//! The [`Storage`] trait of huey-rs and its five backends.
//!
//! A storage does not interpret what it holds: a task's message is opaque bytes. It stores three
//! things:
//!
//! - **Tasks.** Each is ready, scheduled, parked on a line, or claimed under a lease.
//! - **Keys.** Each has a value and an optional expiry. A key that has not expired is *live*.
//!   A consumer's *lease* is a key that it keeps renewing.
//! - **Lines.** A line is a wait list with a semaphore. Tasks are *parked* on it, and it admits
//!   them as its *permits* come free.
//!
//! All three are written through a [`Txn`], a list of guards and operations that is applied whole
//! or not at all. Every feature of the queue is written once, as transactions, above this trait.
//! With the `conformance` feature, the module of that name checks a backend against these rules.
//!
//! Start with the example on [`Storage`], which takes a task from its push to its removal.

mod claim;
mod commit_id;
mod compact;
#[cfg(feature = "conformance")]
pub mod conformance;
mod error;
mod export;
mod file;
mod finishes;
mod format;
mod local;
mod memory;
mod mutex;
#[cfg(any(feature = "redis", feature = "postgres"))]
mod net;
mod open;
mod ops;
mod place;
#[cfg(any(feature = "redis", feature = "postgres"))]
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
mod recent_claims;
#[cfg(feature = "redis")]
mod redis;
mod semaphore;
mod settings;
mod sql;
mod sql_transaction;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(any(feature = "redis", feature = "postgres"))]
mod steps;
mod task;
mod time;
mod txn;
mod url;
mod watch;

use std::fmt::Display;
use std::task::Waker;

pub use claim::{Claim, Claimed};
#[doc(hidden)]
pub use claim::{ClaimExtras, ClaimReport, HeldPermit, KEYED};
pub use commit_id::CommitId;
#[doc(hidden)]
pub use compact::NewRecord;
pub use error::{Error, ErrorKind, Result};
pub use export::Part;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub use file::fuzz::read_frame;
pub use format::FORMAT;
#[doc(hidden)]
pub use format::{Format, UpgradeProgress};
pub use open::{in_memory, open};
pub use ops::{Guard, Op, Verdict};
pub use place::{Capacity, Place};
#[doc(hidden)]
pub use semaphore::prioritize_this_thread;
#[doc(hidden)]
pub use sql::Sql;
#[doc(hidden)]
pub use sql_transaction::SqlTransaction;
pub use task::{Cursor, DUE, LATER, State, Stored, Task, Token};
pub use time::{Clock, Time};
pub use txn::Txn;
pub use url::redact;
pub use watch::{Bell, News, Topic, Watch};

#[cfg(feature = "redis")]
#[doc(hidden)]
pub use self::redis::{Server as RedisServer, eviction_warning};

/// The values of some keys, and the storage's time when they were read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Values {
    /// The storage's clock.
    pub now: Time,
    /// One value for each key that was asked for. It is `None` if the key is absent or has expired.
    pub values: Vec<Option<Vec<u8>>>,
}

/// The backend in which one instance keeps its tasks. Instances with different names can share a
/// server, and never see each other's data.
///
/// Calls block, may come from any thread, and must not panic inside an async runtime.
/// `Display` names the storage for logs, and never shows a password.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// use huey_storage::{Claim, CommitId, Place, Task, Token, Txn, Verdict};
///
/// let storage = huey_storage::open("memory://", "app")?;
///
/// // A producer enqueues a task.
/// let task = Task { id: "1".into(), queue: "mail".into(), ..Task::default() };
/// storage.commit(CommitId::fresh(), &[Txn::new().push(task, Place::Now)])?;
///
/// // A consumer takes a lease, and claims the task under it.
/// let lease = Txn::new().put("lease/a", "", Some(Duration::from_secs(30)));
/// storage.commit(CommitId::fresh(), &[lease])?;
/// let claimed = storage.claim(&Claim {
///     lease: "lease/a",
///     token: Token::fresh(),
///     queues: &[("mail", 10)],
///     max: 10,
///     max_bytes: 1 << 20,
/// })?;
///
/// // It removes the task and stores the result in one transaction.
/// let finish = Txn::new().remove("1", claimed.tasks[0].token).put("result/1", "sent", None);
/// assert_eq!(storage.commit(CommitId::fresh(), &[finish])?, [Verdict::Applied]);
/// # Ok::<(), huey_storage::Error>(())
/// ```
///
/// # Errors
///
/// Any method that returns a [`Result`] may be the first to connect and to set the storage up, so it
/// can fail with any [`ErrorKind`]. Only [`ErrorKind::Unavailable`] is worth retrying unchanged.
#[doc(alias("backend", "broker", "store"))]
pub trait Storage: Display + Send + Sync + 'static {
    /// Applies each transaction whose guards hold, as if they ran one after another.
    ///
    /// Returns one verdict for each transaction. A guard that fails is not an error: it gives a
    /// [`Verdict::Refused`]. Concurrent commits are serialisable.
    ///
    /// A commit that is sent again under the same `id`, within an hour and before the sender's next
    /// one, changes nothing and gets the first answer.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] means that nothing has changed: the commit is over the limits of
    /// [`Txn::check`], or it arrived after the sender's next one. After [`ErrorKind::Unavailable`]
    /// the commit may or may not have been applied, so send it again under the same `id`.
    fn commit(&self, id: CommitId, txns: &[Txn]) -> Result<Vec<Verdict>>;

    /// Makes ready the scheduled tasks that are due and the parked tasks whose line has room. Then
    /// it claims ready tasks under a lease. See [`Claim`] for an example.
    #[doc(alias("dequeue", "fetch", "reserve"))]
    fn claim(&self, claim: &Claim<'_>) -> Result<Claimed>;

    /// Does what [`claim`](Self::claim) does, and as much of the extras as this storage supports.
    #[doc(hidden)]
    fn claim_with(
        &self,
        claim: &Claim<'_>,
        _extras: ClaimExtras<'_>,
    ) -> Result<(Claimed, ClaimReport)> {
        Ok((self.claim(claim)?, ClaimReport::default()))
    }

    /// Makes later reads fail with [`ErrorKind::Unavailable`] if they reach a replica, which may lack
    /// the latest commits.
    #[doc(hidden)]
    fn refuse_replicas(&self) {}

    /// Reads the values of `keys`, all at the same moment.
    fn get(&self, keys: &[&str]) -> Result<Values>;

    /// Lists the live keys that start with `prefix` and sort after `after`, in byte order.
    /// A page shorter than `limit` is the last.
    fn scan(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<(String, Vec<u8>)>>;

    /// Lists the live keys in `from..before`, the greatest first. A page shorter than `limit` is
    /// the last.
    fn scan_back(&self, from: &str, before: &str, limit: usize) -> Result<Vec<(String, Vec<u8>)>>;

    /// Reads tasks by id, whatever their state.
    fn find(&self, ids: &[&str]) -> Result<Vec<Option<Stored>>>;

    /// Lists the tasks in one state and [place](Stored::place), in the order in which they would
    /// leave it (claimed ones in any stable order). A page shorter than `limit` is the last.
    fn list(
        &self,
        state: State,
        place: &str,
        after: Option<&Cursor>,
        limit: usize,
    ) -> Result<Vec<Stored>>;

    /// Counts the tasks in a state by place, in byte order and without zeros.
    /// Scheduled tasks are counted under [`DUE`] and [`LATER`].
    fn counts(&self, state: State) -> Result<Vec<(String, u64)>>;

    /// Lists up to `limit` of the queues in `from..before` that have ready tasks, in byte order.
    #[doc(hidden)]
    fn ready_queues(&self, from: &str, before: &str, limit: usize) -> Result<Vec<String>> {
        let queues = self.counts(State::Ready)?.into_iter().map(|(queue, _)| queue);
        Ok(queues.filter(|queue| (from..before).contains(&queue.as_str())).take(limit).collect())
    }

    /// Lists the holders of a line's live permits, in byte order.
    fn holders(&self, line: &str) -> Result<Vec<String>>;

    /// Reads the expiries, permits and capacities that a copy of the storage needs, as the
    /// operations that would recreate them. A page may be short, and only an empty one is the last.
    /// What has expired is left out, or has a `ttl` of zero.
    fn export(&self, part: Part<'_>) -> Result<Vec<Op>>;

    /// Wakes `waker` whenever `topic` may have changed, until the returned guard is dropped.
    ///
    /// This call does not block. A wake-up is only a hint, and may be missed. So start watching
    /// before you read, and poll now and then as well: a missed wake-up must cost only time.
    #[doc(alias("subscribe", "listen"))]
    fn watch(&self, topic: Topic<'_>, waker: Waker) -> Watch;

    /// Returns what an operator should change about the server, each as one sentence. A consumer
    /// logs these when it starts.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Deletes up to `limit` expired keys and as many expired permits, and returns how many it
    /// deleted.
    #[doc(alias("cleanup", "prune"))]
    fn sweep(&self, limit: usize) -> Result<usize>;

    /// Sets the storage up, even if its URL forbids doing so on first use.
    fn migrate(&self) -> Result<()> {
        self.commit(CommitId::fresh(), &[]).map(drop)
    }

    /// Whether commits are applied by a server, so that two at a time are faster than one.
    #[doc(hidden)]
    fn has_server(&self) -> bool {
        false
    }

    /// Reads the version of the stored data.
    #[doc(hidden)]
    fn format(&self) -> Result<Format> {
        Ok(Format::Current(FORMAT))
    }

    /// Moves the stored data to the latest version, which programs of earlier releases may refuse.
    /// It can be interrupted and called again.
    #[doc(hidden)]
    fn upgrade(&self, _progress: UpgradeProgress<'_>) -> Result<()> {
        Ok(())
    }

    /// Makes a damaged file storage usable again, and says in sentences what was lost.
    #[doc(hidden)]
    fn repair(&self) -> Option<Result<Vec<String>>> {
        None
    }

    /// Returns the SQL with which an application's own driver can enqueue, if this is a built-in
    /// SQL storage.
    #[doc(hidden)]
    fn sql(&self) -> Option<Sql> {
        None
    }
}
