//! The dispatcher waits until there are both tasks and free workers. It then claims tasks, has them
//! admitted, and passes them to the workers.

mod discovery;
mod pacing;
mod prefetch;
mod quarantine;
mod queues;

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use huey::internal::util::Backoff;
use huey::internal::{Admitted, Core, Job, Notices, Runner, Workers};
use huey::storage::{Claim, ClaimReport, Claimed, Stored, Token, Topic, Watch};

use self::discovery::Discovery;
use self::pacing::Pacing;
use self::prefetch::Prefetch;
use self::quarantine::Quarantine;
use self::queues::Queues;
use crate::error::Result;
use crate::settings::Settings;
use crate::state::health::Activity;
use crate::state::jobs::QueuedJob;
use crate::state::shutdown::Shutdown;
use crate::state::workload::Workload;
use crate::util::outage::OutageLog;

const MAX_CLAIM_BYTES: usize = 4 << 20;
/// The first pause after a claim that saw tasks but took none, because others had them locked.
const CONTENTION_PAUSE: Duration = Duration::from_millis(1);

/// The workers as admission sees them.
struct WorkersAtClaim<'a> {
    workload: &'a Workload,
    shutdown: &'a Shutdown,
    idle_slots: usize,
}

impl Workers for WorkersAtClaim<'_> {
    fn could_overlap(&self, task: &Stored) -> bool {
        self.idle_slots > 0 && self.workload.slots.is_running(&task.task.id, task.token)
    }

    fn is_halting(&self) -> bool {
        self.shutdown.halting.is_set()
    }
}

pub(crate) struct Dispatcher<'a> {
    runner: &'a Runner,
    settings: &'a Settings,
    workload: &'a Workload,
    shutdown: &'a Shutdown,
    activity: &'a Activity,
    jobs: Sender<QueuedJob>,
    prefetch: Prefetch<'a>,
    queues: Queues,
    discovery: Discovery,
    pacing: Pacing,
    quarantine: Quarantine<'a>,
    outage: OutageLog,
    /// The job queue's generation when this step began. A later recall also covers this step's jobs.
    generation: u64,
    work_waker: Waker,
    /// Held only while the queues are empty, since announcing work costs producers something.
    watch: Option<Watch>,
    /// When to claim even if the storage has not signalled.
    poll_at: Instant,
    poll_backoff: Backoff,
    /// The most tasks in a claim. A failed claim halves it, since its size may be the cause.
    max_claim: usize,
    /// Whether a burst may make its next claim without checking if that could be its last.
    may_skip_check: bool,
    /// The notices under which the waiting jobs were admitted.
    notices: Arc<Notices>,
}

impl<'a> Dispatcher<'a> {
    pub fn new(
        runner: &'a Runner,
        settings: &'a Settings,
        workload: &'a Arc<Workload>,
        shutdown: &'a Shutdown,
        activity: &'a Activity,
        jobs: Sender<QueuedJob>,
    ) -> Self {
        Self {
            runner,
            settings,
            workload,
            shutdown,
            activity,
            jobs,
            prefetch: Prefetch::new(workload, settings.max_jobs),
            queues: Queues::new(settings.queues.clone(), runner.huey().task_queues()),
            discovery: Discovery::new(),
            pacing: Pacing::new(Instant::now(), runner.huey().client().storage().has_server()),
            quarantine: Quarantine::new(runner, workload, settings.workers),
            outage: OutageLog::new("claim tasks"),
            generation: 0,
            work_waker: Waker::from(workload.clone()),
            watch: None,
            poll_at: Instant::now(),
            poll_backoff: Backoff::new(settings.poll.factor, settings.poll.max_pause),
            max_claim: Claim::MAX,
            may_skip_check: false,
            notices: Arc::default(),
        }
    }

    /// Runs until the consumer stops, and then hands back what has not started.
    pub fn run(mut self) {
        while !self.shutdown.stopping.is_set() {
            if let Some(until) = self.step() {
                self.workload.wake_up.sleep_until(until);
            }
        }
        self.quarantine.cancel();
        self.recall();
    }

    /// Does whatever is due, and returns until when to sleep unless it is woken.
    fn step(&mut self) -> Option<Instant> {
        self.workload.set_waits_for_work(false);
        self.generation = self.workload.jobs.generation();
        let released = self.quarantine.advance();
        self.send(released);

        let stale_at = self.prefetch.stale_at();
        if self.pauses_or_holds_changed() || stale_at.is_some_and(|time| time <= Instant::now()) {
            self.recall();
            return None;
        }
        if self.settings.max_jobs.is_some_and(|max| self.workload.timings.started() >= max) {
            self.shutdown.request(None);
        }
        let next_step = self.claim_if_due();
        Some(stale_at.map_or(next_step, |stale_at| stale_at.min(next_step)))
    }

    /// Claims if there is room and there may be tasks. Returns when to consider that again.
    fn claim_if_due(&mut self) -> Instant {
        let wanted = if self.quarantine.is_active() { 0 } else { self.prefetch.wanted() };
        // Tasks are also handed back when their admission fails, so that does not count as progress.
        let is_returning = self.workload.claims.is_returning();
        if wanted == 0 && !is_returning {
            self.activity.succeed();
        }
        if wanted == 0 || is_returning {
            return Instant::now() + self.settings.heartbeat();
        }
        let burst_may_be_over = self.settings.burst && self.workload.claims.tasks() == 0;
        let is_signalled = self.workload.take_work_signal();
        if !is_signalled && Instant::now() < self.poll_at && !burst_may_be_over {
            self.workload.set_waits_for_work(!self.settings.burst);
            return self.poll_at;
        }

        // After a signal the claim will probably find tasks, and the check below would only delay them.
        // The signals may be for other queues, so it is not skipped again until tasks have been found.
        let skips_check =
            burst_may_be_over && is_signalled && std::mem::take(&mut self.may_skip_check);
        // Other consumers' tasks are checked first, so that one which they hand back shows in the claim.
        let is_last_claim = burst_may_be_over && !skips_check && {
            let is_under_way = self.runner.is_work_under_way(|queue| self.settings.serves(queue));
            self.outage.record(is_under_way) == Some(false)
        };
        if is_last_claim {
            self.discovery = Discovery::new();
        }
        let wanted = wanted.min(self.max_claim);
        self.activity.begin();
        match self.claim(wanted) {
            Ok(taken) => {
                self.activity.succeed();
                self.outage.succeeded();
                self.may_skip_check |= taken > 0;
                self.max_claim = Claim::MAX.min(self.max_claim + 1 + self.max_claim / 4);
                if is_last_claim
                    && taken == 0
                    && self.queues.are_empty()
                    && self.poll_at > Instant::now()
                {
                    self.shutdown.request(None);
                }
            }
            Err(error) => {
                self.activity.fail(&error);
                self.outage.failed(&error);
                self.max_claim = wanted.div_ceil(2);
                self.poll_later(self.settings.poll.first_pause);
            }
        }
        // The next step finds out whether there is still room, and so what to wait for. A burst that
        // may be over claims at every step, so it must pause here.
        if self.settings.burst && !skips_check { self.poll_at } else { Instant::now() }
    }

    /// Whether a queue has been paused or a group held, or the reverse, since this was last called.
    fn pauses_or_holds_changed(&mut self) -> bool {
        let old = std::mem::replace(&mut self.notices, self.runner.notices().current());
        !Arc::ptr_eq(&old, &self.notices) && !old.has_same_pauses_and_holds(&self.notices)
    }

    /// Claims and dispatches, decides when to poll next, and returns how many tasks it took.
    fn claim(&mut self, max: usize) -> Result<usize> {
        let runner = self.runner;
        // Admission reads the notices only when tasks arrive, so it would not see a queue resume.
        let notices = if self.notices.has_pauses() {
            runner.refresh_notices()?
        } else {
            runner.notices().current()
        };
        let is_quick = self.discovery.allows_quick_claim();
        let mut turns = self.queues.turns(max);
        turns.retain(|(queue, _)| !notices.is_paused(queue));
        let token = Token::fresh();
        let asked = Instant::now();
        let (mut claimed, report) = self
            .workload
            .claims
            .record(token, || runner.claim(token, &turns, max, MAX_CLAIM_BYTES, is_quick))?;

        let answered = Instant::now();
        let taken = claimed.tasks.len();
        self.pacing.record_claim(asked, answered, taken);
        let mut nonempty = std::mem::take(&mut claimed.waiting);
        let next_due = claimed.next_due.map(|due| due.since(claimed.now));
        self.dispatch(claimed, &report)?;

        let listed = nonempty.len();
        nonempty.retain(|name| runner.should_claim_from(name, |queue| self.settings.serves(queue)));
        if !is_quick {
            self.discovery.record(&report, listed - nonempty.len(), answered - asked);
        }
        let found_new_queue = self.queues.update(nonempty);
        if taken > 0 {
            self.poll_backoff.reset();
        }
        self.plan_next_poll(taken > 0 || found_new_queue, asked);
        if is_quick {
            self.poll_at = self.poll_at.min(self.discovery.next_at());
        }
        if let Some(next_due) = next_due {
            self.poll_at = self.poll_at.min(answered + next_due.min(self.poll_backoff.current()));
        }
        Ok(taken)
    }

    /// `asked` is when the last claim began.
    fn plan_next_poll(&mut self, has_progressed: bool, asked: Instant) {
        if !self.queues.are_empty() && has_progressed {
            self.watch = None;
            self.poll_at = asked;
        } else if !self.queues.are_empty() {
            self.poll_later(CONTENTION_PAUSE);
        } else if let Some(interval) = self.pacing.interval().filter(|_| !self.settings.burst) {
            self.watch = None;
            self.poll_at = asked + interval;
        } else if self.watch.is_some() {
            self.poll_later(self.settings.poll.first_pause);
        } else {
            let waker = self.work_waker.clone();
            self.watch = Some(self.runner.huey().client().storage().watch(Topic::Work, waker));
            // A task may have arrived between the claim and this watch, so claim once more.
            self.poll_at = asked;
        }
    }

    fn poll_later(&mut self, min_pause: Duration) {
        self.poll_at = Instant::now() + self.poll_backoff.grow(min_pause);
    }

    /// Passes every task of a claim to the workers or to the completer, even if it returns an error.
    fn dispatch(&mut self, claimed: Claimed, report: &ClaimReport) -> Result<()> {
        let workload = self.workload;
        let idle_slots = workload.idle_slots();
        let workers = WorkersAtClaim { workload, shutdown: self.shutdown, idle_slots };
        let Admitted { mut jobs, completions, has_handed_back, error } =
            self.runner.admit(claimed, report, &workers);
        if self.pauses_or_holds_changed() {
            self.recall();
        }
        if has_handed_back {
            self.prefetch.reset();
        }
        let job_bytes: usize = jobs.iter().map(|job| job.stored.task.body.len()).sum();
        let completion_bytes: usize = completions.iter().map(|completion| completion.bytes).sum();
        workload.add_claimed_bytes(job_bytes + completion_bytes);
        self.prefetch
            .record_admission(jobs.len(), if has_handed_back { 0 } else { completions.len() });
        completions.into_iter().for_each(|completion| workload.submit(completion));
        workload.jobs.add_waiting(jobs.len());
        if jobs.iter().any(|job| job.strikes().is_suspect()) {
            self.prefetch.reset();
            jobs = self.quarantine.screen(idle_slots, jobs);
        }
        self.send(jobs);
        error.map_or(Ok(()), |error| Err(error.into()))
    }

    fn send(&mut self, jobs: Vec<Job>) {
        if jobs.is_empty() {
            return;
        }
        self.prefetch.record_sent(jobs.len());
        for job in jobs {
            // This cannot fail, because the workload holds the receiver.
            let _ = self.jobs.send(QueuedJob { generation: self.generation, job });
        }
    }

    fn recall(&mut self) {
        self.workload.recall();
        self.prefetch.reset();
    }
}
