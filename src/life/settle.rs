//! How a claim ends, and committing that.

use huey_storage::{Error, Stored, Time, Txn, Verdict};
use serde::{Deserialize, Serialize};

use super::log::LogLine;
use super::{Strikes, recovery};
use crate::link::{Again, Link, Uncommitted};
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
    /// It puts the task back in a queue or on a line. The consumer claims no more until it is
    /// committed, because a later task could otherwise overtake this one.
    pub is_returning: bool,
    /// For the storage of results, first.
    pub(crate) result: Option<Txn>,
    /// What is too large to go with `txn` and is committed before it, such as a stage that it opens.
    pub(crate) stage: Vec<Txn>,
    /// What may be refused without stopping `txn`. These are committed just before it.
    pub(crate) beside: Vec<Txn>,
    /// For when a guard other than the token refuses `txn`.
    pub(crate) otherwise: Option<Txn>,
    pub(crate) tidings: Tidings,
    pub(crate) sample: Option<Sample>,
    pub(crate) log: Option<LogLine>,
    /// When the task started, if it ran.
    pub(crate) started: Option<Time>,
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

/// What committing some endings has come to.
#[derive(Default)]
pub struct Settled {
    pub applied: usize,
    pub samples: Vec<Sample>,
    /// The endings that the storage does not accept, each with the storage's reason.
    pub rejected: Vec<(Ending, Error)>,
}

/// Commits endings, for as long as `again` agrees to try. What listeners are to hear of those that
/// were applied is passed to `tell`.
pub(crate) fn settle_once(
    huey: &Huey,
    mut endings: Vec<Ending>,
    again: &mut Again<'_>,
    tell: &mut dyn FnMut(Tidings),
) -> Result<Settled> {
    let applied = endings.extract_if(.., |ending| ending.is_committed).count();
    let mut settled = Settled { applied, ..Settled::default() };
    if let Some(link) = &huey.results {
        let rejected = commit_part(link, &mut endings, |it| it.result.as_mut_slice(), again)?;
        settled.rejected.extend(rejected);
    }
    let rejected = commit_part(huey.link(), &mut endings, |it| &mut it.stage[..], again)?;
    settled.rejected.extend(rejected);

    let mut txns = Vec::with_capacity(endings.len());
    for ending in &mut endings {
        txns.extend(ending.beside.iter_mut().chain([&mut ending.txn]).map(std::mem::take));
    }
    let answers = huey.link().commit_each(&txns, again);
    let (mut committed, mut others) = (txns.into_iter().zip(answers), Vec::new());
    for mut ending in endings {
        let mut verdict = Ok(Verdict::Applied);
        let places = ending.beside.iter_mut().chain([&mut ending.txn]);
        for (place, (txn, answer)) in places.zip(&mut committed) {
            (*place, verdict) = (txn, answer);
        }
        match verdict {
            Ok(Verdict::Applied) => {
                settled.applied += 1;
                ending.log.as_ref().inspect(|line| line.write(ending.id()));
                settled.samples.extend(ending.sample);
                if !ending.tidings.events.is_empty() || ending.tidings.failed.is_some() {
                    tell(ending.tidings);
                }
            }
            Ok(Verdict::Refused { guard: 0, .. }) => {
                let id = ending.id();
                tracing::warn!(id, "the outcome was refused, because the task has changed hands");
            }
            Ok(Verdict::Refused { .. }) => others.extend(ending.otherwise),
            Err(Uncommitted::Rejected(error)) => settled.rejected.push((ending, error)),
            Err(Uncommitted::GaveUp(error)) => return Err(error.into()),
        }
    }
    for (answer, txn) in huey.link().commit_each(&others, again).into_iter().zip(others) {
        match answer {
            Ok(_) => {}
            Err(Uncommitted::Rejected(error)) => {
                settled.rejected.push((Ending { txn, ..Ending::default() }, error));
            }
            Err(Uncommitted::GaveUp(error)) => return Err(error.into()),
        }
    }
    Ok(settled)
}

/// Commits one part of each ending. The endings whose part is rejected are removed and returned.
fn commit_part(
    link: &Link,
    endings: &mut Vec<Ending>,
    part: fn(&mut Ending) -> &mut [Txn],
    again: &mut Again<'_>,
) -> Result<Vec<(Ending, Error)>> {
    let txns: Vec<_> = endings.iter_mut().flat_map(part).map(std::mem::take).collect();
    if txns.is_empty() {
        return Ok(Vec::new());
    }
    let answers = link.commit_each(&txns, again);
    let (mut committed, mut rejected) = (txns.into_iter().zip(answers), Vec::new());
    for mut ending in std::mem::take(endings) {
        let mut rejection = None;
        for (place, (txn, answer)) in part(&mut ending).iter_mut().zip(&mut committed) {
            *place = txn;
            match answer {
                Ok(_) => {}
                Err(Uncommitted::Rejected(error)) => rejection = Some(error),
                Err(Uncommitted::GaveUp(error)) => return Err(error.into()),
            }
        }
        match rejection {
            Some(error) => rejected.push((ending, error)),
            None => endings.push(ending),
        }
    }
    Ok(rejected)
}
