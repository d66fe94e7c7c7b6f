//! Transactions, which are plain data until a storage commits them. The builder keeps one rule: it
//! adds a guard on a task's token to every operation that changes a stored task.

use std::fmt;
use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::compact::{Finish, Form, Lists, NewRecord, Parts};
use crate::{Capacity, Error, Guard, Op, Place, Result, Task, Token};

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
#[derive(Clone)]
#[must_use]
#[doc(alias("transaction"))]
pub struct Txn(Form);

impl Default for Txn {
    #[inline]
    fn default() -> Self {
        Self(Form::Listed(Lists::default()))
    }
}

impl PartialEq for Txn {
    fn eq(&self, other: &Self) -> bool {
        self.lists() == other.lists()
    }
}

impl Eq for Txn {}

impl fmt::Debug for Txn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Txn").field("guards", &self.guards()).field("ops", &self.ops()).finish()
    }
}

impl Serialize for Txn {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        self.lists().serialize(to)
    }
}

impl<'de> Deserialize<'de> for Txn {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        Ok(Self(Form::Listed(Lists::deserialize(from)?)))
    }
}

impl Txn {
    /// The most guards and operations in one commit, and so in one transaction.
    pub const MAX_OPS: usize = 20_000;
    /// The most bytes of bodies and values in one commit, and so in one transaction.
    pub const MAX_BYTES: usize = 128 << 20;
    /// The longest id, name, queue, group, key, line or holder, in bytes. None may hold a NUL.
    pub const MAX_NAME: usize = 1000;

    /// A transaction that does nothing.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Removes a task, adds 1 to `counter`, and stores the task's record if there is one. This costs
    /// less than building the same transaction from its parts.
    #[doc(hidden)]
    pub fn finish(
        id: &str,
        token: Token,
        counter: &'static str,
        record: Option<NewRecord>,
    ) -> Self {
        let prefix = record.as_ref().map_or("", |record| record.prefix);
        // The compact form is not checked again.
        if Finish::fits(id, record.as_ref()) && check_names(&[id, prefix, counter]).is_ok() {
            return Self(Form::One(Finish::new(id, token, counter, record), OnceLock::new()));
        }
        let removal = Self::new().remove(id, token).add(counter, 1, None);
        match record {
            Some(record) => removal.put([prefix, id].concat(), record.value, Some(record.ttl)),
            None => removal,
        }
    }

    /// Joins transactions that are each [compact](Self::is_compact) and finish different tasks, and
    /// adds `ops`. The result is applied only if all of those tasks have their tokens.
    #[doc(hidden)]
    pub fn finish_together<'a>(txns: impl IntoIterator<Item = &'a Self>, ops: Vec<Op>) -> Self {
        let finishes = txns.into_iter().flat_map(|txn| txn.parts().finishes).cloned().collect();
        Self(Form::Many(Box::new((finishes, ops)), OnceLock::new()))
    }

    /// The contents as they are held. Unlike [`guards`](Self::guards) and [`ops`](Self::ops), this
    /// never allocates.
    #[inline]
    pub(crate) fn parts(&self) -> Parts<'_> {
        self.0.parts()
    }

    /// Whether this is known to do no more than [`Txn::finish`] does.
    #[doc(hidden)]
    #[inline]
    pub fn is_compact(&self) -> bool {
        matches!(self.0, Form::One(..))
    }

    /// The id and the token in the first guard, if that is on a task.
    #[doc(hidden)]
    #[inline]
    pub fn guarded_task(&self) -> Option<(&str, Token)> {
        match self.parts() {
            Parts { finishes: [finish, ..], .. } => Some((finish.key_and_id().1, finish.token)),
            Parts { guards: [Guard::Token { id, token }, ..], .. } => Some((id, *token)),
            _ => None,
        }
    }

    #[inline]
    fn lists(&self) -> &Lists {
        self.0.lists()
    }

    /// The same transaction, which no backend will recognise as compact.
    #[cfg(feature = "conformance")]
    pub(crate) fn to_listed(&self) -> Self {
        Self(Form::Listed(self.lists().clone()))
    }

    #[inline]
    fn is_empty(&self) -> bool {
        matches!(&self.0, Form::Listed(lists) if lists.guards.is_empty() && lists.ops.is_empty())
    }

    /// Its guards.
    pub fn guards(&self) -> &[Guard] {
        &self.lists().guards
    }

    /// Its operations.
    pub fn ops(&self) -> &[Op] {
        &self.lists().ops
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
    pub fn and(self, other: Self) -> Self {
        if other.is_empty() {
            return self;
        }
        if self.is_empty() {
            return other;
        }
        let (mut lists, other) = (self.0.into_lists(), other.0.into_lists());
        lists.guards.extend(other.guards);
        lists.ops.extend(other.ops);
        Self(Form::Listed(lists))
    }

    /// Whether this transaction enqueues new work, as opposed to a follow-up of a task that is
    /// finishing. A full Redis refuses only new work, so that consumers can still drain it. Only
    /// new work waits for replicas.
    #[doc(hidden)]
    pub fn is_new_work(&self) -> bool {
        let Parts { finishes, guards, ops } = self.parts();
        finishes.is_empty()
            && !guards.iter().any(|guard| matches!(guard, Guard::Token { .. }))
            && ops.iter().any(|op| matches!(op, Op::Push { .. }))
    }

    #[inline]
    fn guard(self, guard: Guard) -> Self {
        let mut lists = self.0.into_lists();
        // Most transactions have one guard, and `push` alone would make room for four.
        lists.guards.reserve_exact(usize::from(lists.guards.is_empty()));
        lists.guards.push(guard);
        Self(Form::Listed(lists))
    }

    #[inline]
    fn op(self, op: Op) -> Self {
        let mut lists = self.0.into_lists();
        lists.ops.push(op);
        Self(Form::Listed(lists))
    }

    /// Returns what this transaction counts towards [`Txn::MAX_OPS`] and towards
    /// [`Txn::MAX_BYTES`].
    pub fn size(&self) -> (usize, usize) {
        let Parts { finishes, guards, ops } = self.parts();
        let records = finishes.iter().filter_map(|finish| finish.record.as_ref());
        let count = 3 * finishes.len() + records.clone().count() + guards.len() + ops.len();
        let recorded = records.map(|(value, _)| value.len());
        let compared = guards.iter().map(|guard| match guard {
            Guard::Key { value: Some(value), .. } => value.len(),
            _ => 0,
        });
        let written = ops.iter().map(|op| match op {
            Op::Push { task, .. } => task.body.len(),
            Op::Put { value, .. } | Op::Rewrite { body: value, .. } => value.len(),
            _ => 0,
        });
        (count, recorded.chain(compared).chain(written).sum())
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
        let Parts { guards, ops, .. } = self.parts();
        for guard in guards {
            match guard {
                Guard::Token { id: name, .. } | Guard::Key { key: name, .. } => {
                    check_names(&[name])?
                }
                Guard::Room { line, holder, .. } => check_names(&[line, holder])?,
            }
        }
        for op in ops {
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
