//! How a claim ends, and committing that.

use huey_storage::{Error, Stored, Txn, Verdict};
use serde::{Deserialize, Serialize};

use super::{Strikes, recovery};
use crate::link::{Link, fitting};
use crate::record::Kept;
use crate::statistics::tally::Sample;
use crate::{Event, Huey, Result, TaskId};

/// How a claim ends. Its transaction's first guard is the claim's token, so a consumer that was
/// presumed dead changes nothing.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ending {
    pub txn: Txn,
    /// The size of the claimed body, for the consumer's count of what it holds.
    pub bytes: usize,
    /// It hands the task back, and the consumer claims no more until it is committed.
    pub is_returning: bool,
    /// For the storage of results, first.
    pub(crate) result: Option<Txn>,
    /// A stage that `txn` opens.
    pub(crate) stage: Vec<Txn>,
    /// What may be refused without stopping `txn`. These go just before it, in the same commit.
    pub(crate) beside: Vec<Txn>,
    /// For when a guard other than the token refuses `txn`.
    pub(crate) otherwise: Option<Txn>,
    pub(crate) tidings: Tidings,
    pub(crate) sample: Option<Sample>,
    /// The claim has been ended already, and this only says so.
    pub(crate) is_committed: bool,
}

/// What listeners are told once an ending is committed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tidings {
    pub(crate) events: Vec<Event>,
    /// The record of a final failure.
    pub(crate) failed: Option<(TaskId, Vec<u8>)>,
}

impl Tidings {
    pub fn tell(self, huey: &Huey) {
        self.events.iter().for_each(|event| huey.hooks().tell(event));
        if let Some(Ok(kept)) =
            self.failed.map(|(id, sealed)| Kept::open(huey, id.as_str(), sealed))
        {
            huey.hooks().mourn(&kept.record(huey));
        }
    }
}

impl Ending {
    pub(super) fn of(stored: &Stored, txn: Txn) -> Self {
        let suspect = Strikes::from(stored.strikes).is_suspect();
        let txn = if suspect { txn.delete(recovery::mark_key(stored)) } else { txn };
        Self { txn, bytes: stored.task.body.len(), ..Self::default() }
    }

    pub(super) fn committed(stored: &Stored) -> Self {
        let txn = Txn::new().if_token(&stored.task.id, stored.token);
        Self { is_committed: true, ..Self::of(stored, txn) }
    }

    /// Adds guards and operations. If those guards refuse it, the task goes back to its queue.
    pub(super) fn provided(mut self, stored: &Stored, more: Txn) -> Self {
        self.txn = self.txn.and(more);
        self.otherwise = Some(recovery::hand_back(stored).txn);
        self
    }

    /// The task's id.
    pub fn id(&self) -> &str {
        match self.txn.guards().first() {
            Some(huey_storage::Guard::Token { id, .. }) => id,
            _ => "",
        }
    }

    /// The token of the claim that it ends.
    pub fn token(&self) -> Option<huey_storage::Token> {
        match self.txn.guards().first() {
            Some(huey_storage::Guard::Token { token, .. }) => Some(*token),
            _ => None,
        }
    }

    /// What it adds to a commit, in operations and bytes.
    pub fn size(&self) -> (usize, usize) {
        let sizes = self.beside.iter().map(Txn::size);
        sizes.fold(self.txn.size(), |all, one| (all.0 + one.0, all.1 + one.1))
    }
}

/// Commits endings, for as long as `again` agrees to try. Returns how many were applied and their
/// samples, having passed to `tell` whatever listeners are to hear of those.
pub fn settle(
    huey: &Huey,
    mut endings: Vec<Ending>,
    again: &mut dyn FnMut(&Error) -> bool,
    tell: &mut dyn FnMut(Tidings),
) -> Result<(usize, Vec<Sample>)> {
    let mut commit = |link: &Link, mut txns: &[Txn]| {
        while let Some(batch @ [_, ..]) = txns.split_off(..fitting(txns.iter().map(Txn::size))) {
            link.commit_while(batch, &mut *again)?;
        }
        Ok::<_, Error>(())
    };
    let mut applied = endings.extract_if(.., |ending| ending.is_committed).count();
    if let Some(link) = &huey.results {
        commit(link, &endings.iter_mut().filter_map(|it| it.result.take()).collect::<Vec<_>>())?;
    }
    endings.iter_mut().try_for_each(|it| commit(huey.link(), &std::mem::take(&mut it.stage)))?;

    let mut samples = Vec::with_capacity(endings.len());
    let mut rest = &mut endings[..];
    while let Some(batch @ [_, ..]) = rest.split_off_mut(..fitting(rest.iter().map(Ending::size))) {
        let (mut txns, mut own) =
            (Vec::with_capacity(batch.len()), Vec::with_capacity(batch.len()));
        for ending in batch.iter_mut() {
            txns.append(&mut ending.beside);
            own.push(txns.len());
            txns.push(std::mem::take(&mut ending.txn));
        }
        let verdicts = huey.link().commit_while(&txns, &mut *again)?;
        let mut others = Vec::new();
        for (ending, at) in batch.iter_mut().zip(own) {
            let Tidings { events, failed } = &ending.tidings;
            match verdicts[at] {
                Verdict::Applied if events.is_empty() && failed.is_none() => {}
                Verdict::Applied => tell(std::mem::take(&mut ending.tidings)),
                Verdict::Refused { guard: 0, .. } => {
                    ending.txn = std::mem::take(&mut txns[at]);
                    tracing::warn!(
                        id = ending.id(),
                        "the outcome was refused, because the task has changed hands"
                    );
                }
                Verdict::Refused { .. } => others.extend(ending.otherwise.take()),
            }
            if verdicts[at] == Verdict::Applied {
                applied += 1;
                samples.extend(ending.sample.take());
            }
        }
        if !others.is_empty() {
            huey.link().commit_while(&others, &mut *again)?;
        }
    }
    Ok((applied, samples))
}
