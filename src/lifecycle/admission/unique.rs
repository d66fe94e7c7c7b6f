//! Gives unique keys to the tasks that were stored without theirs: calls in a transaction,
//! follow-ups, steps of a workflow, scheduled runs, and calls by name.
//!
//! The consumer does for them what an enqueue does for any other task, with one transaction for each
//! key. It commits that before it starts anything from the same claim. Otherwise the task that holds
//! the key could finish first, and its duplicate would run.

use std::collections::HashMap;

use huey_storage::{Place, Stored, Task, Txn, Verdict};

use crate::client::connection::batch_length;
use crate::client::isolate::CommitError;
use crate::enqueue::merge::Merge;
use crate::enqueue::plan::Message;
use crate::format::header::{Header, Start};
use crate::format::subqueue::Subqueue;
use crate::format::unique_key::{DuplicateOf, UniqueKey};
use crate::lifecycle::admission::state::Admission;
use crate::lifecycle::completion::Completion;
use crate::lifecycle::facts::Facts;
use crate::lifecycle::job::Job;
use crate::lifecycle::{finish, requeue};
use crate::types::error::Result;
use crate::types::failure::{Failure, FailureKind};
use crate::types::id::TaskId;

/// If others keep changing a key, its tasks are handed back after this many tries.
const MAX_TRIES: usize = 5;
/// About how many guards and operations a task adds to a transaction, apart from its dependents and tags.
const OPS_PER_TASK: usize = 8;

/// The claimed tasks that have one key, in order.
struct KeyGroup {
    jobs: Vec<(Job, UniqueKey)>,
    max_jobs_in_txn: usize,
    tries: usize,
}

impl Admission<'_> {
    /// Ends the claims of the jobs that `lacks_key` picks, and returns the others.
    pub fn take_keys(&mut self, mut jobs: Vec<Job>, lacks_key: impl Fn(&Job) -> bool) -> Vec<Job> {
        let mut groups = Vec::new();
        let mut group_indexes = HashMap::new();
        for job in jobs.extract_if(.., |job| lacks_key(job)) {
            let key = UniqueKey::new(job.signature.name, &job.options, &job.comparable_arguments());
            let index = *group_indexes.entry(key.digest.clone()).or_insert(groups.len());
            if index == groups.len() {
                groups.push(KeyGroup { jobs: Vec::new(), max_jobs_in_txn: usize::MAX, tries: 0 });
            }
            groups[index].jobs.push((job, key));
        }
        while !groups.is_empty() {
            if let Err(error) = self.merge_round(&mut groups) {
                self.admitted.error = Some(error);
                groups.iter_mut().for_each(|group| group.tries = MAX_TRIES);
            }
            for group in
                groups.extract_if(.., |group| group.jobs.is_empty() || group.tries >= MAX_TRIES)
            {
                group.jobs.iter().for_each(|(job, _)| self.hand_back(job));
            }
        }
        jobs
    }

    /// Commits one transaction for each group, and removes the jobs that it covers from the group.
    fn merge_round(&mut self, groups: &mut [KeyGroup]) -> Result<()> {
        let store = self.store;
        let facts = self.facts;
        let keys: Vec<_> = groups.iter().map(|group| group.jobs[0].1.key()).collect();
        let merges = Merge::read_all(store, store.client.get(&keys)?)?;
        let (txns, completions): (Vec<_>, Vec<_>) =
            groups.iter().zip(merges).map(|(group, merge)| group.decide(facts, merge)).unzip();
        let mut outage = None;
        for ((group, completions), answer) in
            groups.iter_mut().zip(completions).zip(self.commit(&txns))
        {
            match answer {
                Ok(Verdict::Applied) => {
                    group.jobs.drain(..completions.len());
                    self.admitted.completions.extend(completions);
                }
                Ok(Verdict::Refused { .. }) => group.tries += 1,
                Err(CommitError::Rejected(_)) if completions.len() > 1 => {
                    group.max_jobs_in_txn = completions.len() / 2;
                }
                Err(CommitError::Rejected(error)) => {
                    let message = format!("the storage refused to store it with its key: {error}");
                    let (job, _) = group.jobs.remove(0);
                    self.end(finish::fail(facts, &job, Failure::new(FailureKind::Error, message)));
                }
                Err(CommitError::GaveUp(error)) => outage = Some(error),
            }
        }
        outage.map_or(Ok(()), |error| Err(error.into()))
    }
}

impl KeyGroup {
    /// The transaction for as many jobs as fit in one, and how each one's claim ends after it.
    fn decide(&self, facts: Facts<'_>, mut merge: Merge<'_>) -> (Txn, Vec<Completion>) {
        // A task that an operator has retried can find its own id at its key.
        if self.jobs.iter().any(|(job, _)| merge.holder() == Some(job.id())) {
            merge.forget_holder();
        }
        let size = |(job, _): &(Job, UniqueKey)| {
            (
                OPS_PER_TASK + 2 * (job.header.dependents.len() + job.header.tags.len()),
                job.stored.task.body.len(),
            )
        };
        let count = batch_length(self.jobs.iter().take(self.max_jobs_in_txn).map(size));
        let completions =
            self.jobs[..count].iter().map(|(job, key)| add_to_merge(facts, &mut merge, job, key));
        let completions = completions.collect();
        (merge.finish(), completions)
    }
}

/// Adds a job to a merge, and says how its claim ends once that is committed.
fn add_to_merge(facts: Facts<'_>, merge: &mut Merge<'_>, job: &Job, key: &UniqueKey) -> Completion {
    let sealer = &facts.config.sealer;
    let (removal, mut call) = as_call(job, key);
    let has_dependents = job.header.has_dependents();
    let debounces = job.options.debounce == Some(true);
    let needs_own_result =
        has_dependents && (debounces || !key.is_window && !can_share_outcome(merge, job));

    if !job.options.is_unique() {
        // A deploy has changed the task since the call was made.
        call.header.unique = None;
        call.header.arriving = None;
        merge.extend(removal.and(call.push(sealer)));
    } else if needs_own_result && merge.holder_options().is_some() {
        merge.extend(removal);
        merge.add_after_holder(call, key, &job.options);
    } else if let Some(original) = merge.add(call.clone(), key, &job.options) {
        if !has_dependents && job.options.keep_time(true).is_zero() {
            // Nobody can ask for this duplicate's outcome.
            merge.extend(finish::without_record(facts, job, Ok(b"null")).txn);
        } else if !can_share_outcome(merge, job) {
            merge.extend(job.if_unchanged());
            return finish::fail(facts, job, Failure::duplicate(&TaskId::from(original)));
        } else {
            let duplicate_of = Some(DuplicateOf { id: original, takes_outcome: true });
            let start = Start::of(&std::mem::replace(&mut call.place, merge.place_behind_holder()));
            call.header =
                Header { duplicate_of, start, unique: None, arriving: None, ..call.header };
            merge.extend(removal.and(call.push(sealer)));
        }
    } else {
        // The merge has given the call the key, and stores it.
        merge.extend(removal);
    }
    Completion::already_committed(job)
}

/// Whether the holder of the key will leave a record from which `job` can take its outcome.
fn can_share_outcome(merge: &Merge<'_>, job: &Job) -> bool {
    let waited_for =
        job.header.duplicate_of.as_ref().filter(|of| of.takes_outcome).map(|of| of.id.as_str());
    match merge.holder_options() {
        // A duplicate that has waited in vain once does not risk another failure without a record.
        Some(holder) => {
            let keeps_failures = !holder.keep_time(false).is_zero();
            !holder.keep_time(true).is_zero() && (keeps_failures || waited_for.is_none())
        }
        None => waited_for != merge.holder(),
    }
}

/// The transaction that removes a job, and the call from which it was made.
fn as_call(job: &Job, key: &UniqueKey) -> (Txn, Message) {
    let Stored { task, due, .. } = &job.stored;
    let mut header = Header::clone(&job.header);
    let place = match header.start.take() {
        None => Place::Now,
        Some(Start::After(delay)) => Place::At(*due + delay),
        Some(Start::At(time)) => Place::At(time),
    };
    let removal =
        Completion::new(&job.stored, requeue::remove_for_new_header(job, &mut header)).txn;
    let queue = Subqueue::parse(&task.queue).queue;
    let priority = header.arriving.unwrap_or(task.priority);
    let subqueue = job.routing().subqueue(queue, priority).ok().flatten();
    let task = Task {
        queue: subqueue.unwrap_or_else(|| queue.into()),
        priority,
        body: Vec::new(),
        ..task.clone()
    };
    let header = Header { unique: Some(key.clone()), duplicate_of: None, ..header };
    (removal, Message { task, header, arguments: job.arguments().into(), place })
}
