//! Acting on every task that a query matches, a page at a time.

use huey_storage::{State, Txn, Verdict};

use crate::life::{Opened, clear_spent};
use crate::record::{Found, Kept};
use crate::{Failure, FailureKind, Huey, Query, Result, TaskState};

/// What to do with each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Nothing.
    Count,
    /// Enqueue it again, if it has ended without a result.
    Retry,
    /// Revoke it, if it has not ended.
    Revoke,
    /// Delete it, unless it is running.
    Purge,
}

impl Huey {
    /// Deletes every task or record that `query` matches, on all its pages, and returns how many.
    /// Steps that wait for such a task are cancelled. Running tasks are never deleted.
    pub fn purge(&self, query: &Query) -> Result<usize> {
        self.act(Action::Purge, query, &mut drop)
    }

    /// Revokes every unfinished task that `query` matches, on all its pages, and returns how many.
    pub fn revoke_all(&self, query: &Query) -> Result<usize> {
        self.act(Action::Revoke, query, &mut drop)
    }

    /// [Retries](crate::Handle::retry) every task that `query` matches, on all its pages, and
    /// returns how many. A step that ended with the one before it goes on with that one.
    pub fn retry_all(&self, query: &Query) -> Result<usize> {
        self.act(Action::Retry, query, &mut drop)
    }

    /// Deletes every task that is not running and every record, and returns how many.
    /// Schedule entries, values and the totals in [`stats`](Self::stats) stay.
    pub fn flush(&self) -> Result<usize> {
        // Waiting steps first, or they would be cancelled and leave records.
        let states = [TaskState::Waiting].iter().chain(TaskState::ALL);
        let purged = states.map(|state| self.purge(&Query::new(*state))).sum();
        clear_spent(self.link())?;
        purged
    }

    /// `progress` hears how many each page came to.
    #[doc(hidden)]
    pub fn act(
        &self,
        action: Action,
        query: &Query,
        progress: &mut dyn FnMut(usize),
    ) -> Result<usize> {
        if action == Action::Count
            && let Some(count) = query.quick_count(self)?
        {
            return Ok(count as usize);
        }
        let (mut query, mut all) = (query.clone().limit(1000), 0);
        loop {
            let mut found = query.run(self)?;
            let next = found.next.take();
            let count = match action {
                Action::Count => found.unfinished.len() + found.finished.len(),
                Action::Retry => self.revive_all(found.finished)?,
                Action::Revoke => self.revoke_stored(found.unfinished)?,
                Action::Purge => self.purge_found(found)?,
            };
            progress(count);
            all += count;
            let Some(next) = next else { return Ok(all) };
            query = query.after(next);
        }
    }

    fn purge_found(&self, Found { unfinished, finished, .. }: Found) -> Result<usize> {
        let deleted = Failure::new(FailureKind::Cancelled, "the task was deleted");
        let unclaimed = unfinished.into_iter().filter(|stored| stored.state != State::Claimed);
        let erase = |stored| Opened::new(self, stored).0.erase(self, self.report(), Err(&deleted));
        let tasks = self.end_all(unclaimed.map(erase).collect())?;
        let verdicts =
            self.link().commit_all(&finished.iter().map(Kept::delete).collect::<Vec<_>>())?;
        if let Some(link) = &self.results {
            let keys = finished.iter().filter_map(|kept| kept.header.result_key(&kept.id));
            link.commit_all(&keys.map(|key| Txn::new().delete(key)).collect::<Vec<_>>())?;
        }
        Ok(tasks + verdicts.iter().filter(|it| **it == Verdict::Applied).count())
    }
}
