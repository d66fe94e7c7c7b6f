//! The master: starts the other threads, replaces what dies, and stops them in order, so that
//! every claim is ended before the lease is.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use huey::internal::caught;
use huey::storage::prioritize_this_thread;

use crate::dispatch::Dispatcher;
use crate::shared::{Event, Inboxes, Latch, Shared, locked, spawn};
use crate::workers::{Backoff, Exit, Pool, memory_in_use};
use crate::{
    Error, Kind, Result, cancellation, completer, lease, scheduler, unseen_queues, upkeep,
};

/// The longest that the master sleeps.
pub(crate) const TICK: Duration = Duration::from_millis(500);
/// Once the time for tasks is up: how long last commits and handing back may take.
const LAST_WORDS: Duration = Duration::from_millis(1500);

/// Why a consumer ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ended {
    Stopped,
    /// Its own process has passed `--max-memory`, which only starting again can mend.
    Outgrown,
}

pub(crate) struct Master {
    shared: Arc<Shared>,
    /// The threads that have something to do as they end.
    chores: Vec<JoinHandle<()>>,
    pool: Pool,
    is_ready: Option<Sender<()>>,
    /// When tasks that still run are handed back.
    deadline: Option<Instant>,
    end: Result<Ended>,
}

/// A thread without which the consumer cannot go on.
struct Vital(Receiver<Result<()>>, Option<Result<()>>);

impl Vital {
    fn start(
        shared: &Arc<Shared>,
        name: &'static str,
        work: impl FnOnce(&Shared) -> Result<()> + Send + 'static,
    ) -> Self {
        let ((sender, receiver), shared) = (bounded(1), shared.clone());
        let started = spawn(&format!("huey-{name}"), move || {
            prioritize_this_thread();
            let done =
                caught(|| work(&shared)).map_err(|it| Error::new(format!("the {name} {it}")));
            let _ = sender.send(done.flatten());
            shared.tell(Event::ThreadEnded);
        });
        Self(receiver, started.err().map(Err))
    }

    /// How it ended, if it has by `deadline`.
    fn end_by(&mut self, deadline: Instant) -> Option<Result<()>> {
        self.1 = self.1.take().or_else(|| self.0.recv_deadline(deadline).ok());
        self.1.clone()
    }

    fn end(&mut self) -> Option<Result<()>> {
        self.end_by(Instant::now())
    }
}

impl Master {
    pub fn new(shared: Arc<Shared>, is_ready: Sender<()>) -> Self {
        let (pool, is_ready) = (Pool::new(shared.clone()), Some(is_ready));
        Self { shared, chores: Vec::new(), pool, is_ready, deadline: None, end: Ok(Ended::Stopped) }
    }

    pub fn run(mut self, inboxes: Inboxes) -> Result<Ended> {
        let Inboxes { events, nudges, jobs, endings } = inboxes;
        let shared = self.shared.clone();
        let (no_more_endings, no_more_lease) = (Arc::new(Latch::new()), Arc::new(Latch::new()));
        let (last_ending, last_renewal) = (no_more_endings.clone(), no_more_lease.clone());
        let mut keeper = Vital::start(&shared, "keeper", move |it| lease::keep(it, &last_renewal));
        let mut completer = Vital::start(&shared, "completer", move |it| {
            completer::run(it, &endings, &last_ending)
        });
        let chores = self.start_chores();
        self.note(chores);
        let mut dispatcher = Vital::start(&shared, "dispatcher", move |it| {
            Dispatcher::new(it, jobs).run(&nudges);
            Ok(())
        });

        while completer.end().is_none() && self.deadline.is_none_or(|it| it > Instant::now()) {
            let next = self.tend();
            for vital in [&mut keeper, &mut dispatcher] {
                self.note(vital.end().unwrap_or(Ok(())));
            }
            if dispatcher.end().is_some() && self.pool.is_empty() {
                no_more_endings.set();
            }
            if let Ok(event) = events.recv_deadline(next) {
                self.hear(event);
            }
        }

        shared.halting.set();
        shared.bench.board.halt();
        self.stop(None);
        let give_up_at = Instant::now() + LAST_WORDS;
        // Worker processes are killed before their tasks go back, so that none runs twice at once.
        while shared.settings.kind != Kind::Thread
            && !self.pool.is_empty()
            && let Ok(event) = events.recv_deadline(give_up_at - LAST_WORDS * 2 / 3)
        {
            self.hear(event);
        }
        let is_quiet = dispatcher.end_by(give_up_at).is_some();
        no_more_endings.set();
        let committed = completer.end_by(give_up_at);
        no_more_lease.set();
        let is_quiet = is_quiet && committed.is_some() && keeper.end_by(give_up_at).is_some();
        self.note(committed.unwrap_or(Ok(())));

        let limit =
            if self.deadline.is_some() { give_up_at } else { give_up_at + shared.settings.lease };
        let handed_back =
            is_quiet.then(|| Vital::start(&shared, "farewell", lease::give_up).end_by(limit));
        let unreachable = "the storage did not answer; the tasks return when the lease runs out";
        self.note(handed_back.flatten().unwrap_or(Err(Error::new(unreachable))));
        let chores = std::mem::take(&mut self.chores);
        let finish = |_: &Shared| {
            chores.into_iter().try_for_each(|it| it.join().map_err(|_| Error::new("panicked")))
        };
        Vital::start(&shared, "farewell", finish).end_by(give_up_at);
        tracing::info!("stopped");
        self.end
    }

    fn start_chores(&mut self) -> Result<()> {
        let shared = &self.shared;
        shared
            .settings
            .flush_locks
            .iter()
            .try_for_each(|extra| upkeep::flush_locks(shared, extra))?;
        restarting(shared, "upkeep", upkeep::run)?;
        restarting(shared, "canceller", cancellation::watch)?;
        if !shared.settings.queues.is_empty() {
            let (huey, queues) = (shared.huey.clone(), shared.settings.queues.clone());
            // Other threads report an outage.
            self.chores
                .push(spawn("huey-queue-check", move || _ = unseen_queues::warn(&huey, &queues))?);
        }
        match (shared.settings.periodic, shared.settings.burst) {
            (false, _) => {}
            // Before the dispatcher starts, so that a burst runs the ticks that were due.
            (true, true) => scheduler::run_once(shared)?,
            (true, false) => {
                restarting(shared, "scheduler", scheduler::run)?;
                self.chores.push(restarting(shared, "redbeat", scheduler::run_redbeat)?);
            }
        }
        if shared.settings.burst && shared.settings.workers == 0 {
            shared.tell(Event::Stop(None));
        }
        Ok(())
    }

    /// Does the master's own work, and says when to come round again.
    fn tend(&mut self) -> Instant {
        let (settings, now) = (&self.shared.settings, Instant::now());
        *locked(&self.shared.pulse) = now;
        let has_worked = self.shared.load.ran.load(SeqCst) > 0;
        if let Some(most) = settings.max_memory.filter(|_| settings.kind != Kind::Process)
            && has_worked
            && !self.shared.stopping.is_set()
            && let Some(bytes) = memory_in_use().filter(|used| *used > most)
        {
            tracing::warn!(bytes, "this process has outgrown --max-memory, and will start again");
            self.end = Ok(Ended::Outgrown);
            self.stop(None);
        }
        if let Some(is_ready) = self.is_ready.take_if(|_| self.pool.has_started) {
            tracing::info!("ready");
            let _ = is_ready.send(());
        }
        if self.shared.lacks_workers() && !self.shared.stopping.is_set() {
            self.shared.progress.starting_workers.begin();
        } else {
            self.shared.progress.starting_workers.succeed();
        }
        let tended = self.pool.tend();
        let next = tended.clone().ok().flatten();
        self.note(tended.map(drop));
        next.into_iter().chain(self.deadline).fold(now + TICK, Instant::min)
    }

    fn hear(&mut self, event: Event) {
        let heard = match event {
            Event::Stop(grace) => return self.stop(grace),
            Event::WorkerReady => return self.pool.has_started = true,
            Event::WorkerRetiring(serial) => self.pool.replace(serial, Exit::Done),
            Event::WorkerEnded(serial, exit) => self.pool.ended(serial, exit),
            Event::ThreadEnded | Event::Deadline => Ok(()),
        };
        self.note(heard);
    }

    fn stop(&mut self, grace: Option<Duration>) {
        let deadline = grace.and_then(|grace| Instant::now().checked_add(grace));
        self.deadline = self.deadline.into_iter().chain(deadline).min();
        self.shared.stopping.set();
        self.shared.nudge();
    }

    /// An error here ends the consumer. The first is the one that it reports.
    fn note(&mut self, result: Result<()>) {
        if let (Err(error), Ok(_)) = (result, &self.end) {
            self.end = Err(error);
            self.stop(Some(if self.pool.has_started {
                crate::consumer::GRACE
            } else {
                Duration::ZERO
            }));
        }
    }
}

/// Runs `work` on a thread until the consumer stops, and again whenever it panics.
fn restarting(
    shared: &Arc<Shared>,
    name: &'static str,
    work: impl Fn(&Shared) + Send + 'static,
) -> Result<JoinHandle<()>> {
    let (shared, mut backoff) = (shared.clone(), Backoff::default());
    let thread = move || loop {
        prioritize_this_thread();
        let born = Instant::now();
        let Err(error) = caught(|| work(&shared)) else { return };
        tracing::error!(%error, "the {name} died");
        let wait = shared.settings.restart_within.map(|it| backoff.next(born.elapsed(), it));
        if !wait.is_some_and(|wait| shared.stopping.sleep(wait)) {
            return;
        }
    };
    spawn(&format!("huey-{name}"), thread)
}
