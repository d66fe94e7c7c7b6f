//! Unique tasks from the application's own transactions. The consumer does for each what an enqueue
//! does for any other, and commits that before it starts anything of the same claim: the task that
//! has the key could otherwise end first, and its duplicate would run.

use std::collections::HashSet;

use huey_storage::{Place, Task, Txn, Verdict};

use super::admission::Admission;
use super::{Ending, Job, Lane, Report};
use crate::enqueue::Message;
use crate::flow::{Held, Meeting, Twin};
use crate::message::{Header, Start};
use crate::{Huey, Result};

impl Admission<'_> {
    /// Ends the claims of those that are arriving, and gives back the other jobs.
    pub(super) fn receive(&mut self, mut jobs: Vec<Job>) -> Vec<Job> {
        let key = |job: Job| (Held::new(job.definition.name, &job.options, &job.comparable()), job);
        let arriving =
            |job: &mut Job| job.header.arriving.is_some() && !job.is_revoked(self.notices);
        let mut left: Vec<_> = jobs.extract_if(.., arriving).map(key).collect();
        while !left.is_empty() {
            // One for each key at a time, so that the next finds what this one has done.
            let mut keys = HashSet::new();
            let mut round = Vec::new();
            for (held, job) in left
                .extract_if(.., |(held, _)| keys.insert(held.digest.clone()))
                .collect::<Vec<_>>()
            {
                match job.arrive(self.huey, &held, self.report) {
                    Ok(txn) => round.push((held, job, txn)),
                    Err(_) => self.hand_back(&job),
                }
            }
            let txns: Vec<_> = round.iter_mut().map(|it| std::mem::take(&mut it.2)).collect();
            let (mut verdicts, mut again) = (self.commit(&txns).into_iter(), Vec::new());
            for (held, job, _) in round {
                match verdicts.next() {
                    Some(Verdict::Refused { guard: 1.., .. }) => again.push((held, job)),
                    Some(_) => self.admitted.endings.push(Ending::committed(&job.stored)),
                    None => self.hand_back(&job),
                }
            }
            left.splice(..0, again);
        }
        jobs
    }
}

impl Job {
    fn arrive(&self, huey: &Huey, held: &Held, report: Report<'_>) -> Result<Txn> {
        let start = self.header.start.map(|start| match start {
            Start::After(delay) => Start::At(self.stored.due + delay),
            at => at,
        });
        let (own, priority) = (&self.stored.task, self.header.arriving.unwrap_or_default());
        let task = Task { queue: Lane::parse(&own.queue).queue.into(), priority, ..own.clone() };
        let (arguments, place) = (self.arguments().into(), start.map_or(Place::Now, Place::from));
        let header = Header { unique: Some(held.clone()), ..self.header.clone() };
        let mut call = Message { task, header, arguments, place };
        let mut header = Header { arriving: None, start: None, ..self.header.clone() };

        let mut change = None;
        if self.options.is_unique() {
            let found = huey.link().value(&held.key())?;
            match huey.meet(huey.link(), &call, &self.options, found.as_deref())? {
                Meeting::First(twin) => {
                    (header.unique, header.twin) = (Some(held.clone()), twin);
                    change = Some(held.take(&own.id, &self.options, found));
                }
                // There will be no outcome to take.
                Meeting::Duplicate(_, change) if self.options.keep_time(true).is_zero() => {
                    return Ok(self
                        .erase(huey, report, Ok(b"null"))
                        .txn
                        .and(change.unwrap_or_default()));
                }
                Meeting::Duplicate(id, theirs) => {
                    (header.twin, header.start) = (Some(Twin { id, adopts: true }), start);
                    (change, call.place) = (theirs, Place::Now);
                }
            }
        }
        call.header = header;
        let removal = Ending::of(&self.stored, Txn::new().remove(&own.id, self.stored.token)).txn;
        Ok(removal.and(call.push(&huey.config.sealer)).and(change.unwrap_or_default()))
    }
}
