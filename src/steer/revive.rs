//! Enqueueing a task again from its record, and with it the steps that ended because it did.

use huey_storage::{Place, State, Task, Time, Txn, Verdict};

use crate::life::Opened;
use crate::message::{self, Feed, Header};
use crate::notices::Subject;
use crate::record::Kept;
use crate::{Error, FailureKind, Handle, Huey, Result, TaskState, keys};

/// How many steps of a pipeline are resumed along with one task.
const MOST_RESUMED: usize = 1000;

impl<T> Handle<T> {
    /// Enqueues again a task that ended without a result, under its id and with all its retries.
    /// Returns false if there is no record of such a task.
    ///
    /// A pipeline goes on from here, and a chord that has not called back yet waits for it.
    /// A rejected message is checked again.
    pub fn retry(&self) -> Result<bool> {
        self.revive(|state| state != TaskState::Completed)
    }

    /// [`retry`](Self::retry) without blocking.
    pub async fn retry_async(&self) -> Result<bool> {
        self.unblock(Handle::retry).await
    }

    pub(super) fn revive(&self, is_wanted: impl Fn(TaskState) -> bool) -> Result<bool> {
        let (huey, id) = (&self.huey, self.id().as_str());
        while self.id().is_possible()
            && let Some(kept) = Kept::find(huey, id)?.filter(|kept| is_wanted(kept.state()))
        {
            let txn = match revival(huey, kept, huey.link().time()?)? {
                Revival::Ready(txn) => txn,
                Revival::Starved { inputs } => return Err(starved(id, inputs)),
            };
            if huey.link().apply(txn)? {
                huey.link().enqueued();
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Huey {
    pub(super) fn revive_all(&self, records: Vec<Kept>) -> Result<usize> {
        let (now, mut ids, mut txns) = (self.link().time()?, Vec::new(), Vec::new());
        for kept in records.into_iter().filter(|kept| kept.state() != TaskState::Completed) {
            let id = kept.id.clone();
            match revival(self, kept, now)? {
                Revival::Ready(txn) => {
                    txns.push(txn);
                    ids.push(id);
                }
                // It is resumed along with the step before it.
                Revival::Starved { inputs: 1 } => {}
                Revival::Starved { inputs } => tracing::warn!("left out: {}", starved(&id, inputs)),
            }
        }
        let mut count = 0;
        for (id, verdict) in ids.into_iter().zip(self.link().commit_all(&txns)?) {
            // Two members of one chord both move its callback, so the second has to read again.
            count += usize::from(verdict == Verdict::Applied || self.handle::<()>(id).retry()?);
        }
        self.link().enqueued();
        Ok(count)
    }
}

enum Revival {
    Ready(Txn),
    /// It ended while it waited for so many steps, so it has no arguments to run with.
    Starved {
        inputs: usize,
    },
}

fn starved(id: &str, inputs: usize) -> Error {
    let remedy = if inputs == 1 { "retry the step before it" } else { "enqueue its chord again" };
    Error::Invalid(format!("task {id} never got the results that it waited for; {remedy}"))
}

fn revival(huey: &Huey, first: Kept, now: Time) -> Result<Revival> {
    let mut txn = Subject::Claim.withdraw(&first.id).delete([keys::ONCE, &first.id].concat());
    let (mut todo, mut resumed) = (vec![first], 0);
    while let Some(kept) = todo.pop() {
        let (task, is_first) = (kept.task(), resumed == 0);
        (txn, resumed) = (txn.and(kept.delete()), resumed + 1);
        let Ok((mut header, arguments)) = message::open(&huey.config.sealer, &task) else {
            return Ok(Revival::Ready(txn.push(task, Place::Now)));
        };
        if let Some(waits) = header.waits.filter(|_| is_first && header.is_waiting()) {
            return Ok(Revival::Starved { inputs: waits.count });
        }
        let place = if is_first {
            header.waits = None;
            header.start.take().map_or(Place::At(kept.header.due.max(now)), Place::from)
        } else {
            header.gate(&task.id).place()
        };
        if kept.state() == TaskState::Expired {
            header.expires_at = None;
        }
        // If it is unique, the consumer that claims it asks for its key again.
        (header.retried, header.unique, header.twin) = (0, None, None);
        header.remember(kept.header.last.into_owned());

        let mut feeds = Vec::new();
        for feed in std::mem::take(&mut header.feeds) {
            if let Some(wait) = wait_again(huey, &header, &feed)? {
                txn = txn.and(wait);
            } else if let Some(next) = ended_with(huey, &feed)?.filter(|_| resumed < MOST_RESUMED) {
                todo.push(next);
            } else {
                continue;
            }
            feeds.push(feed);
        }
        header.feeds = feeds;
        if header.chosen {
            txn = txn.put([keys::CHOSEN, &task.id].concat(), "", None);
        }
        let task = message::seal(&huey.config.sealer, &task, &header, arguments.of(&task.body));
        txn = txn.and(header.hold_gates()).push(task, place);
    }
    Ok(Revival::Ready(txn))
}

/// Puts a step back on its gate, if it has not read its inputs yet.
fn wait_again(huey: &Huey, header: &Header, feed: &Feed) -> Result<Option<Txn>> {
    let stored = huey.link().find(&feed.to)?.filter(|stored| stored.state != State::Claimed);
    let opened = stored.map(|stored| Opened::new(huey, stored).0);
    let is_same = |it: &Opened| it.header.is_waiting() && it.header.created == header.created;
    Ok(opened.filter(is_same).map(|Opened { stored, .. }| {
        let Task { id, queue, .. } = &stored.task;
        Txn::new().requeue(id, stored.token, queue, header.gate(id).place(), stored.strikes)
    }))
}

/// The record of a step that waited for one other, and ended because that did.
fn ended_with(huey: &Huey, feed: &Feed) -> Result<Option<Kept>> {
    Ok(Kept::find(huey, &feed.to)?.filter(|kept| {
        let kind = kept.header.last.failure.as_ref().map(|failure| failure.kind());
        kind == Some(FailureKind::Upstream) && inputs(huey, kept) == Some(1)
    }))
}

/// How many steps a task waited for.
fn inputs(huey: &Huey, kept: &Kept) -> Option<usize> {
    Some(message::open(&huey.config.sealer, &kept.task()).ok()?.0.waits?.count)
}
