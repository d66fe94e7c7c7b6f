//! A task's way from claim to commit, in the order in which it happens.
//!
//! | Step | Called by the consumer's | Decided in |
//! |---|---|---|
//! | [`claim`](Runner::claim) | dispatcher | the storage |
//! | [`admit`](Runner::admit) | dispatcher | `lifecycle::admission` |
//! | [`begin`](Runner::begin), and [`Attempt::run`] | worker | the task and its hooks |
//! | [`complete`](Runner::complete) | worker | `lifecycle::complete` |
//! | [`commit`](Runner::commit) | completer | `lifecycle::commit` |
//!
//! The consumer supplies the threads, and moves jobs and completions between them. It makes no
//! decision about a task.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use huey_storage::{Claim, ClaimExtras, ClaimReport, Claimed, Stored, Time, Token, Verdict};

use crate::api::types::{Context, ContextData, Huey, Worker};
use crate::client::isolate::ShouldRetry;
use crate::flow::notices::{NoticeCache, Notices};
use crate::format::history_key::Part;
use crate::format::strikes::MARK_TIME_TO_LIVE;
use crate::format::subqueue::{Subqueue, SubqueueKind};
use crate::format::{keys, strikes};
use crate::internal::attempt::Attempt;
use crate::lifecycle::admission::state::{Admitted, Workers};
use crate::lifecycle::admission::steps;
use crate::lifecycle::commit::Committed;
use crate::lifecycle::completion::{Completion, Notifications};
use crate::lifecycle::facts::Facts;
use crate::lifecycle::job::Job;
use crate::lifecycle::progress::ProgressWriter;
use crate::lifecycle::{batch_outcome, commit, complete, open, requeue, unroutable};
use crate::results::awaited::AwaitedMark;
use crate::store::Store;
use crate::task::state::States;
use crate::types::control::{RunError, RunResult};
use crate::types::error::Result;
use crate::types::event::{Event, EventKind};
use crate::util::sync::locked;

/// Runs tasks for one consumer.
pub struct Runner {
    pub(super) huey: Huey,
    /// The consumer's name in records and logs.
    pub(super) name: String,
    /// The key of its lease.
    pub(super) lease: String,
    /// Identifies this program. It is called only once a message has proved unreadable.
    pub(super) build: fn() -> u32,
    pub(super) notices: Arc<NoticeCache>,
    pub(super) progress: Arc<ProgressWriter>,
    /// The application's state, once the first worker has made it.
    pub(super) states: Mutex<Option<States>>,
}

impl Runner {
    pub fn new(huey: Huey, name: String, build: fn() -> u32, notices: Arc<NoticeCache>) -> Self {
        // A task that read its history from a replica could miss a recorded step, and run it again.
        huey.store.client.storage().refuse_replicas();
        let lease = [keys::LEASES, &name].concat();
        let progress = ProgressWriter::new(huey.store.client.clone());
        Self { huey, name, lease, build, notices, progress, states: Mutex::default() }
    }

    pub fn huey(&self) -> &Huey {
        &self.huey
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn notices(&self) -> &NoticeCache {
        &self.notices
    }

    /// Moves ready tasks under this consumer's lease. The arguments are those of a [`Claim`] and
    /// its extras. It is not tried again, since the tasks of a claim whose reply was lost are
    /// already taken.
    pub fn claim(
        &self,
        token: Token,
        queues: &[(&str, usize)],
        max: usize,
        max_bytes: usize,
        is_quick: bool,
        ended: &[(String, Token)],
    ) -> huey_storage::Result<(Claimed, ClaimReport)> {
        let claim = Claim { lease: &self.lease, token, queues, max, max_bytes };
        let extras = ClaimExtras { key: Some(keys::NOTICE_COUNT), is_quick, ended };
        let began = Time::now();
        let (claimed, report) = self.store().client.storage().claim_with(&claim, extras)?;
        if report.value.as_ref().is_some_and(|counter| self.notices.current().are_current(counter))
        {
            self.notices.confirm(began);
        }
        Ok((claimed, report))
    }

    /// Decides which of the claimed tasks may start. Each of the others gets a completion.
    pub fn admit(&self, claimed: Claimed, report: &ClaimReport, workers: &dyn Workers) -> Admitted {
        if claimed.tasks.is_empty() {
            return Admitted::default();
        }
        let cached = self.notices.current();
        let is_current = report.value.as_ref().is_some_and(|counter| cached.are_current(counter));
        let notices = if is_current { Ok(cached) } else { self.refresh_notices() };
        match notices {
            Ok(notices) => steps::admit(
                self.store(),
                self.facts(None),
                &notices,
                workers,
                &self.lease,
                claimed,
                &report.permits,
            ),
            Err(error) => Admitted {
                jobs: Vec::new(),
                completions: claimed.tasks.iter().map(requeue::hand_back).collect(),
                has_handed_back: true,
                error: Some(error),
            },
        }
    }

    /// Starts the clock of a job's attempt, which the worker then runs.
    pub fn begin(&self, worker: &Worker, mut job: Job) -> Attempt {
        let task = self.huey.app.functions[job.signature.name];
        let began = Instant::now();
        let deadline = job.timeout().and_then(|timeout| began.checked_add(timeout));
        let context = |job, items| {
            let (worker, effects) = (worker.clone(), Mutex::default());
            Context(ContextData { worker, deadline, job, effects, items }.into())
        };
        let mut items = Vec::new();
        if job.signature.is_batch {
            let others = std::mem::take(&mut job.others);
            items.extend(
                [job.clone()].into_iter().chain(others).map(|item| context(item, Vec::new())),
            );
        }
        Attempt { context: context(job, items), task, began, started: self.store().client.now() }
    }

    /// Runs the hooks after an attempt, and decides whether its task finishes or is retried.
    pub fn complete(&self, attempt: &Attempt, returned: RunResult) -> Completion {
        let (context, facts) = (&attempt.context, self.facts(Some(attempt.started)));
        if !context.0.items.is_empty() {
            return attempt.complete_batch(facts, &returned);
        }
        let result = attempt.after(context, returned);
        let effects = locked(&context.0.effects).end();
        complete::complete(facts, context.job(), effects, result)
    }

    /// Does what [`complete`](Self::complete) does, for a job whose worker process crashed or was
    /// killed.
    pub fn abort(&self, job: &Job, started: Time, error: RunError) -> Completion {
        let facts = self.facts(Some(started));
        if !job.signature.is_batch {
            // If this read fails, the completion's guard keeps it from doing harm.
            let advanced = self.store().client.value(&job.history_key().key(Part::Advanced, ""));
            return complete::abort_lost(facts, job, error, advanced.ok().flatten());
        }
        Completion::of_batch(job.items().map(|item| {
            batch_outcome::split(facts, item, &error, job.others.len() + 1)
                .unwrap_or_else(|| complete::abort(facts, item, error.clone()))
        }))
    }

    /// The completion of a job that will not start here after all. It goes back at no cost to it.
    pub fn hand_back(job: &Job) -> Completion {
        Completion::of_batch(job.items().map(requeue::hand_back_admitted))
    }

    /// Stores completions, and tries through an outage for as long as `should_retry` agrees.
    /// `notify` gets what must then be passed to [`deliver`](Self::deliver).
    pub fn commit(
        &self,
        completions: Vec<Completion>,
        should_retry: &mut ShouldRetry<'_>,
        notify: &mut dyn FnMut(Notifications),
    ) -> Result<Committed> {
        commit::commit_or_fail(self.store(), self.facts(None), completions, should_retry, notify)
    }

    /// Whether some caller has waited for a result in the last 30 seconds.
    pub fn are_results_awaited(&self) -> Result<bool> {
        AwaitedMark::is_set(&self.store().client)
    }

    /// Calls the application's listeners.
    pub fn deliver(&self, notifications: Notifications) {
        notifications.deliver(&self.store().config);
    }

    /// Tells the listeners that a job is about to run.
    pub fn announce_start(&self, job: &Job) {
        let listeners = &self.store().config.listeners;
        if listeners.wants_events() {
            for item in job.items() {
                listeners.notify(&Event::of(
                    EventKind::Executing,
                    &item.stored.task,
                    item.attempt(),
                ));
            }
        }
    }

    /// Commits the start marks of suspected jobs, and says of each whether it may now start.
    pub fn mark_suspects(&self, suspects: &[&Job], is_alone: bool) -> Result<Vec<bool>> {
        let mark = |job: &&Job| {
            let (key, mark) =
                (strikes::start_mark_key(&job.stored), strikes::start_mark(&job.stored, is_alone));
            job.if_unchanged().put(key, mark, Some(MARK_TIME_TO_LIVE))
        };
        let verdicts =
            self.store().client.commit_all(&suspects.iter().map(mark).collect::<Vec<_>>())?;
        Ok(verdicts.iter().map(|verdict| *verdict == Verdict::Applied).collect())
    }

    /// In a worker process: makes a job of a task that its consumer has already admitted, and of the other
    /// items of its batch. If one cannot be read here, the rest are handed back.
    pub fn reopen(&self, first: Stored, others: Vec<Stored>) -> Result<Job, Box<Completion>> {
        let first = open::open(self.facts(None), first);
        let others = Vec::from_iter(others.into_iter().map(|it| open::open(self.facts(None), it)));
        match first {
            Ok(mut job) if others.iter().all(Result::is_ok) => {
                job.others = others.into_iter().flatten().collect();
                Ok(job)
            }
            first => {
                let end = |opened: Result<Job, Box<Completion>>| {
                    opened.map_or_else(|completion| *completion, |job| Self::hand_back(&job))
                };
                Err(Completion::of_batch([first].into_iter().chain(others).map(end)).into())
            }
        }
    }

    /// Reads the notices again if they have changed.
    pub fn refresh_notices(&self) -> Result<Arc<Notices>> {
        self.notices.refresh(&self.store().client)
    }

    /// Whether to claim from this queue or subqueue, given which queues the consumer serves.
    pub fn should_claim_from(&self, name: &str, serves: impl Fn(&str) -> bool) -> bool {
        let subqueue = Subqueue::parse(name);
        (serves(subqueue.queue) || subqueue.recipient().is_some())
            && unroutable::is_worth_claiming(&self.store().config, &self.name, self.build, subqueue)
            && !self.notices.current().is_paused(name)
    }

    /// Sorts queues and subqueues for a claim in strict order, given the rank of each queue.
    /// Broadcasts come first. A subqueue comes before its queue, behind which it could starve.
    pub fn sort_for_claim<R: Ord>(names: &mut [&str], rank: impl Fn(&str) -> R) {
        names.sort_by_key(|name| {
            let subqueue = Subqueue::parse(name);
            (
                subqueue.recipient().is_none(),
                rank(subqueue.queue),
                subqueue.kind == SubqueueKind::Main,
            )
        });
    }

    pub(super) fn store(&self) -> &Store {
        &self.huey.store
    }

    fn facts(&self, started: Option<Time>) -> Facts<'_> {
        Facts { consumer: &self.name, build: self.build, started, ..Facts::of(self.store()) }
    }
}
