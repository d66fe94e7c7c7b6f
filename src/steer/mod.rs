//! Changing tasks from outside a consumer. A task that no consumer has claimed is moved under its
//! token, so a claim that comes between the read and the write only makes the caller read again.

mod revive;
mod revoke;

use huey_storage::{Place, State, Stored, Txn};

pub use self::revoke::{Revocation, Revoked};
use crate::enqueue::clear_abandoned;
use crate::life::{Ending, Opened, Report, clear_spent, settle};
use crate::notices::Board;
use crate::record::Kept;
use crate::{Failure, FailureKind, Handle, Huey, Moment, Query, Result, TaskState};

impl<T> Handle<T> {
    /// Moves a pending or scheduled task to another time, keeping its id. Returns false if it is
    /// in any other state.
    pub fn reschedule<K>(&self, time: impl Moment<K>) -> Result<bool> {
        let place = Place::At(time.time().into());
        while let Some(Stored {
            task,
            token,
            strikes,
            state: State::Ready | State::Scheduled,
            ..
        }) = self.stored()?
        {
            if self.huey.link().apply(Txn::new().requeue(
                &task.id,
                token,
                &task.queue,
                place.clone(),
                strikes,
            ))? {
                self.huey.link().enqueued();
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// [`reschedule`](Self::reschedule) without blocking.
    pub async fn reschedule_async<K>(&self, time: impl Moment<K>) -> Result<bool> {
        let time = time.time();
        self.unblock(move |handle| handle.reschedule(time)).await
    }

    fn stored(&self) -> Result<Option<Stored>> {
        Ok(if self.id().is_possible() { self.huey.link().find(self.id().as_str())? } else { None })
    }
}

impl Huey {
    /// Deletes every task or record that `query` matches, on all its pages, and returns how many.
    /// Steps that wait for such a task are cancelled. Running tasks are never deleted.
    pub fn erase(&self, query: &Query) -> Result<usize> {
        let deleted = Failure::new(FailureKind::Cancelled, "the task was deleted");
        self.for_each_page(query, |mut unfinished, finished| {
            unfinished.retain(|stored| stored.state != State::Claimed);
            let erase =
                |stored| Opened::new(self, stored).0.erase(self, self.report(), Err(&deleted));
            let tasks = self.end_all(unfinished.into_iter().map(erase).collect())?;
            let verdicts =
                self.link().commit_all(&finished.iter().map(Kept::delete).collect::<Vec<_>>())?;
            if let Some(link) = &self.results {
                let keys = finished.iter().filter_map(|kept| kept.header.result_key(&kept.id));
                link.commit_all(&keys.map(|key| Txn::new().delete(key)).collect::<Vec<_>>())?;
            }
            Ok(tasks + verdicts.iter().filter(|it| **it == huey_storage::Verdict::Applied).count())
        })
    }

    /// Deletes every task that is not running and every record, and returns how many.
    /// Schedule entries, values and the totals in [`stats`](Self::stats) stay.
    pub fn flush(&self) -> Result<usize> {
        // Waiting steps first, or they would be cancelled and leave records.
        let states = [TaskState::Waiting].iter().chain(TaskState::ALL);
        let erased = states.map(|state| self.erase(&Query::new(*state))).sum();
        clear_spent(self.link())?;
        erased
    }

    /// Finishes what others have left to whoever comes by. Any number may do it at once.
    #[doc(hidden)]
    pub fn tidy(&self, board: &Board) -> Result<()> {
        clear_spent(self.link())?;
        clear_abandoned(self.link())?;
        let notices = board.refresh(self.link())?;
        self.settle_revocations(&notices)?;
        self.settle_holds(&notices)?;
        if let Some(link) = &self.results {
            while link.read(|storage| storage.sweep(1000))? >= 1000 {}
        }
        Ok(())
    }

    fn for_each_page(
        &self,
        query: &Query,
        visit: impl Fn(Vec<Stored>, Vec<Kept>) -> Result<usize>,
    ) -> Result<usize> {
        let (mut query, mut count) = (query.clone().limit(1000), 0);
        loop {
            let found = query.run(self)?;
            count += visit(found.unfinished, found.finished)?;
            let Some(next) = found.next else { return Ok(count) };
            query = query.after(next);
        }
    }

    /// Commits endings and tells the listeners. Returns how many were applied.
    fn end_all(&self, endings: Vec<Ending>) -> Result<usize> {
        settle(self, endings, &mut self.link().patiently(), &mut |tidings| tidings.tell(self))
    }

    fn report(&self) -> Report<'static> {
        Report { consumer: "", build: || 0, started: None, finished: self.now() }
    }

    /// A task's present name, given any that it has had.
    pub(crate) fn canonical<'a>(&self, name: &'a str) -> &'a str {
        self.registry().get(name).map_or(name, |task| task.name)
    }
}
