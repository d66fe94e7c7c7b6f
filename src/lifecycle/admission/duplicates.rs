//! Tasks that wait for another with the same unique key, their *original*.
//!
//! When the original has finished, a plain duplicate takes its outcome without running, so that its
//! handle and its workflow get that result. A debounced duplicate runs.

use std::collections::{BTreeSet, HashMap, HashSet};

use huey_storage::{Capacity, Token, Txn};

use crate::format::record::StoredRecord;
use crate::format::unique_key::{DuplicateOf, waiters_line};
use crate::lifecycle::admission::state::Admission;
use crate::lifecycle::completion::Completion;
use crate::lifecycle::effects::Effects;
use crate::lifecycle::facts::Facts;
use crate::lifecycle::job::Job;
use crate::lifecycle::{finish, requeue};
use crate::store::{Store, StoredOutcome};
use crate::types::error::Result;
use crate::types::task_state::TaskState;

/// Once the results read or copied for one claim amount to this, its further duplicates are handed back.
const MAX_BYTES: usize = 16 << 20;

impl Admission<'_> {
    pub fn follow_originals(&mut self, jobs: Vec<Job>) -> Vec<Job> {
        let mut originals = Originals::read(self.store, &jobs);
        self.filter(jobs, |admission, job| {
            let Some(duplicate_of) = &job.header.duplicate_of else { return Ok(None) };
            let originals = originals.as_mut().map_err(|error| error.clone())?;
            if originals.is_over_budget(duplicate_of) {
                admission.admitted.has_handed_back = true;
                return Ok(Some(requeue::hand_back(&job.stored)));
            }
            Ok(originals.follow(admission.facts, job, duplicate_of))
        })
    }
}

/// What has become of the originals of one claim's tasks. One that left no record is not listed.
#[derive(Default)]
struct Originals {
    unfinished: HashMap<String, Token>,
    outcomes: HashMap<String, StoredOutcome>,
    /// Those that have finished, but whose records were not read.
    unread: HashSet<String>,
    copied_bytes: usize,
}

impl Originals {
    fn read(store: &Store, jobs: &[Job]) -> Result<Self> {
        let duplicates = || jobs.iter().filter_map(|job| job.header.duplicate_of.as_ref());
        let mut originals = Self::default();
        for stored in store.client.find_all(&distinct_ids(duplicates()))?.into_iter().flatten() {
            originals.unfinished.insert(stored.task.id, stored.token);
        }
        let needs_outcome =
            |of: &&DuplicateOf| of.takes_outcome && !originals.unfinished.contains_key(&of.id);
        let finished = distinct_ids(duplicates().filter(needs_outcome));
        originals.read_outcomes(store, &finished)?;
        Ok(originals)
    }

    /// The size of a record is not known beforehand, so this reads more at a time only while they
    /// are small.
    fn read_outcomes(&mut self, store: &Store, mut ids: &[&str]) -> Result<()> {
        let has_run = |record: &StoredRecord| {
            matches!(record.state(), TaskState::Completed | TaskState::Failed)
        };
        let mut count = 4;
        let mut bytes = 0;
        while bytes <= MAX_BYTES
            && let Some(chunk @ [_, ..]) = ids.split_off(..count.min(ids.len()))
        {
            let records: Vec<_> = store
                .read_records(chunk)?
                .into_iter()
                .flatten()
                .flatten()
                .filter(has_run)
                .collect();
            let results = store.read_results(&records)?;
            let values = records.iter().map(|record| &record.sealed).chain(results.values());
            bytes += values.map(Vec::len).sum::<usize>();
            if bytes < MAX_BYTES / 16 {
                count *= 4;
            }
            for record in records {
                if let Ok(outcome) = store.outcome(&record, &results) {
                    self.outcomes.insert(record.id, outcome);
                }
            }
        }
        self.unread = ids.iter().map(|id| (*id).into()).collect();
        Ok(())
    }

    fn is_over_budget(&self, DuplicateOf { id, takes_outcome }: &DuplicateOf) -> bool {
        let has_copied_enough = self.copied_bytes > MAX_BYTES && self.outcomes.contains_key(id);
        *takes_outcome && (has_copied_enough || self.unread.contains(id))
    }

    /// How a duplicate's claim ends, or `None` if it is to run.
    fn follow(
        &mut self,
        facts: Facts<'_>,
        job: &Job,
        DuplicateOf { id, takes_outcome }: &DuplicateOf,
    ) -> Option<Completion> {
        if let Some(token) = self.unfinished.get(id) {
            // A permit under the original's id ends whenever its claim does, which opens the gate.
            let close_gate = Txn::new().if_token(id, *token).take(waiters_line(id), id, None);
            let parked = requeue::park(job, waiters_line(id), Capacity::Gate, 0);
            return Some(requeue::or_hand_back(&job.stored, parked.and(close_gate)));
        }
        let outcome = self.outcomes.get(id).filter(|_| *takes_outcome)?;
        self.copied_bytes += outcome.as_ref().map_or(0, Vec::len);
        let outcome = outcome.as_deref().map_err(|failure| failure.clone().passed_on(id));
        Some(finish::finish(facts, job, Effects::default(), outcome))
    }
}

fn distinct_ids<'a>(duplicates: impl Iterator<Item = &'a DuplicateOf>) -> Vec<&'a str> {
    let ids: BTreeSet<_> = duplicates.map(|duplicate_of| duplicate_of.id.as_str()).collect();
    ids.into_iter().collect()
}
