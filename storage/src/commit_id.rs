//! The id of a commit, by which a storage applies it only once however often it is sent.

use std::time::Duration;

use crate::Token;
use crate::task::random;

/// How long a storage remembers a sender's last answer.
pub(crate) const ANSWER_TTL: Duration = Duration::from_secs(3600);

/// Identifies a commit, so that sending it again after a lost reply is harmless. A sender must have
/// only one commit in flight at a time.
///
/// # Examples
///
/// ```
/// use huey_storage::{CommitId, Txn};
///
/// let storage = huey_storage::open("memory://", "app")?;
/// let add = [Txn::new().add("count", 1, None)];
/// let id = CommitId::fresh();
/// storage.commit(id, &add)?;
/// storage.commit(id, &add)?; // The same id is not applied again.
/// storage.commit(id.next(), &add)?;
/// assert_eq!(storage.get(&["count"])?.values, [Some(b"2".to_vec())]);
/// # Ok::<(), huey_storage::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(alias("idempotency key"))]
pub struct CommitId {
    /// A random number that is the same in all of one sender's commits.
    pub sender: u64,
    /// A number that rises with each commit of that sender.
    pub number: u64,
}

impl CommitId {
    /// The first commit of a new sender.
    pub fn fresh() -> Self {
        Self { sender: random(), number: 1 }
    }

    /// The same sender's next commit.
    #[must_use]
    pub fn next(self) -> Self {
        Self { number: self.number + 1, ..self }
    }

    /// The token of the tasks that this commit pushes or requeues.
    pub fn token(self) -> Token {
        Token::from(self.sender.wrapping_add(self.number))
    }
}
