//! The parts of a transaction, and the answer to it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Capacity, Place, Task, Token};

/// A condition on the storage as it is before the transaction's own operations.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's sentence names its fields")]
#[non_exhaustive]
#[doc(alias("precondition", "compare and swap"))]
pub enum Guard {
    /// Task `id` is stored and has `token`.
    Token { id: String, token: Token },
    /// `key` has `value`, or is absent or expired if that is `None`.
    Key { key: String, value: Option<Vec<u8>> },
    /// There is room for `holder` on `line`. Either it already has a live permit there, or no task
    /// is parked there and fewer than `limit` permits are live.
    Room { line: String, holder: String, limit: u32 },
}

/// One change to a storage. An operation on a task that is not stored does nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's sentence names its fields")]
#[non_exhaustive]
pub enum Op {
    /// Stores `task` in `place`, last in order of arrival, unless its id is already stored.
    Push { task: Task, place: Place },
    /// Deletes task `id` and releases the permits held under that id.
    Remove { id: String },
    /// Moves task `id` to `place`, setting its `queue` and `strikes` and keeping its order of
    /// arrival. Its permits are released unless it goes onto a line.
    Requeue { id: String, queue: String, place: Place, strikes: u32 },
    /// Replaces the `body` of task `id`, which keeps its place, its permits and its token.
    Rewrite {
        id: String,
        #[serde(with = "serde_bytes")]
        body: Vec<u8>,
    },
    /// Sets `key` to `value`, expiring after `ttl` if there is one.
    Put {
        key: String,
        #[serde(with = "serde_bytes")]
        value: Vec<u8>,
        ttl: Option<Duration>,
    },
    /// Deletes `key`.
    Delete { key: String },
    /// Adds `amount` to the decimal number at `key` (zero if there is none) and sets its `ttl`.
    /// Sums are exact while they have at most 15 digits.
    Add { key: String, amount: i64, ttl: Option<Duration> },
    /// Gives `holder` a permit on `line`, even if the line is full. The permit expires after `ttl`
    /// if there is one.
    Take { line: String, holder: String, ttl: Option<Duration> },
    /// Releases the permit of `holder` on `line`.
    Release { line: String, holder: String },
    /// Sets the `capacity` by which `line` admits the tasks now parked on it.
    Resize { line: String, capacity: Capacity },
}

/// What became of a transaction.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// Every guard held, and every operation took effect.
    Applied,
    /// Nothing took effect.
    Refused {
        /// The index in [`Txn::guards`](crate::Txn::guards) of the first guard that failed.
        guard: usize,
        /// The key's value, if that guard is on a key that has one.
        #[serde(with = "serde_bytes")]
        found: Option<Vec<u8>>,
    },
}
