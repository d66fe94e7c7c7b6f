//! Moving schedule entries between RedBeat and an instance.

use crate::api::types::Huey;
use crate::schedule::redbeat::scheduler::RedBeatScheduler;
use crate::schedule::redbeat::settings::{Moved, RedBeat};
use crate::types::error::Result;

impl RedBeat {
    /// Copies RedBeat's entries into the instance's own schedule, with their last runs and counts.
    /// If `delete` is true, each is then deleted from RedBeat. It can be run again after a failure.
    ///
    /// # Errors
    ///
    /// If either storage is unreachable, or if the instance has a secret and RedBeat is not
    /// [trusted](Self::trusted). An entry that cannot be moved is listed in [`Moved::refused`].
    pub fn move_from(&self, huey: &Huey, delete: bool) -> Result<Moved> {
        self.check_trust(&huey.store.config.sealer)?;
        RedBeatScheduler::new(huey.schedule(), self)?.move_from(delete)
    }

    /// Copies the instance's dynamic entries to RedBeat, as far as RedBeat can express them. If
    /// `delete` is true, each is then deleted from the instance's schedule.
    pub fn move_to(&self, huey: &Huey, delete: bool) -> Result<Moved> {
        RedBeatScheduler::new(huey.schedule(), self)?.move_to(delete)
    }
}
