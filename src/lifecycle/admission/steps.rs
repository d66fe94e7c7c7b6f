//! The checks between a claim and a start, in order.

use std::collections::HashMap;

use huey_storage::{Capacity, Claimed, HeldPermit, Place, Stored, Task, Verdict};

use crate::flow::group::group_line;
use crate::flow::notices::{Notice, Notices, Subject};
use crate::flow::{broadcast, group};
use crate::format::carrier;
use crate::format::header::{Header, Start};
use crate::format::strikes::MAX_CRASHES;
use crate::format::subqueue::Subqueue;
use crate::lifecycle::admission::state::{Admission, Admitted, Workers};
use crate::lifecycle::completion::Completion;
use crate::lifecycle::facts::Facts;
use crate::lifecycle::job::Job;
use crate::lifecycle::{complete, finish, open, requeue};
use crate::store::Store;
use crate::task::loaded::LastOpened;
use crate::types::control::RunError;
use crate::types::error::Result;
use crate::types::failure::Failure;
use crate::types::policies::Delivery;

/// Once the arguments of a claim's tasks amount to this, its further tasks are handed back. A claim
/// is limited in stored bytes, so only compressed arguments can get this far.
const MAX_ARGUMENT_BYTES: usize = 16 << 20;

/// `notices` must have been read after the claim, so that a notice that was posted before the claim
/// is always seen.
pub(crate) fn admit(
    store: &Store,
    facts: Facts<'_>,
    notices: &Notices,
    workers: &dyn Workers,
    lease: &str,
    claimed: Claimed,
    held: &[HeldPermit],
) -> Admitted {
    let admitted = Admitted::default();
    let mut admission = Admission {
        store,
        facts,
        notices,
        workers,
        lease,
        claimed_at: claimed.now,
        held,
        admitted,
    };
    let mut held_groups = HashMap::new();

    // Messages that are forged or unknown end here.
    let jobs = admission.open_all(claimed.tasks);
    if !notices.concern_tasks() && !jobs.iter().any(|job| job.has_conditions) {
        return Admitted { jobs, ..admission.admitted };
    }
    let jobs = admission.filter(jobs, Admission::end_if_cancelled);
    let jobs = admission.filter(jobs, Admission::unpack_carrier);
    let jobs = admission.check_turns(jobs);
    // A unique task from a transaction or a follow-up takes its key before it waits for its time.
    let jobs =
        admission.take_keys(jobs, |job| job.header.arriving.is_some() && !job.is_revoked(notices));
    let jobs = admission.filter(jobs, Admission::move_from_stage);
    let jobs = admission.read_inputs(jobs);
    let jobs = admission.filter(jobs, Admission::end_if_unwanted);
    let jobs = admission.follow_originals(jobs);
    let jobs = admission.filter(jobs, |admission, job| admission.postpone(job, &mut held_groups));
    // Any other unique task without a key takes it now that its arguments are complete.
    // One that has joined its sequence does not, since the key's holder could be waiting behind it.
    let jobs = admission.take_keys(jobs, |job| {
        job.options.is_unique() && job.header.unique.is_none() && job.turn().is_none()
    });
    let jobs = admission.route(jobs);
    let jobs = admission.filter(jobs, Admission::broadcast);
    let jobs = admission.filter(jobs, Admission::revoke_once);
    // Locks and limits come last, so that only a task which will start holds permits.
    let jobs = admission.take_permits(jobs);
    Admitted { jobs, ..admission.admitted }
}

impl Admission<'_> {
    fn open_all(&mut self, tasks: Vec<Stored>) -> Vec<Job> {
        let mut jobs = Vec::with_capacity(tasks.len());
        let mut bytes = 0;
        let mut last = LastOpened::default();
        for stored in tasks {
            if bytes > MAX_ARGUMENT_BYTES {
                self.end(requeue::hand_back(&stored));
            } else if let Some(job) =
                self.job_or_end(open::open_next(self.facts, stored, &mut last))
            {
                bytes += job.arguments().len();
                jobs.push(job);
            }
        }
        jobs
    }

    /// Finishes a step of a cancelled workflow. It must not read its inputs first, because it would then keep the
    /// failures of the other cancelled steps as its arguments.
    fn end_if_cancelled(&mut self, job: &Job) -> Result<Option<Completion>> {
        let is_cancelled = self.notices.cancels(|| job.header.workflow());
        Ok(is_cancelled.then(|| finish::fail(self.facts, job, Failure::workflow_cancelled())))
    }

    fn unpack_carrier(&mut self, job: &Job) -> Result<Option<Completion>> {
        let unpacked = carrier::unpack(&job.stored, &job.header, job.arguments());
        Ok(unpacked.map(|[replace, remove]| {
            let mut completion = Completion::new(&job.stored, replace);
            completion.extras().fallback = Some(remove);
            Completion { may_start_others: true, ..completion }
        }))
    }

    /// A step of a large workflow was stored on a stage. If it has dependencies, it goes on to its gate.
    fn move_from_stage(&mut self, job: &Job) -> Result<Option<Completion>> {
        Ok(job.header.staged.then(|| {
            let header = Header { staged: false, ..Header::clone(&job.header) };
            requeue::store_again(
                self.facts.config,
                job,
                header,
                job.header.own_gate(job.id()).place(),
            )
        }))
    }

    /// Finishes a task that has crashed too often, is revoked, or has expired.
    fn end_if_unwanted(&mut self, job: &Job) -> Result<Option<Completion>> {
        Ok(if job.strikes().crashes >= MAX_CRASHES {
            let how = "its consumer died while running nothing else".into();
            Some(complete::abort(self.facts, job, RunError::Crashed(how)))
        } else if job.is_revoked(self.notices) {
            Some(finish::fail(self.facts, job, Failure::revoked()))
        } else if job.has_expired(self.claimed_at) {
            Some(finish::fail(self.facts, job, Failure::expired()))
        } else {
            None
        })
    }

    /// Puts off a task whose time has not come, whose queue is paused, or whose group is held.
    fn postpone(
        &mut self,
        job: &Job,
        held_groups: &mut HashMap<String, bool>,
    ) -> Result<Option<Completion>> {
        let Task { queue, group, .. } = &job.stored.task;
        if let Some(start) = job.header.start {
            let header = Header { start: None, ..Header::clone(&job.header) };
            let place = match start {
                // An ordered task's delay runs from when it joined its sequence, by the storage's clock.
                Start::After(delay) if job.turn().is_some() => Place::At(job.stored.due + delay),
                start => start.into(),
            };
            return Ok(Some(requeue::store_again(self.facts.config, job, header, place)));
        }
        if self.notices.is_paused(queue) {
            return Ok(Some(self.return_to_waiting_place(job)));
        }
        if self.notices.get(Subject::Group, group).is_none() {
            return Ok(None);
        }
        if !held_groups.contains_key(group) {
            held_groups.insert(group.clone(), group::is_held(&self.store.client, group)?);
        }
        Ok(held_groups[group].then(|| requeue::park(job, group_line(group), Capacity::Gate, 0)))
    }

    /// Sends a broadcast that could not be sent at its enqueue, for example because it had a delay.
    fn broadcast(&mut self, job: &Job) -> Result<Option<Completion>> {
        let task = &job.stored.task;
        let is_copy = || Subqueue::parse(&task.queue).recipient().is_some();
        if job.options.delivery != Some(Delivery::Broadcast) || is_copy() {
            return Ok(None);
        }
        let copies = broadcast::copies(self.store, task, &job.header, job.arguments())?;
        let as_if_run = Facts { started: Some(self.facts.now), ..self.facts };
        let mut completion = finish::without_record(as_if_run, job, Ok(b"null"));
        completion
            .extras()
            .staged
            .extend(copies.into_iter().map(|copy| copy.and(job.if_unchanged())));
        Ok(Some(completion))
    }

    /// Applies a revocation of only the next task of a name. The first task to meet it uses it up.
    fn revoke_once(&mut self, job: &Job) -> Result<Option<Completion>> {
        let name = job.signature.name;
        let Some(notice) = self.notices.get(Subject::Task, name) else { return Ok(None) };
        let use_up = Subject::Task.if_still(name, Some(notice)).and(Subject::Task.withdraw(name));
        // The revocation moves to this task's id, so that a crash just now cannot lose it.
        let own = Notice::permanent(job.header.created.micros());
        let txn =
            job.if_unchanged().and(use_up).and(Subject::Claim.post(job.id(), own, self.claimed_at));
        Ok(match self.verdicts(&[txn]).pop().flatten() {
            Some(Verdict::Applied) => Some(finish::fail(self.facts, job, Failure::revoked())),
            // Another task has used it up.
            Some(Verdict::Refused { guard: 1, found: None }) => None,
            _ => Some(requeue::hand_back(&job.stored)),
        })
    }
}
