//! Holding a resource group, and pausing a queue.
//!
//! A group is held while its gate has a permit, and each hold has its own, so a short one does not
//! end a long one. A notice tells consumers that the gate is worth a look.

use std::time::Duration;

use huey_storage::{Capacity, Time, Token, Txn};

use crate::notices::{Notice, Notices, Subject};
use crate::options::{check_name, check_queue};
use crate::{Huey, Result, keys};

pub(crate) fn group_line(group: &str) -> String {
    [keys::GROUPS, group].concat()
}

pub(crate) fn hold(group: &str, time: Option<Duration>) -> Txn {
    let stamp = Token::fresh().bits();
    let notice = Subject::Group.post(group, Notice::lasting(stamp as i64), Time::ZERO);
    notice.take(group_line(group), format!("\u{1f}{stamp}"), time)
}

impl Huey {
    /// Has every task of a resource group wait, also those that are enqueued later: for a time,
    /// or with `None` until it is released. Running tasks go on.
    pub fn hold_group(&self, group: &str, time: impl Into<Option<Duration>>) -> Result<()> {
        check_name("group name", group)?;
        Ok(self.link().apply(hold(group, time.into())).map(drop)?)
    }

    /// Ends every hold on a group, and says whether there was one.
    pub fn release_group(&self, group: &str) -> Result<bool> {
        check_name("group name", group)?;
        let line = group_line(group);
        let holds = self.link().read(|storage| storage.holders(&line))?;
        self.link().commit_all(
            &holds.iter().map(|hold| Txn::new().release(&line, hold)).collect::<Vec<_>>(),
        )?;
        self.link().enqueued();
        Ok(!holds.is_empty())
    }

    /// The groups that are held, in order.
    pub fn held_groups(&self) -> Result<Vec<String>> {
        let mut held = Vec::new();
        for group in Subject::Group.names(self.link())? {
            if self.is_held(&group)? {
                held.push(group);
            }
        }
        Ok(held)
    }

    pub(crate) fn is_held(&self, group: &str) -> Result<bool> {
        Ok(!self.link().read(|storage| storage.holders(&group_line(group)))?.is_empty())
    }

    /// Withdraws the notices of groups that are no longer held.
    pub(crate) fn settle_holds(&self, notices: &Notices) -> Result<()> {
        let withdraw =
            |group: &String| Subject::Group.withdraw(group).if_room(group_line(group), "", 1);
        self.link()
            .commit_all(&notices.about(Subject::Group).keys().map(withdraw).collect::<Vec<_>>())?;
        Ok(())
    }

    /// Keeps consumers from taking tasks from a queue. It can still be enqueued to.
    pub fn pause(&self, queue: &str) -> Result<()> {
        check_queue(queue)?;
        Ok(self
            .link()
            .apply(Subject::Queue.post(queue, Notice::lasting(0), Time::ZERO))
            .map(drop)?)
    }

    /// Undoes [`pause`](Self::pause), and says whether the queue was paused.
    pub fn resume(&self, queue: &str) -> Result<bool> {
        check_queue(queue)?;
        let was_paused = Subject::Queue.lift(self.link(), queue)?;
        // Touching a line, any line, wakes the consumers.
        self.link().apply(Txn::new().resize(keys::GROUPS, Capacity::Gate))?;
        self.link().enqueued();
        Ok(was_paused)
    }

    /// The queues that are paused, in order.
    pub fn paused_queues(&self) -> Result<Vec<String>> {
        Subject::Queue.names(self.link())
    }
}
