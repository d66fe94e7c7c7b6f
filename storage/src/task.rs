//! A task as a storage sees it: opaque bytes, and the little that is needed to order them.

use serde::{Deserialize, Serialize};

use crate::Time;

/// The name under which [`Storage::counts`](crate::Storage::counts) counts the scheduled tasks that
/// are due.
pub const DUE: &str = "due";
/// The name under which [`Storage::counts`](crate::Storage::counts) counts the scheduled tasks that
/// are not yet due.
pub const LATER: &str = "later";

/// A rank and an arrival that sort before those of every task.
pub(crate) const START: (i64, u64) = (i64::MIN, 0);

/// A task as it is given to [`Txn::push`](crate::Txn::push).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[doc(alias("job"))]
pub struct Task {
    /// The task's id, which is unique among the instance's unfinished tasks.
    pub id: String,
    /// The name of the function to run.
    pub name: String,
    /// The queue that it is claimed from.
    pub queue: String,
    /// Its resource group, or empty.
    pub group: String,
    /// Within a queue or a line, a task with a higher priority leaves first. Tasks of equal
    /// priority leave in order of arrival.
    pub priority: i32,
    /// The encoded message, which the storage does not interpret.
    #[serde(with = "serde_bytes")]
    #[doc(alias("payload"))]
    pub body: Vec<u8>,
}

/// The state of an unfinished task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum State {
    /// In its queue, to be claimed.
    Ready,
    /// Waiting for its due time.
    Scheduled,
    /// Waiting for a line to admit it.
    #[doc(alias("blocked", "waiting"))]
    Parked,
    /// Held under a lease.
    #[doc(alias("running", "reserved"))]
    Claimed,
}

impl State {
    /// Every state.
    pub const ALL: [Self; 4] = [Self::Ready, Self::Scheduled, Self::Parked, Self::Claimed];

    /// The letter that stands for this state in a database.
    #[cfg(any(feature = "sqlite", feature = "redis", feature = "postgres"))]
    pub(crate) fn letter(self) -> &'static str {
        match self {
            Self::Ready => "r",
            Self::Scheduled => "s",
            Self::Parked => "p",
            Self::Claimed => "c",
        }
    }

    #[cfg(any(feature = "sqlite", feature = "redis", feature = "postgres"))]
    pub(crate) fn from_letter(letter: &str) -> crate::Result<Self> {
        let state = Self::ALL.into_iter().find(|state| state.letter() == letter);
        state.ok_or_else(|| crate::Error::damaged(format!("{letter:?} is no state")))
    }

    /// The number by which the tasks of one place are sorted. Ties are broken by order of arrival.
    pub(crate) fn rank(self, priority: i32, due: Time) -> i64 {
        if self == Self::Scheduled { due.micros() } else { -i64::from(priority) }
    }
}

/// A task's version. Every push, requeue and claim replaces it, and moving or removing a task needs
/// the current one. So a consumer that has lost a task to another cannot finish it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "u64")]
#[doc(alias("fencing token", "version"))]
pub struct Token(u64);

impl Token {
    /// A token that no task has.
    pub fn fresh() -> Self {
        Self::from(random())
    }

    /// The token as a number below 2⁵³.
    pub fn bits(self) -> u64 {
        self.0
    }
}

impl From<u64> for Token {
    fn from(bits: u64) -> Self {
        Self(bits & ((1 << 53) - 1))
    }
}

/// A number from a generator that the system seeds, so that no two processes share a sequence.
pub(crate) fn random() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    high ^ low
}

/// A task in a storage.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    /// What was pushed, with the queue that it was last requeued to.
    pub task: Task,
    /// Its state.
    pub state: State,
    /// Its queue when ready, its line when parked, its lease when claimed; empty when scheduled.
    pub place: String,
    /// Its order of arrival among the tasks now stored.
    pub arrival: u64,
    /// When it is or was due: the time it was given, or else the time of its push.
    pub due: Time,
    /// Its version.
    pub token: Token,
    /// How many times a consumer has crashed while holding the task. The storage does not count:
    /// this is zero after a push, and then whatever the last requeue set.
    #[doc(alias("crash count", "crashes"))]
    pub strikes: u32,
}

impl Stored {
    /// The position from which a listing goes on after this task.
    pub fn cursor(&self) -> Cursor {
        let rank = self.state.rank(self.task.priority, self.due);
        Cursor { rank, arrival: self.arrival, id: self.task.id.clone() }
    }
}

/// A position in a listing of tasks. It stays valid when the task that it names has gone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cursor {
    /// The due time in microseconds if the task was scheduled, else its priority negated.
    pub rank: i64,
    /// The task's order of arrival.
    pub arrival: u64,
    /// The task's id.
    pub id: String,
}
