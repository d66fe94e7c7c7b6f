//! Unique tasks that were stored without their key: steps of a workflow, follow-ups, ticks, calls
//! by name, and calls in a transaction. Such a task takes the key when it is claimed. If another has
//! it, this one waits for that one and takes its outcome, so a workflow goes on with that result.

use huey_storage::{Capacity, Place, Stored, Txn};

use super::{Ending, Job, Report};
use crate::flow::{Held, Twin};
use crate::message::Header;
use crate::record::Kept;
use crate::{Huey, Result, TaskId, TaskState, keys};

impl Job {
    /// How the claim ends, if the task has a twin that it waits for or takes its outcome from.
    pub(super) fn follow_twin(&self, huey: &Huey, report: Report<'_>) -> Result<Option<Ending>> {
        let Some(Twin { id, adopts }) = &self.header.twin else { return Ok(None) };
        match huey.link().find(id)? {
            Some(twin) => Ok(Some(self.wait_for(&twin))),
            None if *adopts => self.adopt(huey, id, report),
            None => Ok(None),
        }
    }

    /// How the claim ends, unless the task is free to start.
    pub(super) fn meet_twin(&self, huey: &Huey, report: Report<'_>) -> Result<Option<Ending>> {
        if self.header.unique.is_some() || !self.options.is_unique() {
            return Ok(None);
        }
        let held = Held::new(self.definition.name, &self.options, &self.comparable());
        let found = huey.link().value(&held.key())?;
        let first = found.as_deref().map(|id| TaskId::from(&*String::from_utf8_lossy(id)));
        let adopts = self.options.debounce != Some(true);
        if let Some(first) =
            first.filter(|id| id.is_possible() && id.as_str() != self.stored.task.id)
        {
            if huey.link().find(first.as_str())?.is_some() {
                let twin = Some(Twin { id: first.to_string(), adopts });
                return Ok(Some(self.replace(
                    huey,
                    Header { twin, ..self.header.clone() },
                    Place::Now,
                )));
            }
            if adopts && held.is_window {
                let unkept = || self.close(huey, report, Err(crate::Failure::duplicate(&first)));
                return Ok(Some(self.adopt(huey, first.as_str(), report)?.unwrap_or_else(unkept)));
            }
        }
        let take = held.take(&self.stored.task.id, &self.options, found);
        let header = Header { unique: Some(held), twin: None, ..self.header.clone() };
        Ok(Some(self.replace(huey, header, Place::Now).provided(&self.stored, take)))
    }

    /// A permit under the twin's id ends whenever its claim does, and this task then looks again.
    fn wait_for(&self, twin: &Stored) -> Ending {
        let line = [keys::TWINS, &self.stored.task.id].concat();
        let hold = Txn::new().if_token(&twin.task.id, twin.token).take(&line, &twin.task.id, None);
        self.park(line, Capacity::Gate, 0).provided(&self.stored, hold)
    }

    /// Ends as the twin did, if that ran and left a record.
    fn adopt(&self, huey: &Huey, twin: &str, report: Report<'_>) -> Result<Option<Ending>> {
        let has_run =
            |kept: &Kept| matches!(kept.state(), TaskState::Completed | TaskState::Failed);
        let kept = Kept::read(huey, &[twin])?.pop().flatten().and_then(Result::ok).filter(has_run);
        Ok(kept.and_then(|kept| kept.outcome(huey).ok()).map(|outcome| {
            self.close(
                huey,
                report,
                outcome.as_deref().map_err(|failure| failure.clone().passed_on(twin)),
            )
        }))
    }
}
