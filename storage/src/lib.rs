//! The [`Storage`] trait of huey-rs and its five backends.
//!
//! A storage holds bytes, not tasks as an application knows them. It offers three things:
//!
//! - **tasks**, each ready, scheduled, parked on a line, or claimed under a lease;
//! - **keys**, with a value and an optional expiry;
//! - **lines**, which admit their parked tasks as permits come free.
//!
//! All three change only through a [`Txn`]: guards plus operations, applied whole or not at all.
//! Every feature of the queue is written once, as transactions, above this trait.
//! With the `conformance` feature, the module of that name checks a backend against these rules.

mod claim;
#[cfg(feature = "conformance")]
pub mod conformance;
mod error;
mod export;
mod file;
mod local;
mod memory;
#[cfg(any(feature = "redis", feature = "postgres"))]
mod net;
#[cfg(any(feature = "redis", feature = "postgres"))]
mod pool;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
mod semaphore;
mod settings;
mod sql;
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

#[cfg(feature = "redis")]
#[doc(hidden)]
pub use self::redis::{Server as RedisServer, eviction_warning};
pub use claim::{Claim, Claimed};
pub use error::{Error, ErrorKind, Result};
pub use export::Part;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub use file::fuzz::read_frame;
#[doc(hidden)]
pub use semaphore::prioritize_this_thread;
#[doc(hidden)]
pub use sql::{Sql, SqlTransaction};
pub use task::{Cursor, DUE, LATER, State, Stored, Task, Token};
pub use time::{Clock, Time};
pub use txn::{Capacity, CommitId, Guard, Op, Place, Txn, Verdict};
pub use url::{in_memory, open, redact};
pub use watch::{Bell, News, Topic, Watch};

/// The version of what the built-in backends store. Each refuses any other.
pub const FORMAT: u32 = 1;

/// The values of some keys, and the storage's time when they were read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Values {
    /// The storage's clock.
    pub now: Time,
    /// One for each key asked for; `None` if it is absent or has expired.
    pub values: Vec<Option<Vec<u8>>>,
}

/// Where one instance keeps its tasks. Two instance names on one server never meet.
///
/// Calls block, may come from any thread, and must not panic inside an async runtime.
/// `Display` names the storage for logs, and never shows a password.
pub trait Storage: Display + Send + Sync + 'static {
    /// Applies each transaction whose guards hold, as if they ran one after another.
    ///
    /// Concurrent commits are serialisable. A commit sent again under the same `id`, within an
    /// hour and before the sender's next one, changes nothing and gets the first answer.
    /// One that arrives after the sender's next is an error and changes nothing.
    fn commit(&self, id: CommitId, txns: &[Txn]) -> Result<Vec<Verdict>>;

    /// Makes due and admitted tasks ready, then moves ready tasks under a lease.
    fn claim(&self, claim: &Claim<'_>) -> Result<Claimed>;

    /// Reads keys, all at one moment.
    fn get(&self, keys: &[&str]) -> Result<Values>;

    /// Lists the live keys that start with `prefix` and sort after `after`, in byte order.
    /// A page shorter than `limit` is the last.
    fn scan(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<(String, Vec<u8>)>>;

    /// Lists the live keys in `from..before`, the greatest first. A page shorter than `limit` is the last.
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

    /// Lists the holders of a line's live permits, in byte order.
    fn holders(&self, line: &str) -> Result<Vec<String>>;

    /// Reads what no other call shows, as the operations that would make it again elsewhere.
    /// A page may be short, and only an empty one is the last. What has expired is left out, or
    /// has a `ttl` of zero.
    fn export(&self, part: Part<'_>) -> Result<Vec<Op>>;

    /// Wakes `waker` whenever `topic` may have changed, until the returned guard is dropped.
    ///
    /// This is a hint, and does not block. Watch first, then read, and read again now and then
    /// all the same: a missed wake-up must cost only time.
    fn watch(&self, topic: Topic<'_>, waker: Waker) -> Watch;

    /// What an operator should change about the server, each as one sentence. A consumer logs these
    /// when it starts.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Frees up to `limit` expired keys and as many expired permits, and returns how many went.
    fn sweep(&self, limit: usize) -> Result<usize>;

    /// Sets the storage up, also one that may not do so by itself. No other call ever raises the
    /// format of a storage that exists.
    fn migrate(&self) -> Result<()> {
        self.commit(CommitId::fresh(), &[]).map(drop)
    }

    /// Makes a damaged file storage usable again, and says in sentences what was lost.
    #[doc(hidden)]
    fn repair(&self) -> Option<Result<Vec<String>>> {
        None
    }

    /// How an application's own driver reaches a built-in SQL storage.
    #[doc(hidden)]
    fn sql(&self) -> Option<Sql> {
        None
    }
}
