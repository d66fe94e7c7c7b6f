//! Changing tasks from outside a consumer. A task that no consumer has claimed is moved under its
//! token, so a claim that comes between the read and the write only makes the caller read again.

mod bulk;
mod revive;
mod revoke;

use futures_lite::future::block_on;
use huey_storage::{Place, State, Stored, Txn};

pub use self::bulk::Action;
pub use self::revoke::{Revocation, Revoked};
use crate::enqueue::clear_abandoned;
use crate::life::{Ending, Report, clear_spent, settle_once};
use crate::notices::Board;
use crate::{Handle, Huey, Moment, Result};

impl<T> Handle<T> {
    /// Moves a pending or scheduled task to another time, keeping its id. Returns false if it is
    /// in any other state.
    pub fn reschedule<K>(&self, time: impl Moment<K>) -> Result<bool> {
        let place = Place::At(time.time().into());
        let _turn = block_on(self.huey.link().turns.take(format!("task/{}", self.id())));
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

    /// Commits endings and tells the listeners. Returns how many were applied.
    fn end_all(&self, endings: Vec<Ending>) -> Result<usize> {
        let mut again = self.link().patiently();
        let mut settled = settle_once(self, endings, &mut again, &mut |it| it.tell(self))?;
        settled.rejected.pop().map_or(Ok(settled.applied), |(_, error)| Err(error.into()))
    }

    fn report(&self) -> Report<'static> {
        Report { consumer: "", build: || 0, started: None, finished: self.now() }
    }

    /// A task's present name, given any that it has had.
    pub(crate) fn canonical<'a>(&self, name: &'a str) -> &'a str {
        self.registry().get(name).map_or(name, |task| task.name)
    }
}
