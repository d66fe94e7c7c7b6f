//! What a task must be given before it starts: its lock, its place under its limits, and the mark
//! of one that may run at most once. One transaction takes them all or none.
//!
//! A task that is refused is parked on the line that refused it, and gives up its permits on that
//! line and the later ones. Lines are always taken in one order, so no two tasks wait for each other.

use std::collections::HashMap;
use std::time::Duration;

use huey_storage::{Capacity, Place, Txn, Verdict};

use super::admission::Admission;
use super::recovery::MARK_LIFE;
use super::{Ending, Job, Opened, Stop, hand_back};
use crate::flow::{self, lock_line};
use crate::notices::Subject;
use crate::{Delivery, EventKind, Failure, FailureKind, Huey, Result, Until, keys};

/// A start counts towards a rate from its admission, for the period and this much more. The worker
/// then counts it again from the true start, so time spent waiting for a worker is never gained.
const START_WITHIN: Duration = Duration::from_secs(5);
/// For the way from that moment to the task's first line.
const MARGIN: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Lock,
    Concurrency,
    Rate(Duration),
}

struct Need {
    kind: Kind,
    line: String,
    capacity: u32,
}

/// The first line on which a task waits for its turn.
pub(super) struct WaitingPlace {
    line: String,
    capacity: u32,
    /// Holds only while that is still the line's capacity.
    if_current: Txn,
}

impl Opened {
    pub(super) fn is_at_most_once(&self) -> bool {
        self.options.delivery == Some(Delivery::AtMostOnce)
    }

    fn mark_key(&self) -> String {
        [keys::ONCE, &self.stored.task.id].concat()
    }

    /// Lets an at-most-once task start again.
    pub(super) fn unmark(&self) -> Txn {
        if self.is_at_most_once() { Txn::new().delete(self.mark_key()) } else { Txn::new() }
    }

    /// The holder of this start's permit, which must not end with the task.
    fn start_name(&self) -> String {
        format!("{}\u{1f}{}", self.stored.task.id, self.stored.token.bits())
    }
}

impl Job {
    fn needs(&self) -> Vec<Need> {
        let options = &self.options;
        let mut needs = Vec::new();
        needs.extend(options.lock.as_deref().map(|it| Need {
            kind: Kind::Lock,
            line: lock_line(it),
            capacity: 1,
        }));
        if options.concurrency.is_some() || options.rate.is_some() {
            // Reading the arguments runs the application's code, so it is done only if needed.
            let arguments =
                options.limit_by.as_ref().map(|_| self.comparable()).unwrap_or_default();
            let [line, rate_line] = flow::lines(self.definition.name, options, &arguments);
            needs.extend(options.concurrency.map(|capacity| Need {
                kind: Kind::Concurrency,
                line,
                capacity,
            }));
            needs.extend(options.rate.map(|it| Need {
                kind: Kind::Rate(it.period),
                line: rate_line,
                capacity: it.starts,
            }));
        }
        needs
    }

    fn rate(&self) -> Option<(String, Duration)> {
        let period = self.options.rate?.period;
        Some((self.needs().pop()?.line, period))
    }

    pub(crate) fn count_start(&self, huey: &Huey) {
        if let Some((line, period)) = self.rate() {
            huey.link().post(Txn::new().take(
                line,
                self.start_name(),
                Some(period.saturating_add(MARGIN)),
            ));
        }
    }

    /// Returns an admitted task that has not started to its place, at no cost to it.
    pub fn hand_back(&self) -> Ending {
        let mut ending = self.return_to_place(self.return_to.as_deref());
        let undo_start = self
            .rate()
            .into_iter()
            .fold(self.unmark(), |txn, (line, _)| txn.release(line, self.start_name()));
        ending.otherwise = ending.otherwise.map(|txn| txn.and(undo_start.clone()));
        ending.txn = ending.txn.and(undo_start);
        ending
    }

    /// A task with a limit goes back to the head of its line. In its queue it would have no permit,
    /// and the tasks that are parked behind it would overtake it.
    pub(super) fn return_to_place(&self, place: Option<&WaitingPlace>) -> Ending {
        let Some(WaitingPlace { line, capacity, if_current }) = place else {
            return hand_back(&self.stored);
        };
        self.park(line.clone(), Capacity::Limit(*capacity), 0)
            .provided(&self.stored, if_current.clone())
    }

    /// Parks it, keeping its permits on only the first `kept` of its lines.
    pub(super) fn park(&self, line: String, capacity: Capacity, kept: usize) -> Ending {
        let (stored, task) = (&self.stored, &self.stored.task);
        let txn = Txn::new().requeue(
            &task.id,
            stored.token,
            &task.queue,
            Place::Line(line, capacity),
            stored.strikes,
        );
        let given_up = self.needs().into_iter().skip(kept);
        let txn = given_up.fold(txn, |txn, need| txn.release(need.line, &task.id));
        Ending { is_returning: true, ..Ending::of(stored, txn) }
    }
}

/// What a guard of a start stands for.
#[derive(Clone, Copy)]
enum Obstacle {
    /// The claim or a limit has changed.
    Stale,
    Started,
    Full(usize),
}

impl Admission<'_> {
    pub(super) fn permit(&mut self, jobs: Vec<Job>) -> Vec<Job> {
        let (mut txns, mut bids, mut asked) = (Vec::new(), Vec::new(), HashMap::new());
        let frees_key = |job: &Job| job.options.unique_until == Some(Until::Start);
        let is_plain = |it: &Job| it.needs().is_empty() && !it.is_at_most_once() && !frees_key(it);
        if jobs.iter().all(is_plain) {
            return jobs;
        }
        for job in jobs {
            let needs = self.needs(&job);
            // More than a line has room for need not ask.
            let crowded =
                needs.iter().position(|it| *asked.get(&it.line).unwrap_or(&0) >= it.capacity);
            if let Some(at) = crowded {
                bids.push((job, Err(Obstacle::Full(at))));
            } else if is_plain(&job) {
                bids.push((job, Ok(None)));
            } else {
                needs.iter().for_each(|need| *asked.entry(need.line.clone()).or_default() += 1);
                let (txn, obstacles) = self.bid(&job, &needs);
                txns.push(txn);
                bids.push((job, Ok(Some(obstacles))));
            }
        }
        let mut verdicts = self.verdicts(&txns).into_iter();
        let mut granted = Vec::new();
        for (mut job, bid) in bids {
            let obstacle = bid.and_then(|obstacles| {
                match obstacles.map(|all| (all, verdicts.next().flatten())) {
                    None | Some((_, Some(Verdict::Applied))) => Ok(()),
                    Some((all, Some(Verdict::Refused { guard, .. }))) => Err(all[guard]),
                    Some((_, None)) => Err(Obstacle::Stale),
                }
            });
            match obstacle.map_err(|obstacle| self.refuse(&job, obstacle)) {
                Ok(()) => {
                    job.return_to = self.waiting_place(&job).map(Box::new);
                    granted.push(job);
                }
                Err(Ok(Some(ending))) => self.admitted.endings.push(ending),
                Err(Ok(None)) => self.hand_back(&job),
                Err(Err(error)) => {
                    self.admitted.error = Some(error);
                    self.hand_back(&job);
                }
            }
        }
        let held = granted
            .iter()
            .filter(|job| frees_key(job))
            .filter_map(|job| Some((job, job.header.unique.as_ref()?)));
        self.verdicts(
            &held
                .filter(|it| !it.1.is_window)
                .map(|(job, held)| held.free(&job.stored))
                .collect::<Vec<_>>(),
        );
        granted
    }

    /// A job's lines, with the capacities that have been set at run time.
    fn needs(&self, job: &Job) -> Vec<Need> {
        let set =
            |need: &Need| self.notices.get(Subject::Limit, &need.line).map(|it| it.number as u32);
        job.needs()
            .into_iter()
            .map(|need| Need { capacity: set(&need).unwrap_or(need.capacity), ..need })
            .collect()
    }

    pub(super) fn waiting_place(&self, job: &Job) -> Option<WaitingPlace> {
        let waits = |need: &Need| need.kind != Kind::Lock || job.options.lock_wait == Some(true);
        let need = self.needs(job).into_iter().find(waits)?;
        let if_current = if need.kind == Kind::Lock { Txn::new() } else { self.if_current(&need) };
        Some(WaitingPlace { line: need.line, capacity: need.capacity, if_current })
    }

    /// Holds only if a limit's capacity is still what this consumer believes.
    fn if_current(&self, need: &Need) -> Txn {
        Subject::Limit.if_still(&need.line, self.notices.get(Subject::Limit, &need.line))
    }

    fn bid(&self, job: &Job, needs: &[Need]) -> (Txn, Vec<Obstacle>) {
        let id = &job.stored.task.id;
        let (mut txn, mut obstacles) =
            (Txn::new().if_token(id, job.stored.token), vec![Obstacle::Stale]);
        if job.is_at_most_once() {
            txn = txn.if_key(job.mark_key(), None).put(job.mark_key(), "", Some(MARK_LIFE));
            obstacles.push(Obstacle::Started);
        }
        for (at, need @ Need { kind, line, capacity }) in needs.iter().enumerate() {
            if *kind != Kind::Lock {
                // A deploy may have changed the capacity under tasks that are already parked.
                txn = txn.and(self.if_current(need)).resize(line, Capacity::Limit(*capacity));
                obstacles.push(Obstacle::Stale);
            }
            txn = txn.if_room(line, id, *capacity);
            obstacles.push(Obstacle::Full(at));
            txn = match kind {
                Kind::Lock => txn.take(line, id, job.options.lock_expires),
                Kind::Concurrency => txn.take(line, id, None),
                Kind::Rate(period) => txn.release(line, id).take(
                    line,
                    job.start_name(),
                    Some(period.saturating_add(START_WITHIN)),
                ),
            };
        }
        (txn, obstacles)
    }

    /// How the claim ends; `None` if the task is to be handed back.
    fn refuse(&self, job: &Job, obstacle: Obstacle) -> Result<Option<Ending>> {
        let Self { huey, report, .. } = *self;
        let at = match obstacle {
            Obstacle::Stale => return Ok(None),
            Obstacle::Started => {
                let how =
                    "its consumer died or was stopped once it had been marked as started".into();
                return Ok(Some(job.end(huey, Err(Stop::Crashed(how)), report)));
            }
            Obstacle::Full(at) => at,
        };
        let need = self.needs(job).swap_remove(at);
        let parked = job.park(need.line.clone(), Capacity::Limit(need.capacity), at);
        if need.kind != Kind::Lock {
            let parked = parked.provided(&job.stored, self.if_current(&need));
            return Ok(Some(job.telling(huey, parked, EventKind::RateLimited, None)));
        }
        if job.options.lock_wait == Some(true) {
            return Ok(Some(job.telling(huey, parked, EventKind::Locked, None)));
        }
        let message =
            format!("the lock {:?} is taken", job.options.lock.as_deref().unwrap_or_default());
        let fail =
            || job.end(huey, Err(Stop::Failed(Failure::new(FailureKind::Locked, message))), report);
        Ok(self.is_really_taken(&need.line)?.then(fail))
    }

    /// A task of this consumer that would not run beside the one that asks is no obstacle: with one
    /// worker, tasks that share a lock must not fail each other.
    fn is_really_taken(&self, line: &str) -> Result<bool> {
        let link = self.huey.link();
        let holder = || link.read(|storage| storage.holders(line)).map(|mut all| all.pop());
        let Some(first) = holder()? else { return Ok(false) };
        Ok(match link.find(&first)? {
            Some(task) if task.place == self.site.lease => (self.site.would_overlap)(&task),
            // It may have finished or been handed back since the first look.
            _ => holder()? == Some(first),
        })
    }
}
