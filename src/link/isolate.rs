//! Finds the transactions that a storage will never accept, so that they do not hold up the others.
//!
//! The error of a commit does not say whether the storage is in trouble or the commit is: a value
//! that is too large can close the connection or run into a timeout. So a commit that fails is
//! followed by a probe, which is a tiny commit under the same id. If the storage answers the probe
//! at once, the commit was at fault. The probe also uses the id up, so the failed commit can no
//! longer be applied late, and its transactions can safely be sent again in smaller commits.

use huey_storage::{CommitId, Error, ErrorKind, Token, Txn, Verdict};

use super::{Link, Pauses, fitting, locked};

/// A transaction is given up after failing so often while the storage answered probes.
const TRIES: u32 = 3;
/// A commit below both of these counts of operations and bytes is too small to cause a timeout.
const SMALL: (usize, usize) = (100, 32 << 10);

/// No task, key or line has this name.
const NO_NAME: &str = "\u{1f}";

/// Why a transaction has no verdict.
#[derive(Debug, Clone)]
pub enum Uncommitted {
    /// The storage works, and does not accept this transaction. It has not been applied.
    Rejected(Error),
    /// The storage is away or in trouble. The transaction may have been applied.
    GaveUp(Error),
}

impl From<Uncommitted> for Error {
    fn from(why: Uncommitted) -> Self {
        let (Uncommitted::Rejected(error) | Uncommitted::GaveUp(error)) = why;
        error
    }
}

/// Says whether to try again after an error of the storage.
pub type Again<'a> = dyn FnMut(&Error) -> bool + 'a;

impl Link {
    /// Commits any number of transactions in order, and gives an answer for each.
    pub(crate) fn commit_each(
        &self,
        txns: &[Txn],
        again: &mut Again<'_>,
    ) -> Vec<Result<Verdict, Uncommitted>> {
        let mut answers = Vec::with_capacity(txns.len());
        // Halved while commits are rejected, and doubled again as they succeed.
        let mut most = txns.len();
        while let rest @ [_, ..] = &txns[answers.len()..] {
            let batch = &rest[..fitting(rest.iter().take(most).map(Txn::size))];
            match self.try_commit(batch, again) {
                Ok(verdicts) => {
                    answers.extend(verdicts.into_iter().map(Ok));
                    most = most.saturating_mul(2);
                }
                Err(Uncommitted::Rejected(error))
                    if error.is_full() && batch.iter().any(Txn::is_new_work) =>
                {
                    answers.extend(self.commit_without_new_work(batch, &error, again));
                }
                Err(Uncommitted::Rejected(_)) if batch.len() > 1 => most = batch.len() / 2,
                Err(rejected @ Uncommitted::Rejected(_)) => answers.push(Err(rejected)),
                Err(gave_up) => answers.resize(txns.len(), Err(gave_up)),
            }
        }
        answers
    }

    /// A full storage rejects every new task, so there is no need to try them one at a time.
    fn commit_without_new_work(
        &self,
        txns: &[Txn],
        error: &Error,
        again: &mut Again<'_>,
    ) -> Vec<Result<Verdict, Uncommitted>> {
        let others: Vec<_> = txns.iter().filter(|txn| !txn.is_new_work()).cloned().collect();
        let mut answers = self.commit_each(&others, again).into_iter();
        let answer = |txn: &Txn| {
            let own = if txn.is_new_work() { None } else { answers.next() };
            own.unwrap_or_else(|| Err(Uncommitted::Rejected(error.clone())))
        };
        txns.iter().map(answer).collect()
    }

    fn try_commit(&self, txns: &[Txn], again: &mut Again<'_>) -> Result<Vec<Verdict>, Uncommitted> {
        let mut id = locked(&self.senders).pop().unwrap_or_else(CommitId::fresh);
        let verdicts = self.send_and_probe(&mut id, txns, again);
        locked(&self.senders).push(id.next());
        verdicts
    }

    fn send_and_probe(
        &self,
        id: &mut CommitId,
        txns: &[Txn],
        again: &mut Again<'_>,
    ) -> Result<Vec<Verdict>, Uncommitted> {
        let mut tries_left = if txns.len() > 1 { 1 } else { TRIES };
        let mut pauses = Pauses::default();
        let mut wait = |error: Error| match again(&error) {
            true => {
                pauses.sleep();
                Ok(())
            }
            false => Err(Uncommitted::GaveUp(error)),
        };
        loop {
            let error = match self.storage.commit(*id, txns) {
                Ok(verdicts) => return Ok(verdicts),
                Err(error) => error,
            };
            if !could_cause(txns, &error) {
                wait(error)?;
                continue;
            }
            // An unanswered probe may have used the id up, so only a probe can be sent under it.
            let mut is_storage_well = true;
            let was_applied = loop {
                match self.probe(*id, txns.len()) {
                    Ok(was_applied) => break was_applied,
                    Err(outage) => wait(outage)?,
                }
                is_storage_well = false;
            };
            if was_applied {
                // Only the reply was lost. Sending the commit again gets its verdicts.
                wait(error)?;
                continue;
            }
            *id = id.next();
            tries_left -= u32::from(is_storage_well);
            if tries_left == 0 || error.is_full() {
                return Err(Uncommitted::Rejected(error));
            }
            if error.kind() == ErrorKind::Unavailable {
                wait(error)?;
            }
        }
    }

    /// Whether a commit of `count` transactions has been applied under `id`. If not, it never will.
    fn probe(&self, id: CommitId, count: usize) -> Result<bool, Error> {
        // The stored answer of that commit has no refusal in the place of the next transaction.
        let mut probe = vec![Txn::new(); count];
        probe.push(Txn::new().if_token(NO_NAME, Token::fresh()));
        // This changes nothing, but waits like any commit for a lock on the keys or the permits.
        probe.push(Txn::new().delete(NO_NAME).release(NO_NAME, NO_NAME));
        let verdicts = self.storage.commit(id, &probe)?;
        Ok(!matches!(verdicts.get(count), Some(Verdict::Refused { .. })))
    }
}

fn could_cause(txns: &[Txn], error: &Error) -> bool {
    let (ops, bytes) = txns.iter().map(Txn::size).fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
    match error.kind() {
        ErrorKind::Failed | ErrorKind::Invalid => true,
        ErrorKind::Unavailable => ops >= SMALL.0 || bytes >= SMALL.1,
        _ => false,
    }
}
