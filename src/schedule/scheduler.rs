//! Enqueueing the ticks that are due. A tick is a push guarded by its entry's stored state, so no
//! scheduler is the leader, and one that dies or freezes delays nothing.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use huey_storage::{Place, Time, Txn, Verdict};

use super::Entry;
use super::slot::{Slot, entry_key};
use crate::enqueue::Plan;
use crate::{Error, Event, Huey, Origin, Result, keys};

const PAGE: usize = 1000;
/// How long an entry that cannot fire is left alone, and so how often it is reported.
const RETRY_BROKEN: Duration = Duration::from_secs(60);

pub struct Scheduler {
    huey: Huey,
    /// The storage's time at the first round.
    since: Option<Time>,
    broken: Broken,
    /// How many dynamic entries there were at the last round.
    entries: u64,
}

/// The entries that have been reported, by a key that changes when they are mended.
#[derive(Default)]
pub(super) struct Broken(HashMap<String, Instant>);

impl Broken {
    pub fn has(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|reported| reported.elapsed() < RETRY_BROKEN)
    }

    pub fn report(&mut self, key: &str, error: &Error) {
        if !self.has(key) {
            tracing::error!("{error}; it is kept, and does not fire");
            self.0.insert(key.into(), Instant::now());
        }
    }

    pub fn forget_old(&mut self) {
        self.0.retain(|_, reported| reported.elapsed() < RETRY_BROKEN);
    }
}

/// The calls of one entry's ticks.
#[derive(Default)]
pub(super) struct Firing {
    pub txn: Txn,
    pub ids: Vec<String>,
    name: String,
    events: Vec<Event>,
}

impl Firing {
    pub fn new(huey: &Huey, entry: &Entry, ticks: &[Time]) -> Result<Self> {
        let mut firing = Self { name: entry.name.clone(), ..Self::default() };
        for &tick in ticks {
            let plan = entry.plan(huey, tick)?;
            firing.ids.push(plan.main().task.id.clone());
            firing.events.extend(plan.events(huey));
            firing.txn = firing.txn.and(plan.pushes(&huey.config.sealer));
        }
        Ok(firing)
    }

    /// Commits them all, and says of each whether it was applied.
    pub fn commit(huey: &Huey, mut firings: Vec<Self>) -> Result<Vec<bool>> {
        let txns: Vec<_> =
            firings.iter_mut().map(|firing| std::mem::take(&mut firing.txn)).collect();
        let applied: Vec<_> =
            huey.link().commit_all(&txns)?.iter().map(|it| *it == Verdict::Applied).collect();
        for (firing, _) in firings.iter().zip(&applied).filter(|it| *it.1) {
            firing
                .ids
                .iter()
                .for_each(|id| tracing::info!(entry = firing.name, id, "enqueued on schedule"));
            firing.events.iter().for_each(|event| huey.hooks().tell(event));
        }
        Ok(applied)
    }
}

impl Entry {
    pub(super) fn plan(&self, huey: &Huey, tick: Time) -> Result<Plan> {
        let plan = huey.plan(self.draft(), Some(&Origin::Schedule(self.name.clone())));
        let mut plan = plan.map_err(|why| self.wrong(why))?;
        for message in &mut plan.messages {
            message.header.tick = Some(tick);
            message.header.pause = self.rule.every.filter(|_| self.from_last_success);
            if let Some(longest) = self.jitter {
                message.place =
                    Place::After(longest.min(Time::MAX.since(tick)).mul_f64(fastrand::f64()));
            }
        }
        Ok(plan)
    }
}

impl Scheduler {
    /// Fails if a static entry is wrong.
    pub fn new(huey: &Huey) -> Result<Self> {
        huey.schedule().statics()?;
        Ok(Self { huey: huey.clone(), since: None, broken: Broken::default(), entries: 0 })
    }

    /// Enqueues what is due. Returns the storage's time when it began, and that of the next tick.
    pub fn tick(&mut self) -> Result<(Time, Time)> {
        let huey = self.huey.clone();
        let schedule = huey.schedule();
        let statics = schedule.statics()?;
        let wanted: Vec<_> =
            statics.iter().map(Slot::key).chain([keys::ENTRY_COUNT.into()]).collect();
        let mut seen = huey
            .link()
            .read(|it| it.get(&wanted.iter().map(String::as_str).collect::<Vec<_>>()))?;
        let (now, since) = (seen.now, *self.since.get_or_insert(seen.now));
        self.count_entries(seen.values.pop().flatten());
        self.broken.forget_old();

        let slots =
            statics.iter().zip(seen.values).map(|(slot, value)| slot.with_state(value, now, since));
        let mut next = self.fire(slots.collect(), now)?;
        // An idle round reads one key of the index, however many entries there are.
        let (mut after, mut limit) = (String::new(), 1);
        loop {
            let page = huey.link().read(|storage| storage.scan(keys::DUE, &after, limit))?;
            let due = page.iter().map(|(key, _)| (key.as_str(), parse_index(key)));
            let (due, later): (Vec<_>, Vec<_>) = due.partition(|(_, (time, _))| *time <= now);
            let slots = self.read(due)?;
            next = next.min(self.fire(slots, now)?);
            match (later.first(), page.get(limit - 1)) {
                (Some((_, (time, _))), _) => return Ok((now, next.min(*time))),
                (None, Some((last, _))) => (after, limit) = (last.clone(), PAGE),
                (None, None) => return Ok((now, next)),
            }
        }
    }

    /// Removing entries leaves the count at zero. Only the storage makes it vanish.
    fn count_entries(&mut self, count: Option<Vec<u8>>) {
        if count.is_none() && self.entries > 0 {
            tracing::error!(
                "the storage has lost its {} dynamic schedule entries; was it flushed, or does it evict?",
                self.entries
            );
        }
        self.entries = count.and_then(|it| str::from_utf8(&it).ok()?.parse().ok()).unwrap_or(0);
    }

    /// The entries that some keys of the index stand for. Keys that stand for none are deleted.
    fn read(&mut self, mut due: Vec<(&str, (Time, &str))>) -> Result<Vec<Slot>> {
        due.retain(|(index, _)| !self.broken.has(index));
        let keys: Vec<_> = due.iter().map(|(_, (_, name))| entry_key(name)).collect();
        let (mut slots, mut stale) = (Vec::new(), Vec::new());
        for ((&(index, (time, name)), key), value) in
            due.iter().zip(&keys).zip(self.huey.link().get(&keys)?)
        {
            let unindex =
                Txn::new().if_key(key, value.clone()).if_key(index, Some(Vec::new())).delete(index);
            match value.map(|sealed| Slot::open(&self.huey, name, sealed)) {
                Some(Ok(slot)) if slot.indexed == Some(time) => slots.push(slot),
                Some(Ok(_)) => stale.push(unindex),
                Some(Err(error)) => self.broken.report(index, &error),
                None if self.huey.link().apply(unindex.add(keys::ENTRY_COUNT, -1, None))? => {
                    tracing::error!(
                        "the storage has lost the schedule entry {name:?}; does it evict?"
                    );
                }
                None => {}
            }
        }
        self.huey.link().commit_all(&stale)?;
        Ok(slots)
    }

    /// Fires those that are due, and returns the time of the next tick among them all.
    fn fire(&mut self, mut slots: Vec<Slot>, now: Time) -> Result<Time> {
        let link = self.huey.link();
        let is_due = |slot: &Slot| slot.state.next.is_some_and(|next| next <= now);
        let careful = slots
            .iter()
            .filter(|it| is_due(it) && (it.entry.skip_overlap || it.entry.from_last_success));
        let last_tasks: Vec<_> =
            careful.clone().filter_map(|slot| slot.state.last_task.as_deref()).collect();
        let unfinished =
            if last_tasks.is_empty() { Vec::new() } else { link.read(|it| it.find(&last_tasks))? };
        let unfinished: HashSet<_> =
            unfinished.into_iter().flatten().map(|stored| stored.task.id).collect();
        // Read after the tasks, so that one which ends in between is not taken for a failure.
        let rests: Vec<_> =
            careful.map(|slot| [keys::RESTING, &slot.entry.name].concat()).collect();
        let rests: HashMap<_, _> = rests
            .iter()
            .map(|key| key[keys::RESTING.len()..].to_owned())
            .zip(link.get(&rests)?)
            .collect();

        let mut firings = Vec::new();
        for slot in slots.iter_mut().filter(|slot| is_due(slot) || slot.seen.is_none()) {
            let is_busy = slot.state.last_task.as_ref().is_some_and(|id| unfinished.contains(id));
            let rest = rests
                .get(&slot.entry.name)
                .and_then(|it| serde_json::from_slice(it.as_ref()?).ok());
            let (index, before) = (slot.key(), slot.state.clone());
            let ticks = slot.advance(now, is_busy, rest);
            match Firing::new(&self.huey, &slot.entry, &ticks) {
                Ok(firing) => {
                    slot.record(&firing.ids, now);
                    firings.push(Firing {
                        txn: slot.write(&self.huey, now).and(firing.txn),
                        ..firing
                    });
                }
                Err(error) => {
                    slot.state = before;
                    self.broken.report(&index, &error);
                }
            }
        }
        Firing::commit(&self.huey, firings)?;
        Ok(slots
            .iter()
            .filter_map(|slot| slot.state.due())
            .filter(|due| *due > now)
            .min()
            .unwrap_or(Time::MAX))
    }
}

fn parse_index(key: &str) -> (Time, &str) {
    let (time, name) = key[keys::DUE.len()..].split_once('/').unwrap_or_default();
    (time.parse().unwrap_or(0).into(), name)
}

impl Slot {
    /// Moves past the ticks that are due, and returns those to enqueue. `is_busy` says that the
    /// last task has not ended, and `succeeded` when one completed, if that is within the interval.
    fn advance(&mut self, now: Time, is_busy: bool, succeeded: Option<Time>) -> Vec<Time> {
        let Some(first) = self.state.next.filter(|first| *first <= now) else { return Vec::new() };
        if self.entry.from_last_success && (is_busy || succeeded.is_some()) {
            // The consumer's clock wrote that time, and the storage's clock ends the rest.
            let earliest = now.micros() + 50_000
                - self.entry.rule.every.unwrap_or_default().as_micros() as i64;
            self.count_from(
                succeeded.filter(|_| !is_busy).unwrap_or(now).clamp(earliest.into(), now),
            );
            return Vec::new();
        }
        let (mut ticks, last) = self.ticks.due(first, now, self.entry.missed);
        self.count_from(last);
        if self.state.disabled || is_busy {
            ticks.clear();
        } else if self.entry.skip_overlap || self.entry.from_last_success {
            ticks.drain(..ticks.len().saturating_sub(1));
        }
        ticks
    }

    pub(super) fn record(&mut self, ids: &[String], now: Time) {
        if let Some(id) = ids.last() {
            self.state.count += ids.len() as u64;
            (self.state.last_run_at, self.state.last_task) = (Some(now), Some(id.clone()));
        }
    }
}
