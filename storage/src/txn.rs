//! Transactions, which are plain data until a storage commits them. The builder keeps one rule: it
//! adds a guard on a task's token to every operation that changes a stored task.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Capacity, Error, Place, Result, Task, Token};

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
        /// The index in [`Txn::guards`] of the first guard that failed.
        guard: usize,
        /// The key's value, if that guard is on a key that has one.
        #[serde(with = "serde_bytes")]
        found: Option<Vec<u8>>,
    },
}

/// A transaction: a list of guards, and the operations that are applied in order if all the guards
/// hold. Pass it to [`Storage::commit`](crate::Storage::commit).
///
/// # Examples
///
/// ```
/// use huey_storage::{CommitId, Txn, Verdict};
///
/// let storage = huey_storage::open("memory://", "app")?;
/// let lock = |owner: &str| Txn::new().if_key("lock", None).put("lock", owner, None);
///
/// // The second transaction sees what the first has written, so its guard fails.
/// let verdicts = storage.commit(CommitId::fresh(), &[lock("ann"), lock("bob")])?;
/// assert_eq!(verdicts[0], Verdict::Applied);
/// assert_eq!(verdicts[1], Verdict::Refused { guard: 0, found: Some(b"ann".to_vec()) });
/// # Ok::<(), huey_storage::Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[must_use]
#[doc(alias("transaction"))]
pub struct Txn {
    guards: Vec<Guard>,
    ops: Vec<Op>,
}

impl Txn {
    /// The most guards and operations in one commit, and so in one transaction.
    pub const MAX_OPS: usize = 20_000;
    /// The most bytes of bodies and values in one commit, and so in one transaction.
    pub const MAX_BYTES: usize = 128 << 20;
    /// The longest id, name, queue, group, key, line or holder, in bytes. None may hold a NUL.
    pub const MAX_NAME: usize = 1000;

    /// A transaction that does nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Its guards.
    pub fn guards(&self) -> &[Guard] {
        &self.guards
    }

    /// Its operations.
    pub fn ops(&self) -> &[Op] {
        &self.ops
    }

    /// Adds [`Guard::Token`].
    pub fn if_token(self, id: impl Into<String>, token: Token) -> Self {
        self.guard(Guard::Token { id: id.into(), token })
    }

    /// Adds [`Guard::Key`].
    pub fn if_key(self, key: impl Into<String>, value: Option<Vec<u8>>) -> Self {
        self.guard(Guard::Key { key: key.into(), value })
    }

    /// Adds [`Guard::Room`].
    pub fn if_room(self, line: impl Into<String>, holder: impl Into<String>, limit: u32) -> Self {
        self.guard(Guard::Room { line: line.into(), holder: holder.into(), limit })
    }

    /// Adds [`Op::Push`].
    #[doc(alias("enqueue"))]
    pub fn push(self, task: Task, place: Place) -> Self {
        self.op(Op::Push { task, place })
    }

    /// Adds [`Op::Remove`], guarded by the task's token.
    #[doc(alias("ack"))]
    pub fn remove(self, id: &str, token: Token) -> Self {
        self.if_token(id, token).op(Op::Remove { id: id.into() })
    }

    /// Adds [`Op::Requeue`], guarded by the task's token.
    pub fn requeue(self, id: &str, token: Token, queue: &str, place: Place, strikes: u32) -> Self {
        let op = Op::Requeue { id: id.into(), queue: queue.into(), place, strikes };
        self.if_token(id, token).op(op)
    }

    /// Adds [`Op::Rewrite`], guarded by the task's token.
    pub fn rewrite(self, id: &str, token: Token, body: Vec<u8>) -> Self {
        self.if_token(id, token).op(Op::Rewrite { id: id.into(), body })
    }

    /// Adds [`Op::Put`].
    pub fn put(
        self,
        key: impl Into<String>,
        value: impl Into<Vec<u8>>,
        ttl: Option<Duration>,
    ) -> Self {
        self.op(Op::Put { key: key.into(), value: value.into(), ttl })
    }

    /// Adds [`Op::Delete`].
    pub fn delete(self, key: impl Into<String>) -> Self {
        self.op(Op::Delete { key: key.into() })
    }

    /// Adds [`Op::Add`].
    #[doc(alias("increment"))]
    pub fn add(self, key: impl Into<String>, amount: i64, ttl: Option<Duration>) -> Self {
        self.op(Op::Add { key: key.into(), amount, ttl })
    }

    /// Adds [`Op::Take`].
    #[doc(alias("acquire"))]
    pub fn take(
        self,
        line: impl Into<String>,
        holder: impl Into<String>,
        ttl: Option<Duration>,
    ) -> Self {
        self.op(Op::Take { line: line.into(), holder: holder.into(), ttl })
    }

    /// Adds [`Op::Release`].
    pub fn release(self, line: impl Into<String>, holder: impl Into<String>) -> Self {
        self.op(Op::Release { line: line.into(), holder: holder.into() })
    }

    /// Adds [`Op::Resize`].
    pub fn resize(self, line: impl Into<String>, capacity: Capacity) -> Self {
        self.op(Op::Resize { line: line.into(), capacity })
    }

    /// Adds the guards and operations of `other`.
    #[inline]
    pub fn and(mut self, other: Self) -> Self {
        if other.guards.is_empty() && other.ops.is_empty() {
            return self;
        }
        if self.guards.is_empty() && self.ops.is_empty() {
            return other;
        }
        self.guards.extend(other.guards);
        self.ops.extend(other.ops);
        self
    }

    /// Whether this transaction enqueues new work, as opposed to a follow-up of a task that is
    /// finishing. A full Redis refuses only new work, so that consumers can still drain it. Only
    /// new work waits for replicas.
    #[doc(hidden)]
    pub fn is_new_work(&self) -> bool {
        !self.guards.iter().any(|guard| matches!(guard, Guard::Token { .. }))
            && self.ops.iter().any(|op| matches!(op, Op::Push { .. }))
    }

    #[inline]
    fn guard(mut self, guard: Guard) -> Self {
        // Most transactions have one guard, and `push` alone would make room for four.
        self.guards.reserve_exact(usize::from(self.guards.is_empty()));
        self.guards.push(guard);
        self
    }

    #[inline]
    fn op(mut self, op: Op) -> Self {
        self.ops.push(op);
        self
    }

    /// Returns what this transaction counts towards [`Txn::MAX_OPS`] and towards
    /// [`Txn::MAX_BYTES`].
    pub fn size(&self) -> (usize, usize) {
        let compared = self.guards.iter().map(|guard| match guard {
            Guard::Key { value: Some(value), .. } => value.len(),
            _ => 0,
        });
        let written = self.ops.iter().map(|op| match op {
            Op::Push { task, .. } => task.body.len(),
            Op::Put { value, .. } | Op::Rewrite { body: value, .. } => value.len(),
            _ => 0,
        });
        (self.guards.len() + self.ops.len(), compared.chain(written).sum())
    }

    /// Checks a commit against the limits. A backend calls this before it does anything else.
    ///
    /// # Errors
    ///
    /// Returns [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) if the transactions together
    /// exceed [`Txn::MAX_OPS`] or [`Txn::MAX_BYTES`], or if a name is longer than [`Txn::MAX_NAME`]
    /// or holds a NUL.
    pub fn check(txns: &[Self]) -> Result<()> {
        let mut ops = 0;
        let mut bytes = 0;
        for (txn_ops, txn_bytes) in txns.iter().map(Self::size) {
            ops += txn_ops;
            bytes += txn_bytes;
        }
        if ops > Self::MAX_OPS || bytes > Self::MAX_BYTES {
            return Err(Error::invalid(format!(
                "a commit of {ops} operations and {bytes} bytes is over the limit of {} and {}",
                Self::MAX_OPS,
                Self::MAX_BYTES
            )));
        }
        txns.iter().try_for_each(Self::check_own_names)
    }

    fn check_own_names(&self) -> Result<()> {
        for guard in &self.guards {
            match guard {
                Guard::Token { id: name, .. } | Guard::Key { key: name, .. } => {
                    check_names(&[name])?
                }
                Guard::Room { line, holder, .. } => check_names(&[line, holder])?,
            }
        }
        for op in &self.ops {
            match op {
                Op::Push { task, .. } => {
                    check_names(&[&task.id, &task.name, &task.queue, &task.group])?
                }
                Op::Requeue { queue: name, .. }
                | Op::Remove { id: name }
                | Op::Rewrite { id: name, .. }
                | Op::Put { key: name, .. }
                | Op::Delete { key: name }
                | Op::Add { key: name, .. }
                | Op::Resize { line: name, .. } => check_names(&[name])?,
                Op::Take { line, holder, .. } | Op::Release { line, holder } => {
                    check_names(&[line, holder])?;
                }
            }
            if let Op::Push { place, .. } | Op::Requeue { place, .. } = op
                && let Place::Line(line, _) = place
            {
                check_names(&[line])?;
            }
        }
        Ok(())
    }
}

fn check_names(names: &[&str]) -> Result<()> {
    match names.iter().find(|name| name.len() > Txn::MAX_NAME || has_nul(name)) {
        Some(name) => Err(Error::invalid(format!(
            "the name {:?} is longer than {} bytes or holds a NUL",
            &name[..name.floor_char_boundary(60)],
            Txn::MAX_NAME
        ))),
        None => Ok(()),
    }
}

/// This has no early exit, so that it compiles to vector instructions. For names, that is several
/// times faster than `contains`.
fn has_nul(name: &str) -> bool {
    name.bytes().fold(false, |found, byte| found | (byte == 0))
}
