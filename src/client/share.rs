//! Puts the transactions of concurrent callers into one commit (group commit).

use std::sync::Arc;

use huey_storage::{Result, Txn, Verdict};

use crate::client::connection::{Connection, batch_length};
use crate::client::isolate::CommitError;
use crate::util::batcher;
use crate::util::batcher::{Pending, Reply};

/// The most callers in one commit, so that the first of many callers need not wait for all the
/// others.
const MAX_CALLERS: usize = 1000;

pub(super) struct Request {
    connection: Arc<Connection>,
    txn: Txn,
    reply: Reply<Result<Verdict>>,
}

impl Request {
    /// A transaction that is over the limits fails here, before it can fail its neighbours.
    pub fn new(connection: &Arc<Connection>, txn: Txn) -> Result<(Self, Pending<Result<Verdict>>)> {
        Txn::check(std::slice::from_ref(&txn))?;
        let (reply, verdict) = batcher::reply();
        Ok((Self { connection: connection.clone(), txn, reply }, verdict))
    }
}

pub(super) fn commit(requests: Vec<Request>) {
    let Some(connection) = requests.first().map(|request| request.connection.clone()) else {
        return;
    };
    let (txns, replies): (Vec<_>, Vec<_>) =
        requests.into_iter().map(|request| (request.txn, request.reply)).unzip();
    let mut txns = &txns[..];
    let mut replies = replies.into_iter();
    while let Some(batch @ [_, ..]) =
        txns.split_off(..batch_length(txns.iter().take(MAX_CALLERS).map(Txn::size)))
    {
        let mut outage = None;
        let answers = connection.commit_each(batch, &mut connection.retry_policy());
        for (answer, reply) in answers.into_iter().zip(&mut replies) {
            reply.send(answer.map_err(|why| match why {
                CommitError::Rejected(error) => error,
                CommitError::GaveUp(error) => outage.insert(connection.gave_up(error)).clone(),
            }));
        }
        // The remaining callers have waited through the same outage, so they get its error at once.
        if let Some(error) = outage {
            return replies.for_each(|reply| reply.send(Err(error.clone())));
        }
    }
}
