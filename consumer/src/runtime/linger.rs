//! Decides whether the completer waits a moment for more outcomes before it commits.
//!
//! A commit costs nearly the same for one outcome as for ten. Under steady traffic, waiting therefore
//! saves much of the work of the consumer and of the storage. It is done only while it delays nobody:
//! no caller waits for results, no other task waits for these outcomes, and the consumer has plenty of
//! room for more tasks.
//!
//! During a backlog, or if other tasks do wait for these outcomes, there may be a much shorter pause instead.

use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use huey::internal::{Completion, Runner};

use crate::state::workload::{PILE, Workload};

/// How long the completer waits.
pub(super) const LINGER: Duration = Duration::from_millis(25);
/// A commit with this many outcomes gains little from more.
const ENOUGH: usize = 100;
/// Traffic is steady after this many commits in a row, each within `STEADY_GAP` of the one before.
/// The count starts again while the consumer is filling up, because it is then draining a backlog.
const STEADY_COMMITS: u32 = 4;
const STEADY_GAP: Duration = Duration::from_millis(10);
/// While a backlog is drained, the completer looks this often whether its batch is full, and at most for
/// `MAX_FILL_TIME`.
pub(super) const FILL_INTERVAL: Duration = Duration::from_micros(500);
const MAX_FILL_TIME: Duration = Duration::from_millis(4);
const MAX_PAUSE: Duration = Duration::from_millis(1);
/// After a pause in which no task has ended, as beside a long task, this many are left out.
const SKIPPED_PAUSES: u32 = 4;
const AWAITED_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Linger<'a> {
    runner: &'a Runner,
    workload: &'a Workload,
    last_commit: Instant,
    commit_time: Duration,
    steady_commits: u32,
    pauses_to_skip: u32,
    is_awaited: bool,
    check_at: Instant,
}

impl<'a> Linger<'a> {
    pub fn new(runner: &'a Runner, workload: &'a Workload) -> Self {
        let now = Instant::now();
        Self {
            runner,
            workload,
            last_commit: now,
            commit_time: Duration::ZERO,
            steady_commits: 0,
            pauses_to_skip: 0,
            is_awaited: true,
            check_at: now,
        }
    }

    /// Whether to wait before committing these completions.
    pub fn is_worthwhile(&mut self, waiting: &[Completion]) -> bool {
        let is_steady = self.last_commit.elapsed() < STEADY_GAP && !self.workload.is_filling_up();
        self.steady_commits = if is_steady { self.steady_commits.saturating_add(1) } else { 0 };
        self.steady_commits >= STEADY_COMMITS
            && waiting.len() < ENOUGH
            && !waiting.iter().any(Completion::is_urgent)
            && !self.is_awaited()
    }

    /// Whether so many claimed tasks are about to run that their outcomes are worth a short wait. The
    /// workers are then busy for that long anyway.
    pub fn is_batch_filling(&self, waiting: &[Completion], since: Instant) -> bool {
        waiting.len() < PILE
            && self.workload.jobs.waiting() >= ENOUGH
            && since.elapsed() < MAX_FILL_TIME
            && !self.workload.claims.is_returning()
    }

    /// If these completions let other tasks start, waits for those of the consumer's other tasks. It
    /// waits for at most a fraction of the time that the last commit took.
    ///
    /// Tasks that a limit has let start together often end together. In separate commits they would
    /// wait for each other's lock on the limit, and each would be followed by a claim.
    pub fn wait_for_others(&mut self, waiting: &mut Vec<Completion>, more: &Receiver<Completion>) {
        if !waiting.iter().take(ENOUGH).any(|completion| completion.may_start_others) {
            return;
        }
        if self.pauses_to_skip > 0 {
            self.pauses_to_skip -= 1;
            return;
        }
        let deadline = Instant::now() + (self.commit_time / 3).min(MAX_PAUSE);
        let count_before = waiting.len();
        while waiting.len() < self.workload.claims.tasks().min(ENOUGH) {
            let Ok(completion) = more.recv_deadline(deadline) else {
                self.pauses_to_skip =
                    if waiting.len() == count_before { SKIPPED_PAUSES } else { 0 };
                return;
            };
            waiting.push(completion);
        }
    }

    pub fn record_commit(&mut self, began: Instant) {
        self.last_commit = Instant::now();
        self.commit_time = self.last_commit - began;
    }

    fn is_awaited(&mut self) -> bool {
        if self.check_at <= Instant::now() {
            // In an outage the commit that follows reports the error.
            self.is_awaited = self.runner.are_results_awaited().unwrap_or(true);
            self.check_at = Instant::now() + AWAITED_CHECK_INTERVAL;
        }
        self.is_awaited
    }
}
