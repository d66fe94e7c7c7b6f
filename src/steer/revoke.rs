//! Revoking. An unclaimed task ends there and then. For a claimed one, and for every task of a
//! name, a notice tells the consumers.

use std::time::SystemTime;

use huey_storage::{State, Stored, Time, Txn};

use crate::life::Opened;
use crate::notices::{Notice, Notices, Subject};
use crate::options::check_name;
use crate::{Failure, Handle, Huey, Moment, Result, TaskState};

/// How long the tasks of a name stay [revoked](Huey::revoke).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Revocation {
    /// Only the next one that a consumer takes.
    Once,
    /// Those that a consumer takes before this time.
    Until(SystemTime),
    /// All, until they are restored.
    UntilRestored,
}

/// What [revoking](Handle::revoke) a task found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Revoked {
    /// No consumer had it. It has ended as revoked, and will not run.
    Unclaimed,
    /// A consumer had claimed it. If it has not started within 250 ms it will not; if it is
    /// running, it is asked to stop through its context, and is not retried.
    Claimed,
    /// Nothing was done: it had ended or is unknown, or is not due before the revocation ends.
    Unaffected,
}

impl<T> Handle<T> {
    /// Keeps the task from running, until it is [restored](Self::restore).
    pub fn revoke(&self) -> Result<Revoked> {
        self.revoke_until(SystemTime::from(Time::MAX))
    }

    /// [`revoke`](Self::revoke) without blocking.
    pub async fn revoke_async(&self) -> Result<Revoked> {
        self.unblock(Handle::revoke).await
    }

    /// Revokes the task if it is due before `time`.
    pub fn revoke_until<K>(&self, time: impl Moment<K>) -> Result<Revoked> {
        let until = Time::from(time.time());
        let is_over = until <= self.huey.link().time()?;
        while let Some(stored) =
            self.stored()?.filter(|it| !is_over && (it.due < until || until == Time::MAX))
        {
            let is_claimed = stored.state == State::Claimed;
            if self.huey.revoke_stored(vec![stored])? == 1 {
                return Ok(if is_claimed { Revoked::Claimed } else { Revoked::Unclaimed });
            }
        }
        Ok(Revoked::Unaffected)
    }

    /// Undoes a revocation, and says whether there was one. A task that has ended as revoked is
    /// enqueued again for the time that it had, as by [`retry`](Self::retry).
    pub fn restore(&self) -> Result<bool> {
        let is_lifted = self.stored()?.is_some()
            && Subject::Claim.lift(self.huey.link(), self.id().as_str())?;
        Ok(self.revive(|state| state == TaskState::Revoked)? || is_lifted)
    }

    /// [`restore`](Self::restore) without blocking.
    pub async fn restore_async(&self) -> Result<bool> {
        self.unblock(Handle::restore).await
    }
}

impl Huey {
    /// Revokes the tasks called `name`, such as `add::DEF.name()`: each ends as revoked when a
    /// consumer takes it. Unless it is only once, running ones are asked to stop.
    pub fn revoke(&self, name: &str, how_long: Revocation) -> Result<()> {
        check_name("task name", name)?;
        let notice = match how_long {
            Revocation::Once => Notice::lasting(1),
            Revocation::Until(time) => Notice { until: time.into(), number: 0 },
            Revocation::UntilRestored => Notice::lasting(0),
        };
        self.link().apply(Subject::Task.post(self.canonical(name), notice, self.link().time()?))?;
        Ok(())
    }

    /// Lets the tasks called `name` run again, and says whether they were revoked.
    pub fn restore(&self, name: &str) -> Result<bool> {
        check_name("task name", name)?;
        Subject::Task.lift(self.link(), self.canonical(name))
    }

    /// Whether the tasks called `name` are revoked.
    pub fn is_revoked(&self, name: &str) -> Result<bool> {
        check_name("task name", name)?;
        Ok(Subject::Task.read(self.link(), self.canonical(name))?.is_some())
    }

    /// The names whose tasks are revoked, in order.
    pub fn revoked_tasks(&self) -> Result<Vec<String>> {
        Subject::Task.names(self.link())
    }

    pub(super) fn revoke_stored(&self, tasks: Vec<Stored>) -> Result<usize> {
        let revoke = |stored| {
            let (opened, _) = Opened::new(self, stored);
            let Stored { task, token, state, .. } = &opened.stored;
            if *state != State::Claimed {
                return opened.close(self, self.report(), Err(Failure::revoked()));
            }
            let notice = Notice::lasting(opened.header.created.micros());
            let txn = Txn::new().if_token(&task.id, *token).and(Subject::Claim.post(
                &task.id,
                notice,
                Time::ZERO,
            ));
            crate::life::Ending { txn, ..Default::default() }
        };
        self.end_all(tasks.into_iter().map(revoke).collect())
    }

    /// Withdraws the notices of tasks that have ended, and ends those that were put back before
    /// their consumer heard.
    pub(super) fn settle_revocations(&self, notices: &Notices) -> Result<()> {
        for (id, notice) in notices.about(Subject::Claim) {
            let opened = self.link().find(id)?.map(|stored| Opened::new(self, stored).0);
            match opened.filter(|it| it.header.created.micros() == notice.number) {
                Some(opened) if opened.stored.state == State::Claimed => {}
                Some(opened) => {
                    let mut ending = opened.close(self, self.report(), Err(Failure::revoked()));
                    ending.txn = ending.txn.and(Subject::Claim.if_still(id, Some(*notice)));
                    self.end_all(vec![ending])?;
                }
                None => {
                    _ = self.link().apply(
                        Subject::Claim.if_still(id, Some(*notice)).and(Subject::Claim.withdraw(id)),
                    )?
                }
            }
        }
        Ok(())
    }
}
