//! The pool of workers, as the master tends it: each is replaced when it retires, dies, hangs at
//! its start or overruns a timeout. Whatever its kind, a worker is a thread here.

mod bench;
pub(crate) mod process;
mod runtime;
mod thread;

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use huey::Context;
use huey::internal::{Job, caught};

pub(crate) use self::bench::Bench;
use crate::shared::{Event, Shared, locked, spawn};
use crate::{Error, Kind, Result};

/// How long past its timeout a thread gets to notice, before it counts as overrunning.
const LEEWAY: Duration = Duration::from_millis(100);

/// How a worker ended.
pub(crate) enum Exit {
    /// There is no more work, or it has had its turn.
    Done,
    Died(Error),
}

/// What a worker and the master both know of it.
pub(crate) struct Seat {
    serial: u64,
    pub number: usize,
    /// It has run its start-up hooks, and its slots are counted.
    ready: AtomicBool,
    /// It has been ready.
    has_started: AtomicBool,
    /// It has been replaced, and is to end as soon as it can.
    replaced: AtomicBool,
    /// A thread's task, if that has a timeout; and whether its slot has gone to another thread.
    timed: Mutex<Option<(Context, Instant, Overrun)>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Overrun {
    No,
    Reported,
    Replaced,
}

impl Seat {
    /// Counts the worker's slots, unless it took so long to start that it has been replaced.
    fn open(&self, shared: &Shared) {
        if !self.replaced.load(SeqCst) {
            self.has_started.store(true, SeqCst);
            self.ready.store(true, SeqCst);
            shared.progress.starting_workers.succeed();
            shared.load.slots.fetch_add(slots_each(shared), SeqCst);
            shared.tell(Event::WorkerReady);
            shared.nudge();
        }
    }

    fn close(&self, shared: &Shared) {
        if self.ready.swap(false, SeqCst) {
            shared.load.slots.fetch_sub(slots_each(shared), SeqCst);
        }
    }

    /// Waits for a job, unless it is time for this worker to end.
    fn next_job(&self, shared: &Shared) -> Option<Job> {
        let next = || shared.jobs.iter().find_map(|job| shared.unless_recalled(job));
        let job = (!self.replaced.load(SeqCst)).then(next)??;
        self.accept(shared, job)
    }

    fn accept(&self, shared: &Shared, job: Job) -> Option<Job> {
        if shared.stopping.is_set() {
            shared.hand_back(&job);
            return None;
        }
        Some(job)
    }

    /// Asks to be replaced now, and not only once it has ended.
    fn retire(&self, shared: &Shared) {
        self.close(shared);
        shared.tell(Event::WorkerRetiring(self.serial));
    }
}

fn slots_each(shared: &Shared) -> usize {
    if shared.settings.kind == Kind::Async { shared.settings.workers } else { 1 }
}

fn hung(shared: &Shared) -> Error {
    Error::new(format!("it did not start within {:?}", shared.settings.startup_timeout))
}

/// This process's resident memory, in bytes.
pub(crate) fn memory_in_use() -> Option<u64> {
    memory_stats::memory_stats().map(|stats| stats.physical_mem as u64)
}

/// Counts one more overrunning thread, unless there are as many as there may be.
fn admit_overrun(shared: &Shared) -> bool {
    let (overrun, most) = (&shared.load.overrun, shared.settings.workers.max(4));
    let admitted = overrun.fetch_update(SeqCst, SeqCst, |it| (it < most).then_some(it + 1)).is_ok();
    shared.nudge();
    admitted
}

fn report_overrun(context: &Context) {
    tracing::error!(
        task = context.name(),
        id = context.id().as_str(),
        "still running past its timeout; a thread cannot be stopped, but -k process can"
    );
}

/// Waits longer before each restart of something that keeps dying.
#[derive(Default, Clone, Copy)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    /// The wait after a death, given how long it had lived.
    pub fn next(&mut self, lived: Duration, longest: Duration) -> Duration {
        let wait = if lived > longest { Duration::ZERO } else { self.0 };
        self.0 = (wait * 2).max(Duration::from_millis(50)).min(longest);
        wait
    }
}

struct Member {
    seat: Arc<Seat>,
    born: Instant,
}

pub(crate) struct Pool {
    shared: Arc<Shared>,
    members: HashMap<u64, Member>,
    /// The numbers that need a worker, and from when.
    vacancies: Vec<(usize, Instant)>,
    backoffs: HashMap<usize, Backoff>,
    serial: u64,
    /// Some worker has run its start-up hooks.
    pub has_started: bool,
}

impl Pool {
    pub fn new(shared: Arc<Shared>) -> Self {
        let count = shared.settings.workers.checked_div(slots_each(&shared)).unwrap_or(0);
        let vacancies = (1..=count).map(|number| (number, Instant::now())).collect();
        let (members, backoffs) = Default::default();
        Self { shared, members, vacancies, backoffs, serial: 0, has_started: count == 0 }
    }

    /// Whether no worker has a task or a hook still to finish. A hung start is not waited for.
    pub fn is_empty(&self) -> bool {
        self.members
            .values()
            .all(|it| !it.seat.has_started.load(SeqCst) && it.seat.replaced.load(SeqCst))
    }

    /// Fills vacancies and deals with hangs. Returns when it next needs to look.
    pub fn tend(&mut self) -> Result<Option<Instant>> {
        let (shared, now) = (self.shared.clone(), Instant::now());
        let (mut next, mut late, mut overrun) = (Vec::new(), Vec::new(), Vec::new());
        for (serial, member) in &self.members {
            let start_by = member.born + shared.settings.startup_timeout;
            if !member.seat.has_started.load(SeqCst) && !member.seat.replaced.load(SeqCst) {
                if start_by <= now { late.push(*serial) } else { next.push(start_by) }
            }
            match &mut *locked(&member.seat.timed) {
                Some((_, deadline, _)) if *deadline + LEEWAY > now => next.push(*deadline + LEEWAY),
                Some((context, _, state @ (Overrun::No | Overrun::Reported))) => {
                    if std::mem::replace(state, Overrun::Reported) == Overrun::No {
                        report_overrun(context);
                    }
                    if admit_overrun(&shared) {
                        *state = Overrun::Replaced;
                        member.seat.close(&shared);
                        overrun.push(*serial);
                    }
                }
                _ => {}
            }
        }
        for serial in late {
            self.replace(serial, Exit::Died(hung(&shared)))?;
        }
        overrun.into_iter().try_for_each(|serial| self.replace(serial, Exit::Done))?;

        if shared.stopping.is_set() {
            self.vacancies.clear();
        }
        let now = Instant::now();
        for (number, _) in
            self.vacancies.extract_if(.., |(_, from)| *from <= now).collect::<Vec<_>>()
        {
            next.push(now + shared.settings.startup_timeout);
            self.hire(number)?;
        }
        Ok(next.into_iter().chain(self.vacancies.iter().map(|(_, from)| *from)).min())
    }

    fn hire(&mut self, number: usize) -> Result<()> {
        self.serial += 1;
        let (ready, has_started, replaced, timed) = Default::default();
        let seat =
            Arc::new(Seat { serial: self.serial, number, ready, has_started, replaced, timed });
        let member = Member { seat: seat.clone(), born: Instant::now() };
        self.members.insert(self.serial, member);
        let shared = self.shared.clone();
        let hired = spawn(&format!("huey-worker-{number}"), move || {
            let worked = caught(|| match shared.settings.kind {
                Kind::Thread => thread::work(&shared, &seat),
                Kind::Process => process::work(&shared, &seat),
                Kind::Async => runtime::work(&shared, &seat),
            });
            seat.close(&shared);
            let exit =
                worked.map_err(Error::new).flatten().map_or_else(Exit::Died, |()| Exit::Done);
            shared.tell(Event::WorkerEnded(seat.serial, exit));
        });
        hired.map(drop).or_else(|error| self.ended(self.serial, Exit::Died(error)))
    }

    pub fn ended(&mut self, serial: u64, exit: Exit) -> Result<()> {
        let replaced = self.replace(serial, exit);
        self.members.remove(&serial);
        replaced?;
        if self.members.is_empty() && self.vacancies.is_empty() && !self.shared.stopping.is_set() {
            return Err(Error::new("every worker has died, and -C forbids replacing them"));
        }
        Ok(())
    }

    /// Opens a vacancy for a worker's number, once.
    pub fn replace(&mut self, serial: u64, exit: Exit) -> Result<()> {
        let member = self.members.get(&serial).filter(|it| !it.seat.replaced.swap(true, SeqCst));
        let Some(member) = member else { return Ok(()) };
        let number = member.seat.number;
        let backoff = self.backoffs.entry(number).or_default();
        let wait = match (exit, self.shared.settings.restart_within) {
            (Exit::Done, _) => {
                *backoff = Backoff::default();
                Duration::ZERO
            }
            (Exit::Died(error), _) if !self.has_started => {
                return Err(Error::new(format!("worker {number} could not start: {error}")));
            }
            (Exit::Died(error), Some(longest)) => {
                let wait = backoff.next(member.born.elapsed(), longest);
                self.shared.progress.starting_workers.fail(&error);
                tracing::error!(worker = number, %error, ?wait, "a worker died and will be replaced");
                wait
            }
            (Exit::Died(error), None) => {
                tracing::error!(worker = number, %error, "a worker died");
                return Ok(());
            }
        };
        self.vacancies.push((number, Instant::now() + wait));
        Ok(())
    }
}
