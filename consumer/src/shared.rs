//! What a consumer's threads have in common: the channels between them, and the count of what
//! they hold. Every claimed task leaves through [`Shared::end`], exactly once.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
pub(crate) use huey::internal::locked;
use huey::internal::{Ending, Job, LEASES};
use huey::storage::Storage;
use huey::{EventKind, Huey};

use crate::claims::Claims;
use crate::lease::Health;
use crate::progress::Progress;
use crate::running::RunningTasks;
use crate::settings::Settings;
use crate::statistics::Statistics;
use crate::workers::{Bench, Exit};
use crate::{Result, identity};

/// What the master hears of.
pub(crate) enum Event {
    /// Stop, and hand back whatever still runs after this long.
    Stop(Option<Duration>),
    WorkerReady,
    /// A worker, by its serial number, wants to be replaced once its tasks are done.
    WorkerRetiring(u64),
    WorkerEnded(u64, Exit),
    /// One of the master's other threads has ended.
    ThreadEnded,
    /// A task with a timeout has started on a thread.
    Deadline,
}

pub(crate) struct Shared {
    pub huey: Huey,
    pub settings: Settings,
    /// This consumer, in records and logs.
    pub name: String,
    /// The key of its lease.
    pub lease: String,
    pub health: Mutex<Health>,
    pub bench: Bench,
    pub load: Load,
    /// Claimed tasks that have not started, each with the count of recalls before its claim.
    pub jobs: Receiver<(u64, Job)>,
    pub running: RunningTasks,
    pub progress: Progress,
    pub claims: Claims,
    pub statistics: Statistics,
    /// No more tasks are to be claimed or started.
    pub stopping: Latch,
    /// Nothing more is waited for.
    pub halting: Latch,
    /// When the master last went round its loop.
    pub pulse: Mutex<Instant>,
    pub nudge: Sender<()>,
    events: Sender<Event>,
    endings: Sender<Ending>,
}

/// The ends of the channels that only one thread holds.
pub(crate) struct Inboxes {
    pub events: Receiver<Event>,
    pub nudges: Receiver<()>,
    pub jobs: Sender<(u64, Job)>,
    pub endings: Receiver<Ending>,
}

#[derive(Default)]
pub(crate) struct Load {
    /// How many tasks the workers that are ready can run at once.
    pub slots: AtomicUsize,
    /// Claimed, and not yet started.
    pub waiting: AtomicUsize,
    pub running: AtomicUsize,
    /// Threads past their timeout, whose slots have been given to others.
    pub overrun: AtomicUsize,
    /// Claimed, until the commit that ends the claim; and the size of their bodies.
    pub held: AtomicUsize,
    pub held_bytes: AtomicUsize,
    /// Handed back, until that is committed. A claim meanwhile would take later tasks first.
    pub returning: AtomicUsize,
    /// How often all the waiting tasks have been handed back.
    pub recalls: AtomicU64,
    /// The dispatcher wants to hear when this few are waiting.
    pub low_water: AtomicUsize,
    /// How many tasks have started, how many have run to their end, and how long those took.
    pub started: AtomicU64,
    pub ran: AtomicU64,
    pub ran_nanos: AtomicU64,
    /// The dispatcher's estimate of the time that a task takes; zero while it has none.
    pub typical_nanos: AtomicU64,
}

impl Shared {
    pub fn new(huey: Huey, settings: Settings) -> (Arc<Self>, Inboxes) {
        let (events, jobs, endings, nudges) = (unbounded(), unbounded(), unbounded(), bounded(1));
        let name = identity::fresh_name();
        let shared = Self {
            bench: Bench::new(huey.clone(), name.clone(), &settings),
            huey,
            settings,
            lease: [LEASES, &name].concat(),
            name,
            health: Mutex::default(),
            load: Load::default(),
            jobs: jobs.1,
            running: RunningTasks::default(),
            progress: Progress::default(),
            claims: Claims::default(),
            statistics: Statistics::default(),
            stopping: Latch::new(),
            halting: Latch::new(),
            pulse: Mutex::new(Instant::now()),
            nudge: nudges.0,
            events: events.0,
            endings: endings.0,
        };
        let inboxes =
            Inboxes { events: events.1, nudges: nudges.1, jobs: jobs.0, endings: endings.1 };
        (Arc::new(shared), inboxes)
    }

    pub fn storage(&self) -> &dyn Storage {
        self.huey.link().storage()
    }

    /// Whether the master is going round its loop.
    pub fn has_pulse(&self) -> bool {
        locked(&self.pulse).elapsed() < 8 * crate::master::TICK
    }

    /// Whether it should have workers, and none is ready.
    pub fn lacks_workers(&self) -> bool {
        self.settings.workers > 0 && self.load.slots.load(SeqCst) == 0
    }

    /// Why this consumer has made no progress for as long as its lease lasts, if it has not.
    pub fn stall(&self) -> Option<String> {
        self.progress.stall(self.settings.lease)
    }

    pub fn tell(&self, event: Event) {
        // Nobody listens once the master has ended, and then nothing is left to do.
        let _ = self.events.send(event);
    }

    /// Starts no more tasks, without waiting for the master to hear of it.
    pub fn stop(&self, grace: Option<Duration>) {
        self.tell(Event::Stop(grace));
        self.stopping.set();
    }

    /// Has the dispatcher look again at whether to claim.
    pub fn nudge(&self) {
        let _ = self.nudge.try_send(());
    }

    /// Counts a waiting task as running.
    pub fn start(&self, job: &Job) {
        self.running.insert(&job.stored.task.id, job.stored.token);
        if self.huey.hooks().listens() {
            self.huey.hooks().tell(&huey::Event::of(
                EventKind::Executing,
                &job.stored.task,
                job.attempt(),
            ));
        }
        self.load.running.fetch_add(1, SeqCst);
        self.load.started.fetch_add(1, SeqCst);
        self.load.waiting.fetch_sub(1, SeqCst);
    }

    /// Counts as waiting a task that turns out not to have started.
    pub fn unstart(&self, job: &Job) {
        self.running.remove(&job.stored.task.id, job.stored.token);
        self.load.waiting.fetch_add(1, SeqCst);
        self.load.started.fetch_sub(1, SeqCst);
        self.load.running.fetch_sub(1, SeqCst);
    }

    /// Ends the claim on a running task.
    pub fn finish(&self, ending: Ending, took: Duration) {
        self.load.ran_nanos.fetch_add(took.as_nanos() as u64, SeqCst);
        self.load.ran.fetch_add(1, SeqCst);
        // A cancelled task may have returned early, and it has been handed back.
        if !self.halting.is_set() {
            self.running.remove(ending.id(), ending.token().unwrap_or_default());
            self.end(ending);
        }
        self.load.running.fetch_sub(1, SeqCst);
        if self.load.waiting.load(SeqCst) <= self.load.low_water.load(SeqCst) {
            self.nudge();
        }
    }

    /// Ends the claim on a waiting task.
    pub fn hand_back(&self, job: &Job) {
        self.end(job.hand_back());
        self.load.waiting.fetch_sub(1, SeqCst);
        self.nudge();
    }

    /// Hands back every waiting task.
    pub fn recall(&self) {
        self.load.recalls.fetch_add(1, SeqCst);
        self.jobs.try_iter().for_each(|(_, job)| self.hand_back(&job));
    }

    /// A job that a worker takes in the middle of a recall would overtake those before it.
    pub fn unless_recalled(&self, (recalls, job): (u64, Job)) -> Option<Job> {
        if recalls != self.load.recalls.load(SeqCst) {
            self.hand_back(&job);
            return None;
        }
        Some(job)
    }

    pub fn end(&self, ending: Ending) {
        if ending.is_returning {
            self.load.returning.fetch_add(1, SeqCst);
        }
        let _ = self.endings.send(ending);
    }
}

/// A flag that is set once, and that threads can sleep on.
pub(crate) struct Latch {
    flag: AtomicBool,
    keep_shut: Mutex<Option<Sender<()>>>,
    /// Disconnects when the latch is set.
    pub signal: Receiver<()>,
}

impl Latch {
    pub fn new() -> Self {
        let (sender, signal) = bounded(0);
        Self { flag: AtomicBool::new(false), keep_shut: Mutex::new(Some(sender)), signal }
    }

    pub fn set(&self) {
        self.flag.store(true, SeqCst);
        locked(&self.keep_shut).take();
    }

    pub fn is_set(&self) -> bool {
        self.flag.load(SeqCst)
    }

    /// Sleeps, and returns false as soon as the latch is set.
    pub fn sleep(&self, time: Duration) -> bool {
        self.signal.recv_timeout(time) == Err(RecvTimeoutError::Timeout)
    }
}

/// Reports a failure that repeats when it starts, now and then while it lasts, and when it ends.
pub(crate) struct Outage {
    what: &'static str,
    reported: Option<Instant>,
}

impl Outage {
    pub fn of(what: &'static str) -> Self {
        Self { what, reported: None }
    }

    pub fn failed(&mut self, error: &dyn std::fmt::Display) {
        if self.reported.is_none_or(|at| at.elapsed() > Duration::from_secs(30)) {
            tracing::error!(%error, "cannot {}; trying again", self.what);
            self.reported = Some(Instant::now());
        }
    }

    pub fn note<T>(&mut self, result: Result<T, impl std::fmt::Display>) -> Option<T> {
        let value = result.inspect_err(|error| self.failed(error)).ok()?;
        if self.reported.take().is_some() {
            tracing::info!("can {} again", self.what);
        }
        Some(value)
    }
}

/// As much stack as a main thread has, since tasks are written for that.
pub(crate) const STACK: usize = 8 << 20;

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    Ok(thread::Builder::new().name(name.into()).stack_size(STACK).spawn(work)?)
}
