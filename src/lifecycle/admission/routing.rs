//! Moves to its sequence or its keyed subqueue a task that was stored elsewhere.
//!
//! That happens to a step whose arguments were not complete, to a call from a program that does not know the
//! task, and to a task that was enqueued before it had such an option.

use huey_storage::{Capacity, Place, Task, Txn, Verdict};

use crate::format::header::Header;
use crate::format::message;
use crate::format::sequence::Sequence;
use crate::format::subqueue::Subqueue;
use crate::lifecycle::admission::state::Admission;
use crate::lifecycle::completion::Completion;
use crate::lifecycle::job::Job;
use crate::lifecycle::{finish, requeue};
use crate::types::error::Result;
use crate::types::failure::{Failure, FailureKind};
use crate::types::policies::Delivery;

impl Admission<'_> {
    /// Moves the jobs that are in the wrong place, and returns the others. The moves are committed here,
    /// so that the tasks of one claim join their sequences in order.
    pub fn route(&mut self, mut jobs: Vec<Job>) -> Vec<Job> {
        let lacks_sequence = |job: &Job| job.options.is_ordered() && job.turn().is_none();
        let (mut moved, mut txns) = (Vec::new(), Vec::new());
        let is_misplaced = |job: &mut Job| {
            (lacks_sequence(job) || job.lacks_subqueue())
                && job.options.delivery != Some(Delivery::Broadcast)
        };
        for job in jobs.extract_if(.., is_misplaced) {
            match self.move_to_place(&job) {
                Ok(txn) => {
                    moved.push(job);
                    txns.push(txn);
                }
                Err(error) => self.end(finish::fail(
                    self.facts,
                    &job,
                    Failure::new(FailureKind::Error, error),
                )),
            }
        }
        for (job, verdict) in moved.iter().zip(self.verdicts(&txns)) {
            match verdict {
                Some(_) => self.end(Completion::already_committed(job)),
                None => self.hand_back(job),
            }
        }
        jobs
    }

    fn move_to_place(&self, job: &Job) -> Result<Txn> {
        let stored = &job.stored;
        let queue = Subqueue::parse(&stored.task.queue).queue;
        let routing = job.routing();
        let sequence = if job.turn().is_none() { routing.sequence()? } else { None };
        let priority = if sequence.is_some() { 0 } else { stored.task.priority };
        let queue = routing.subqueue(queue, priority)?.unwrap_or_else(|| queue.into());
        let Some(sequence) = sequence else {
            return Ok(message::requeue(stored, &queue, Place::Now, stored.strikes));
        };
        let place = sequence.place();
        let mut header = Header { sequence: Some(sequence), ..Header::clone(&job.header) };
        let removal = requeue::remove_for_new_header(job, &mut header);
        let task = Task { queue, priority, ..stored.task.clone() };
        let task = message::seal(&self.facts.config.sealer, &task, &header, job.arguments());
        Ok(Completion::new(stored, removal.push(task, place)).txn)
    }

    /// Sends an ordered task back to its line if it has lost its turn. Version 0.1 of huey-rs releases a
    /// turn when it sets a task aside or recovers it.
    pub fn check_turns(&mut self, mut jobs: Vec<Job>) -> Vec<Job> {
        let is_in_doubt = |job: &Job| {
            let was_set_aside =
                || Subqueue::parse(&job.stored.task.queue).set_aside_task().is_some();
            job.turn().is_some() && (job.stored.strikes > 0 || was_set_aside())
        };
        let take_turn = |job: &Job, sequence: &Sequence| {
            let guards = job.if_unchanged().if_room(sequence.line(), job.id(), 1);
            // A task that has never failed has blocked its key only while it was set aside.
            let unblock = job.header.attempts.is_empty().then(|| sequence.unblock());
            guards.and(sequence.give_turn(job.id())).and(unblock.unwrap_or_default())
        };
        let doubted = jobs.iter().filter(|job| is_in_doubt(job));
        let txns: Vec<_> = doubted.filter_map(|job| Some(take_turn(job, job.turn()?))).collect();
        let mut verdicts = self.verdicts(&txns).into_iter();
        jobs.retain(|job| {
            let Some(sequence) = job.turn().filter(|_| is_in_doubt(job)) else { return true };
            match verdicts.next().flatten() {
                Some(Verdict::Applied) => return true,
                Some(_) => self.end(requeue::park(job, sequence.line(), Capacity::Limit(1), 0)),
                None => self.end(requeue::hand_back(&job.stored)),
            }
            false
        });
        jobs
    }
}
