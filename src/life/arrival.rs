//! Unique tasks that were stored without their key: calls in a transaction, follow-ups, steps of a
//! workflow, ticks, and calls by name. The consumer that claims them does what an enqueue does for
//! any other, with one transaction for each key.
//!
//! It commits that before it starts anything of the same claim. The task that has the key could
//! otherwise end first, and its duplicate would run.

use std::collections::HashMap;

use huey_storage::{Place, Task, Txn, Verdict};

use super::admission::Admission;
use super::{Ending, Job, Lane, Report};
use crate::enqueue::Message;
use crate::flow::{Held, Merge, Twin};
use crate::link::{Uncommitted, fitting};
use crate::message::{Header, Start};
use crate::{Failure, FailureKind, Huey, Options, Result, TaskId};

/// The tasks of a key that others keep changing are handed back after so many tries.
const TRIES: usize = 5;
/// About how many guards and operations a task adds to a transaction, apart from its later steps.
const OPS_OF_A_TASK: usize = 8;

/// The claimed tasks that have one key, in order.
struct Group {
    jobs: Vec<(Job, Held)>,
    /// The most tasks in one transaction.
    most: usize,
    refusals: usize,
}

impl Admission<'_> {
    /// Ends the claims of the jobs that `lacks_key` picks, and gives back the others.
    pub(super) fn take_keys(
        &mut self,
        mut jobs: Vec<Job>,
        lacks_key: impl Fn(&Job) -> bool,
    ) -> Vec<Job> {
        let (mut places, mut groups) = (HashMap::new(), Vec::new());
        for job in jobs.extract_if(.., |job| lacks_key(job)) {
            let held = Held::new(job.definition.name, &job.options, &job.comparable());
            let place = *places.entry(held.digest.clone()).or_insert(groups.len());
            if place == groups.len() {
                groups.push(Group { jobs: Vec::new(), most: usize::MAX, refusals: 0 });
            }
            groups[place].jobs.push((job, held));
        }
        while !groups.is_empty() {
            if let Err(error) = self.merge_round(&mut groups) {
                self.admitted.error = Some(error);
                groups.iter_mut().for_each(|group| group.refusals = TRIES);
            }
            for group in groups.extract_if(.., |it| it.jobs.is_empty() || it.refusals >= TRIES) {
                group.jobs.iter().for_each(|(job, _)| self.hand_back(job));
            }
        }
        jobs
    }

    /// Commits one transaction for each group, and takes the tasks that it covers out of the group.
    fn merge_round(&mut self, groups: &mut [Group]) -> Result<()> {
        let (huey, report) = (self.huey, self.report);
        let keys: Vec<_> = groups.iter().map(|group| group.jobs[0].1.key()).collect();
        let merges = Merge::read_all(huey, huey.link(), huey.link().get(&keys)?)?;
        let decide = |(group, merge): (&Group, _)| group.decide(huey, merge, report);
        let (txns, endings): (Vec<_>, Vec<_>) = groups.iter().zip(merges).map(decide).unzip();
        let mut outage = None;
        for ((group, endings), answer) in groups.iter_mut().zip(endings).zip(self.commit(&txns)) {
            match answer {
                Ok(Verdict::Applied) => {
                    group.jobs.drain(..endings.len());
                    self.admitted.endings.extend(endings);
                }
                Ok(Verdict::Refused { .. }) => group.refusals += 1,
                Err(Uncommitted::Rejected(_)) if endings.len() > 1 => {
                    group.most = endings.len() / 2
                }
                Err(Uncommitted::Rejected(error)) => {
                    let message = format!("the storage refused to store it with its key: {error}");
                    let failure = Failure::new(FailureKind::Error, message);
                    let (job, _) = group.jobs.remove(0);
                    self.admitted.endings.push(job.close(huey, report, Err(failure)));
                }
                Err(Uncommitted::GaveUp(error)) => outage = Some(error),
            }
        }
        outage.map_or(Ok(()), |error| Err(error.into()))
    }
}

impl Group {
    /// The transaction for as many tasks as fit in one, and how each one's claim ends after it.
    fn decide(&self, huey: &Huey, mut merge: Merge<'_>, report: Report<'_>) -> (Txn, Vec<Ending>) {
        // A task that is retried by hand can find its own id at its key.
        if self.jobs.iter().any(|(job, _)| merge.holder() == Some(&job.stored.task.id)) {
            merge.forget_holder();
        }
        let size = |(job, _): &(Job, Held)| {
            (OPS_OF_A_TASK + 2 * job.header.feeds.len(), job.stored.task.body.len())
        };
        let jobs = &self.jobs[..fitting(self.jobs.iter().take(self.most).map(size))];
        let endings = jobs.iter().map(|(job, held)| job.merge_into(huey, &mut merge, held, report));
        let endings = endings.collect();
        (merge.finish(), endings)
    }
}

impl Job {
    /// Adds this task to a merge, and says how its claim ends once that is committed.
    fn merge_into(
        &self,
        huey: &Huey,
        merge: &mut Merge<'_>,
        held: &Held,
        report: Report<'_>,
    ) -> Ending {
        let (removal, mut call) = self.as_call(held);
        let keeps = |options: &Options, succeeded| !options.keep_time(succeeded).is_zero();
        let awaited = self.header.twin.as_ref().filter(|twin| twin.adopts).map(|twin| &twin.id);
        // Duplicates that have waited in vain once do not wait for another failure without a record.
        let leaves_outcome = |merge: &Merge<'_>| match merge.holder_options() {
            Some(holder) => keeps(holder, true) && (keeps(holder, false) || awaited.is_none()),
            None => awaited.map(String::as_str) != merge.holder(),
        };
        let (is_awaited, debounces) =
            (!self.header.feeds.is_empty(), self.options.debounce == Some(true));
        let needs_own_result =
            is_awaited && (debounces || !leaves_outcome(merge) && !held.is_window);

        if !self.options.is_unique() {
            // A deploy has changed the task since the call was made.
            (call.header.unique, call.header.arriving) = (None, None);
            merge.extend(removal.and(call.push(&huey.config.sealer)));
        } else if needs_own_result && merge.holder_options().is_some() {
            merge.extend(removal);
            merge.add_after_holder(call, held, &self.options);
        } else if let Some(first) = merge.add(call.clone(), held, &self.options) {
            if !is_awaited && !keeps(&self.options, true) {
                merge.extend(self.erase(huey, report, Ok(b"null")).txn);
            } else if !leaves_outcome(merge) {
                merge.extend(Txn::new().if_token(&self.stored.task.id, self.stored.token));
                return self.close(huey, report, Err(Failure::duplicate(&TaskId::from(first))));
            } else {
                let twin = Some(Twin { id: first, adopts: true });
                let start =
                    Start::of(&std::mem::replace(&mut call.place, merge.place_behind_holder()));
                call.header = Header { twin, start, unique: None, arriving: None, ..call.header };
                merge.extend(removal.and(call.push(&huey.config.sealer)));
            }
        } else {
            merge.extend(removal);
        }
        Ending::committed(&self.stored)
    }

    /// The transaction that removes this task, and the call that it was made from.
    fn as_call(&self, held: &Held) -> (Txn, Message) {
        let (own, mut header) = (&self.stored.task, self.header.clone());
        let place = header.start.take().map_or(Place::Now, |start| match start {
            Start::After(delay) => Place::At(self.stored.due + delay),
            Start::At(time) => Place::At(time),
        });
        let removal = Ending::of(&self.stored, self.removal(&mut header)).txn;
        let priority = header.arriving.unwrap_or(own.priority);
        let queue = Lane::parse(&own.queue).queue.into();
        let task = Task { queue, priority, body: Vec::new(), ..own.clone() };
        let header = Header { unique: Some(held.clone()), twin: None, ..header };
        (removal, Message { task, header, arguments: self.arguments().into(), place })
    }
}
