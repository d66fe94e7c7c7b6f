//! Where a transaction puts a task, and the rule by which a line admits the tasks parked on it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::time::micros;

/// Where a pushed or requeued task goes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Place {
    /// Into its queue.
    Now,
    /// Into its queue at this time by the storage's clock; at once if that has passed.
    At(Time),
    /// Into its queue this long after the commit.
    After(Duration),
    /// Onto this line (a wait list), where it is parked until the line admits it. This also sets
    /// the line's capacity.
    #[doc(alias("wait list", "semaphore", "park"))]
    Line(String, Capacity),
}

/// A [`Place`] in the form that the SQL and Lua code takes.
pub(crate) struct PlaceColumns<'a> {
    /// The variant: 0 for `Now`, 1 for `At`, 2 for `After` and 3 for `Line`.
    pub how: i64,
    /// The time of `At` or the delay of `After`, in microseconds. Otherwise it is zero.
    pub time: i64,
    /// The name in `Line`. Otherwise it is empty.
    pub line: &'a str,
}

impl Place {
    pub(crate) fn columns(&self) -> PlaceColumns<'_> {
        match self {
            Self::Now => PlaceColumns { how: 0, time: 0, line: "" },
            Self::At(time) => PlaceColumns { how: 1, time: time.micros(), line: "" },
            Self::After(delay) => PlaceColumns { how: 2, time: micros(*delay), line: "" },
            Self::Line(line, _) => PlaceColumns { how: 3, time: 0, line },
        }
    }
}

/// The rule by which a line (a wait list) admits the tasks parked on it. Admission happens at the
/// start of a claim.
///
/// # Examples
///
/// ```
/// use huey_storage::{Capacity, Claim, CommitId, Place, Task, Token, Txn};
///
/// let storage = huey_storage::open("memory://", "app")?;
/// let task = |id: &str| Task { id: id.into(), queue: "q".into(), ..Task::default() };
/// let line = Place::Line("printer".into(), Capacity::Limit(1));
/// let txn = Txn::new().put("lease", "", None).push(task("a"), line.clone()).push(task("b"), line);
/// storage.commit(CommitId::fresh(), &[txn])?;
///
/// let token = Token::fresh();
/// let claim = Claim { lease: "lease", token, queues: &[("q", 9)], max: 9, max_bytes: 1 << 20 };
/// assert_eq!(storage.claim(&claim)?.tasks.len(), 1);
/// assert_eq!(storage.holders("printer")?, ["a"]);
///
/// // Removing the first task releases its permit, so the next claim admits the second.
/// storage.commit(CommitId::fresh(), &[Txn::new().remove("a", token)])?;
/// assert_eq!(storage.claim(&claim)?.tasks[0].task.id, "b");
/// # Ok::<(), huey_storage::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[doc(alias("semaphore", "wait list", "concurrency limit"))]
pub enum Capacity {
    /// Admits tasks one by one while fewer than this many permits are live. Each admitted task gets
    /// a permit under its id.
    Limit(u32),
    /// Admits all the tasks once no permit is live, like a barrier. They get no permits.
    #[doc(alias("barrier", "latch"))]
    Gate,
}

impl Capacity {
    /// The limit, or -1 for a gate, as databases keep it.
    pub(crate) fn number(self) -> i64 {
        match self {
            Self::Limit(limit) => limit.into(),
            Self::Gate => -1,
        }
    }

    #[cfg(any(feature = "sqlite", feature = "redis", feature = "postgres"))]
    pub(crate) fn from_number(number: i64) -> Self {
        u32::try_from(number).map_or(Self::Gate, Self::Limit)
    }
}
