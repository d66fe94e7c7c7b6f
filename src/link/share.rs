//! Concurrent callers share commits.

use std::sync::Arc;

use huey_storage::{Result, Txn, Verdict};

use super::batcher::{Pending, Reply, reply};
use super::{Link, Uncommitted, fitting};

/// The most callers in one commit. The first of a crowd get their answers without waiting for all.
const MOST_SHARING: usize = 1000;

pub(super) struct Request {
    link: Arc<Link>,
    txn: Txn,
    reply: Reply<Result<Verdict>>,
}

impl Link {
    /// Commits `txn`, together with those of other callers.
    pub(crate) fn share(self: &Arc<Self>, txn: Txn) -> Result<Verdict> {
        let (request, verdict) = self.request(txn)?;
        self.commits.submit_blocking(request);
        verdict.wait()
    }

    pub(crate) async fn share_async(self: &Arc<Self>, txn: Txn) -> Result<Verdict> {
        let (request, verdict) = self.request(txn)?;
        self.commits.submit(request);
        verdict.wait_async().await
    }

    /// Commits `txn` in its turn, and neither waits nor hears of a failure. Under a test's clock it
    /// does wait, or the time could move first.
    pub(crate) fn post(self: &Arc<Self>, txn: Txn) {
        if self.rig.is_some() {
            drop(self.share(txn));
        } else if let Ok((request, _)) = self.request(txn) {
            self.commits.submit(request);
        }
    }

    fn request(self: &Arc<Self>, txn: Txn) -> Result<(Request, Pending<Result<Verdict>>)> {
        Txn::check(std::slice::from_ref(&txn))?;
        let (reply, verdict) = reply();
        Ok((Request { link: self.clone(), txn, reply }, verdict))
    }
}

pub(super) fn commit(requests: Vec<Request>) {
    let Some(link) = requests.first().map(|request| request.link.clone()) else { return };
    let (txns, replies): (Vec<_>, Vec<_>) =
        requests.into_iter().map(|request| (request.txn, request.reply)).unzip();
    let (mut txns, mut replies) = (&txns[..], replies.into_iter());
    while let Some(batch @ [_, ..]) =
        txns.split_off(..fitting(txns.iter().take(MOST_SHARING).map(Txn::size)))
    {
        let mut outage = None;
        let answers = link.commit_each(batch, &mut link.patiently());
        for (answer, reply) in answers.into_iter().zip(&mut replies) {
            reply.send(answer.map_err(|why| match why {
                Uncommitted::Rejected(error) => error,
                Uncommitted::GaveUp(error) => outage.insert(link.gave_up(error)).clone(),
            }));
        }
        // The others have waited through the same outage.
        if let Some(error) = outage {
            return replies.for_each(|reply| reply.send(Err(error.clone())));
        }
    }
}
