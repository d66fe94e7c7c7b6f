//! Tasks that wait for another with the same unique key, their twin. A duplicate then takes its
//! twin's outcome, so that its handle and its workflow get that result. A debounced call runs.

use std::collections::HashMap;

use huey_storage::{Capacity, Token, Txn};

use super::{Ending, Job, Report, hand_back};
use crate::flow::{Twin, waiters_line};
use crate::record::Kept;
use crate::{Failure, Huey, Result, TaskState};

/// Once the results copied for one claim amount to this, its further duplicates are handed back.
const MOST_COPIED_BYTES: usize = 16 << 20;

/// What has become of the twins of one claim's tasks. Those that left nothing are not listed.
#[derive(Default)]
pub(super) struct Twins {
    unfinished: HashMap<String, Token>,
    outcomes: HashMap<String, Result<Vec<u8>, Failure>>,
    copied_bytes: usize,
}

impl Twins {
    pub fn read(huey: &Huey, jobs: &[Job]) -> Result<Self> {
        let twins = || jobs.iter().filter_map(|job| job.header.twin.as_ref());
        let distinct = |mut ids: Vec<_>| {
            ids.sort_unstable();
            ids.dedup();
            ids
        };
        let found = huey.link().find_all(&distinct(twins().map(|it| &*it.id).collect()))?;
        let unfinished: HashMap<_, _> =
            found.into_iter().flatten().map(|stored| (stored.task.id, stored.token)).collect();

        let ended = twins().filter(|twin| twin.adopts && !unfinished.contains_key(&twin.id));
        let records = Kept::read(huey, &distinct(ended.map(|it| &*it.id).collect()))?;
        let has_run =
            |kept: &Kept| matches!(kept.state(), TaskState::Completed | TaskState::Failed);
        let records = records.into_iter().flatten().flatten().filter(has_run);
        let outcomes = records.filter_map(|kept| Some((kept.outcome(huey).ok()?, kept.id)));
        let outcomes = outcomes.map(|(outcome, id)| (id, outcome)).collect();
        Ok(Self { unfinished, outcomes, copied_bytes: 0 })
    }

    /// How a job's claim ends, if it waits for its twin or takes that one's outcome.
    pub fn follow(&mut self, huey: &Huey, job: &Job, report: Report<'_>) -> Option<Ending> {
        let Twin { id, adopts } = job.header.twin.as_ref()?;
        if let Some(token) = self.unfinished.get(id) {
            // A permit under the twin's id ends whenever its claim does. The job then looks again.
            let hold = Txn::new().if_token(id, *token).take(waiters_line(id), id, None);
            return Some(job.park(waiters_line(id), Capacity::Gate, 0).provided(&job.stored, hold));
        }
        let outcome = self.outcomes.get(id).filter(|_| *adopts)?;
        if self.copied_bytes > MOST_COPIED_BYTES {
            return Some(hand_back(&job.stored));
        }
        self.copied_bytes += outcome.as_ref().map_or(0, Vec::len);
        let outcome = outcome.as_deref().map_err(|failure| failure.clone().passed_on(id));
        Some(job.close(huey, report, outcome))
    }
}
