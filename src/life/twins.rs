//! Tasks that wait for another with the same unique key, their twin. A duplicate then takes its
//! twin's outcome, so that its handle and its workflow get that result. A debounced call runs.

use std::collections::{HashMap, HashSet};

use huey_storage::{Capacity, Token, Txn};

use super::{Ending, Job, Report};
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
    /// Those that have ended, and whose records were not read.
    unread: HashSet<String>,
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
        let mut twins = Self::default();
        twins.read_outcomes(huey, distinct(ended.map(|it| &*it.id).collect()))?;
        Ok(Self { unfinished, ..twins })
    }

    /// The size of a record is not known beforehand, so this reads more at a time only while they
    /// are small.
    fn read_outcomes(&mut self, huey: &Huey, ids: Vec<&str>) -> Result<()> {
        let (mut ids, mut count, mut bytes) = (&ids[..], 4, 0);
        while bytes <= MOST_COPIED_BYTES
            && let Some(chunk @ [_, ..]) = ids.split_off(..count.min(ids.len()))
        {
            let has_run =
                |kept: &Kept| matches!(kept.state(), TaskState::Completed | TaskState::Failed);
            let records = Kept::read(huey, chunk)?.into_iter().flatten().flatten();
            let records: Vec<_> = records.filter(has_run).collect();
            let results = Kept::read_results(huey, &records)?;
            let values = records.iter().map(|kept| &kept.sealed).chain(results.values());
            bytes += values.map(Vec::len).sum::<usize>();
            count = if bytes < MOST_COPIED_BYTES / 16 { count * 4 } else { count };
            let outcome =
                |kept: &Kept| Some((kept.id.clone(), kept.outcome_among(huey, &results).ok()?));
            self.outcomes.extend(records.iter().filter_map(outcome));
        }
        self.unread = ids.iter().map(|id| (*id).into()).collect();
        Ok(())
    }

    /// Whether a job must wait for a later claim, because this one has read or copied enough.
    pub fn must_wait(&self, job: &Job) -> bool {
        job.header.twin.as_ref().is_some_and(|Twin { id, adopts }| {
            let is_too_much =
                self.copied_bytes > MOST_COPIED_BYTES && self.outcomes.contains_key(id);
            *adopts && (is_too_much || self.unread.contains(id))
        })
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
        self.copied_bytes += outcome.as_ref().map_or(0, Vec::len);
        let outcome = outcome.as_deref().map_err(|failure| failure.clone().passed_on(id));
        Some(job.close(huey, report, outcome))
    }
}
