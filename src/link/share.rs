//! Shared commits. A caller that finds none under way commits at once, on its own thread. Those
//! that come meanwhile go together into the next, so there is no timer.

use std::collections::VecDeque;
use std::sync::Arc;

use async_channel::{Receiver, RecvError, Sender};
use huey_storage::{Error, ErrorKind, Txn, Verdict};

use super::{Link, fitting, locked};

type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Default)]
pub(super) struct Waiting {
    requests: VecDeque<(Txn, Sender<Result<Verdict>>)>,
    /// Someone has the turn, and will see to the requests.
    is_taken: bool,
}

/// The right to commit. Dropping it passes it on, also after a panic in a custom storage.
struct Turn(Arc<Link>);

impl Link {
    /// Commits `txn`, together with those of other callers.
    pub(crate) fn share(self: &Arc<Self>, txn: Txn) -> Result<Verdict> {
        let (answer, turn) = self.request(txn)?;
        turn.inspect(Turn::commit);
        answered(answer.recv_blocking())
    }

    pub(crate) async fn share_async(self: &Arc<Self>, txn: Txn) -> Result<Verdict> {
        let (answer, _) = self.request(txn)?;
        answered(answer.recv().await)
    }

    /// Commits `txn` in its turn, and neither waits nor hears of a failure. Under a test's clock it
    /// does wait, or the time could move first.
    pub(crate) fn post(self: &Arc<Self>, txn: Txn) {
        if self.rig.is_some() { drop(self.share(txn)) } else { drop(self.request(txn)) }
    }

    fn request(self: &Arc<Self>, txn: Txn) -> Result<(Receiver<Result<Verdict>>, Option<Turn>)> {
        // A wrong one must not fail the others.
        Txn::check(std::slice::from_ref(&txn))?;
        let ((reply, answer), mut waiting) = (async_channel::bounded(1), locked(&self.waiting));
        waiting.requests.push_back((txn, reply));
        let was_taken = std::mem::replace(&mut waiting.is_taken, true);
        Ok((answer, (!was_taken).then(|| Turn(self.clone()))))
    }
}

fn answered(answer: Result<Result<Verdict>, RecvError>) -> Result<Verdict> {
    answer.unwrap_or_else(|_| Err(Error::new(ErrorKind::Failed, "the storage panicked")))
}

impl Turn {
    fn commit(&self) {
        let mut waiting = locked(&self.0.waiting);
        let count = fitting(waiting.requests.iter().map(|(txn, _)| txn.size()));
        let (txns, replies): (Vec<_>, Vec<_>) = waiting.requests.drain(..count).unzip();
        drop(waiting);
        match self.0.commit(&txns) {
            Ok(verdicts) => {
                replies.iter().zip(verdicts).for_each(|(to, it)| drop(to.try_send(Ok(it))))
            }
            Err(error) => replies.iter().for_each(|to| drop(to.try_send(Err(error.clone())))),
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut waiting = locked(&self.0.waiting);
        waiting.is_taken = !waiting.requests.is_empty();
        if waiting.is_taken {
            let link = self.0.clone();
            blocking::unblock(|| Self(link).commit()).detach();
        }
    }
}
