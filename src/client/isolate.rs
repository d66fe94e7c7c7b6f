//! Finds the transactions that a storage will never accept, so that they do not hold up the others.
//!
//! The error of a commit does not say whether the storage is in trouble or the commit is: a value
//! that is too large can close the connection or run into a timeout. So a commit that fails is
//! followed by a probe, which is a tiny commit under the same id. If the storage answers the probe
//! at once, the commit was at fault. The probe also uses the id up, so the failed commit can no
//! longer be applied late, and its transactions can safely be sent again in smaller commits.

use huey_storage::{CommitId, Error, ErrorKind, Token, Txn, Verdict};

use crate::client::connection::{Connection, batch_length, retry_sleeper, total_size};

/// A transaction is given up after failing this many times while the storage answered probes.
const MAX_TRIES: u32 = 3;
/// A commit below both of these counts of operations and bytes is too small to cause a timeout.
const MIN_OPS_FOR_TIMEOUT: usize = 100;
const MIN_BYTES_FOR_TIMEOUT: usize = 32 << 10;

/// No task, key or line has this name.
const NO_NAME: &str = "\u{1f}";

/// Why a transaction has no verdict.
#[derive(Debug, Clone)]
pub enum CommitError {
    /// The storage works, and does not accept this transaction. It has not been applied.
    Rejected(Error),
    /// The storage is unreachable or failing. The transaction may have been applied.
    GaveUp(Error),
}

impl From<CommitError> for Error {
    fn from(why: CommitError) -> Self {
        let (CommitError::Rejected(error) | CommitError::GaveUp(error)) = why;
        error
    }
}

/// Says whether to try again after an error of the storage.
pub type ShouldRetry<'a> = dyn FnMut(&Error) -> bool + 'a;

impl Connection {
    /// Commits any number of transactions in order, and gives an answer for each.
    pub(crate) fn commit_each(
        &self,
        txns: &[Txn],
        should_retry: &mut ShouldRetry<'_>,
    ) -> Vec<Result<Verdict, CommitError>> {
        let mut answers = Vec::with_capacity(txns.len());
        // The batch size is halved while commits are rejected, and doubled again as they succeed.
        let mut max_batch = txns.len();
        while let rest @ [_, ..] = &txns[answers.len()..] {
            let batch = &rest[..batch_length(rest.iter().take(max_batch).map(Txn::size))];
            match self.try_commit(batch, should_retry) {
                Ok(verdicts) => {
                    answers.extend(verdicts.into_iter().map(Ok));
                    max_batch = max_batch.saturating_mul(2);
                }
                Err(CommitError::Rejected(error))
                    if error.is_full() && batch.iter().any(Txn::is_new_work) =>
                {
                    answers.extend(self.commit_without_new_work(batch, &error, should_retry));
                }
                Err(CommitError::Rejected(_)) if batch.len() > 1 => max_batch = batch.len() / 2,
                Err(rejected @ CommitError::Rejected(_)) => answers.push(Err(rejected)),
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
        should_retry: &mut ShouldRetry<'_>,
    ) -> Vec<Result<Verdict, CommitError>> {
        let others: Vec<_> = txns.iter().filter(|txn| !txn.is_new_work()).cloned().collect();
        let mut answers = self.commit_each(&others, should_retry).into_iter();
        let answer = |txn: &Txn| {
            let own = if txn.is_new_work() { None } else { answers.next() };
            own.unwrap_or_else(|| Err(CommitError::Rejected(error.clone())))
        };
        txns.iter().map(answer).collect()
    }

    fn try_commit(
        &self,
        txns: &[Txn],
        should_retry: &mut ShouldRetry<'_>,
    ) -> Result<Vec<Verdict>, CommitError> {
        self.with_commit_id(|id| self.send_and_probe(id, txns, should_retry))
    }

    fn send_and_probe(
        &self,
        id: &mut CommitId,
        txns: &[Txn],
        should_retry: &mut ShouldRetry<'_>,
    ) -> Result<Vec<Verdict>, CommitError> {
        let mut tries_left = if txns.len() > 1 { 1 } else { MAX_TRIES };
        let mut sleep = retry_sleeper();
        let mut wait = |error: Error| match should_retry(&error) {
            true => {
                sleep();
                Ok(())
            }
            false => Err(CommitError::GaveUp(error)),
        };
        loop {
            let error = match self.storage().commit(*id, txns) {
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
                return Err(CommitError::Rejected(error));
            }
            if error.kind() == ErrorKind::Unavailable {
                wait(error)?;
            }
        }
    }

    /// Whether a commit of `count` transactions has been applied under `id`. If not, it never will.
    fn probe(&self, id: CommitId, count: usize) -> Result<bool, Error> {
        // The probe has a transaction at index `count` that is always refused. If the earlier
        // commit was applied, the storage replays its answer instead, which has no refusal there.
        let mut probe = vec![Txn::new(); count];
        probe.push(Txn::new().if_token(NO_NAME, Token::fresh()));
        // This changes nothing, but waits like any commit for a lock on the keys or the permits.
        probe.push(Txn::new().delete(NO_NAME).release(NO_NAME, NO_NAME));
        let verdicts = self.storage().commit(id, &probe)?;
        Ok(!matches!(verdicts.get(count), Some(Verdict::Refused { .. })))
    }
}

/// Whether the transactions themselves could have caused `error`.
fn could_cause(txns: &[Txn], error: &Error) -> bool {
    let (ops, bytes) = total_size(txns.iter().map(Txn::size));
    match error.kind() {
        ErrorKind::Failed | ErrorKind::Invalid => true,
        ErrorKind::Unavailable => ops >= MIN_OPS_FOR_TIMEOUT || bytes >= MIN_BYTES_FOR_TIMEOUT,
        _ => false,
    }
}
