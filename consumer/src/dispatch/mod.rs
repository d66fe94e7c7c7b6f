//! The dispatcher: waits until there is both work and room, claims, checks each message, and
//! passes it to the workers.

mod pace;
mod queues;
mod suspects;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use huey::internal::{Admitted, Job, Notices, RATES, Site, Subject, admit};
use huey::storage::{Claim, Claimed, State, Stored, Token, Topic, Watch};

pub(crate) use self::pace::LONGEST_WAIT;
use self::pace::Pace;
use self::queues::Queues;
use self::suspects::Quarantine;
use crate::Result;
use crate::recovery::for_each_page;
use crate::shared::{Event, Outage, Shared};

const CLAIM_BYTES: usize = 4 << 20;
/// The first pause after a claim that saw tasks and could take none: others had them locked.
const CONTENDED: Duration = Duration::from_millis(1);

/// What the storage wakes.
struct Alarm {
    rung: AtomicBool,
    nudge: Sender<()>,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.rung.store(true, SeqCst);
        let _ = self.nudge.try_send(());
    }
}

pub(crate) struct Dispatcher<'a> {
    shared: &'a Shared,
    jobs: Sender<(u64, Job)>,
    /// The count of recalls when this step began. A later one takes in the step's jobs.
    recalls: u64,
    pace: Pace,
    queues: Queues,
    quarantine: Quarantine,
    alarm: Arc<Alarm>,
    /// Held only while the queues are empty, since announcing work costs producers something.
    watch: Option<Watch>,
    /// When to claim even if the alarm has not rung, and the pause that led there.
    look_at: Instant,
    pause: Duration,
    outage: Outage,
    /// The most tasks in a claim. A failed claim halves it, since its size may be the cause.
    largest_claim: usize,
    /// The notices under which the jobs in the channel were admitted.
    notices: Arc<Notices>,
}

impl<'a> Dispatcher<'a> {
    pub fn new(shared: &'a Shared, jobs: Sender<(u64, Job)>) -> Self {
        Self {
            shared,
            jobs,
            recalls: 0,
            pace: Pace::default(),
            queues: Queues::new(shared),
            quarantine: Quarantine::None,
            alarm: Arc::new(Alarm { rung: AtomicBool::new(false), nudge: shared.nudge.clone() }),
            watch: None,
            look_at: Instant::now(),
            pause: Duration::ZERO,
            outage: Outage::of("claim tasks"),
            largest_claim: Claim::MAX,
            notices: Arc::default(),
        }
    }

    /// Runs until the consumer stops, and then hands back what has not started.
    pub fn run(mut self, nudges: &Receiver<()>) {
        while !self.shared.stopping.is_set() {
            if let Some(until) = self.step() {
                let _ = nudges.recv_deadline(until);
            }
        }
        self.quarantine.call_off(self.shared);
        self.hand_back_waiting();
    }

    /// Does whatever is due, and says until when to sleep unless nudged.
    fn step(&mut self) -> Option<Instant> {
        let (shared, now) = (self.shared, Instant::now());
        self.recalls = shared.load.recalls.load(SeqCst);
        let released = self.quarantine.advance(shared);
        self.send(released);
        let stale_at = self.pace.stale_at(shared);
        if self.flow_has_changed() || stale_at.is_some_and(|at| at <= now) {
            self.hand_back_waiting();
            return None;
        }
        let wake_by = |time: Instant| Some(stale_at.map_or(time, |stale_at| stale_at.min(time)));
        if shared.settings.max_jobs.is_some_and(|most| shared.load.started.load(SeqCst) >= most) {
            shared.tell(Event::Stop(None));
        }
        let wanted = if self.quarantine.is_on() { 0 } else { self.pace.wanted(shared) };
        // Tasks are also handed back when their admission fails, which is no progress.
        let is_returning = shared.load.returning.load(SeqCst) > 0;
        if wanted == 0 && !is_returning {
            shared.progress.claiming.succeed();
        }
        if wanted == 0 || is_returning {
            return wake_by(now + shared.settings.heartbeat());
        }
        let is_drained = shared.settings.burst && shared.load.held.load(SeqCst) == 0;
        if !self.alarm.rung.swap(false, SeqCst) && now < self.look_at && !is_drained {
            return wake_by(self.look_at);
        }

        // Others first: a task that they hand back or lose then shows in the claim.
        let is_alone = is_drained && self.outage.note(nothing_is_under_way(shared)) == Some(true);
        let wanted = wanted.min(self.largest_claim);
        shared.progress.claiming.begin();
        let claimed = self.claim(wanted);
        match &claimed {
            Ok(_) => {
                shared.progress.claiming.succeed();
                self.largest_claim =
                    Claim::MAX.min(self.largest_claim + 1 + self.largest_claim / 4);
            }
            Err(error) => {
                shared.progress.claiming.fail(error);
                self.largest_claim = wanted.div_ceil(2);
            }
        }
        match self.outage.note(claimed) {
            Some(0) if is_alone && self.is_exhausted() => shared.tell(Event::Stop(None)),
            Some(_) => {}
            None => self.back_off(shared.settings.poll.0),
        }
        wake_by(self.look_at)
    }

    /// Whether a group has been held or a queue paused since the last look.
    fn flow_has_changed(&mut self) -> bool {
        let old = std::mem::replace(&mut self.notices, self.shared.bench.board.notices());
        let differs = |subject| old.about(subject) != self.notices.about(subject);
        !Arc::ptr_eq(&old, &self.notices) && (differs(Subject::Group) || differs(Subject::Queue))
    }

    fn is_exhausted(&self) -> bool {
        self.queues.are_empty() && self.look_at > Instant::now()
    }

    /// Claims and dispatches, decides when to look next, and returns how many tasks it took.
    fn claim(&mut self, max: usize) -> Result<usize> {
        let (shared, token) = (self.shared, Token::fresh());
        if !self.notices.about(Subject::Queue).is_empty() {
            shared.bench.board.refresh(shared.huey.link())?;
        }
        let mut queues = self.queues.turns(&shared.settings.queues, max);
        queues.retain(|(queue, _)| !Queues::is_paused(shared, queue));
        let claim =
            Claim { lease: &shared.lease, token, queues: &queues, max, max_bytes: CLAIM_BYTES };
        let mut claimed = shared.claims.make(token, || shared.storage().claim(&claim))?;
        let (taken, answered) = (claimed.tasks.len(), Instant::now());
        let waiting = std::mem::take(&mut claimed.waiting);
        let next_due = claimed.next_due.map(|due| due.since(claimed.now));
        self.dispatch(claimed)?;
        let found_queue = self.queues.update(shared, waiting);
        if taken > 0 {
            self.pause = Duration::ZERO;
        }
        match (self.queues.are_empty(), &self.watch) {
            (false, _) if taken > 0 || found_queue => (self.watch, self.look_at) = (None, answered),
            (false, _) => self.back_off(CONTENDED),
            (true, Some(_)) => self.back_off(shared.settings.poll.0),
            // A task may have come between that claim and this watch, so look once more.
            (true, None) => {
                let waker = Waker::from(self.alarm.clone());
                (self.watch, self.look_at) =
                    (Some(shared.storage().watch(Topic::Work, waker)), answered);
            }
        }
        if let Some(due) = next_due {
            self.look_at = self.look_at.min(answered + due.min(self.pause));
        }
        Ok(taken)
    }

    fn back_off(&mut self, least: Duration) {
        let (_, longest, factor) = self.shared.settings.poll;
        let grown = Duration::try_from_secs_f64(self.pause.as_secs_f64() * factor);
        self.pause = grown.unwrap_or(longest).min(longest).max(least);
        self.look_at = Instant::now() + self.pause;
    }

    /// Passes on or ends every task of a claim, also when it returns an error.
    fn dispatch(&mut self, claimed: Claimed) -> Result<()> {
        let (shared, load) = (self.shared, &self.shared.load);
        let idle = Pace::idle(shared);
        load.held.fetch_add(claimed.tasks.len(), SeqCst);
        let would_overlap =
            |it: &Stored| idle > 0 && shared.running.contains(&it.task.id, it.token);
        let is_halting = || shared.halting.is_set();
        let site = Site {
            board: &shared.bench.board,
            lease: &shared.lease,
            would_overlap: &would_overlap,
            is_halting: &is_halting,
        };
        let Admitted { mut jobs, endings, has_handed_back, error } =
            admit(&shared.huey, site, claimed, shared.bench.report(None));
        if self.flow_has_changed() {
            self.hand_back_waiting();
        }
        if has_handed_back {
            self.pace.forget(shared);
        }
        let bodies = jobs.iter().map(|job| job.stored.task.body.len());
        load.held_bytes.fetch_add(bodies.chain(endings.iter().map(|it| it.bytes)).sum(), SeqCst);
        self.pace.admitted(jobs.len(), if has_handed_back { 0 } else { endings.len() });
        endings.into_iter().for_each(|ending| shared.end(ending));
        load.waiting.fetch_add(jobs.len(), SeqCst);
        if jobs.iter().any(|job| job.strikes().is_suspect()) {
            self.pace.forget(shared);
            jobs = self.quarantine.screen(shared, idle, jobs);
        }
        self.send(jobs);
        error.map_or(Ok(()), |error| Err(error.into()))
    }

    fn send(&mut self, jobs: Vec<Job>) {
        if !jobs.is_empty() {
            self.pace.sent(jobs.len());
            // The receiver is in `shared`, which outlives this.
            jobs.into_iter().for_each(|job| drop(self.jobs.send((self.recalls, job))));
        }
    }

    fn hand_back_waiting(&mut self) {
        self.shared.recall();
        self.pace.forget(self.shared);
    }
}

/// Whether no task that this consumer could run is claimed: by another, alive or dead, or by a
/// claim of its own whose reply was lost. One that a rate will let through counts too.
fn nothing_is_under_way(shared: &Shared) -> Result<bool> {
    let could_run = |stored: &Stored| {
        Queues::serves(shared, &stored.task.queue)
            && shared.huey.registry().get(&stored.task.name).is_some()
    };
    let mut nothing = true;
    for (lease, _) in shared.storage().counts(State::Claimed)? {
        for_each_page(&shared.huey, &lease, |held| {
            nothing &= !held.iter().any(could_run);
            Ok(nothing)
        })?;
    }
    let parked = if nothing { shared.storage().counts(State::Parked)? } else { Vec::new() };
    for (line, _) in parked.iter().filter(|(line, _)| line.starts_with(RATES)) {
        let first = shared.storage().list(State::Parked, line, None, 1)?;
        nothing &= !first.iter().any(could_run) || shared.storage().holders(line)?.is_empty();
    }
    Ok(nothing)
}
