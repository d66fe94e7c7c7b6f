//! Enqueueing the ticks that are due. A tick is a push guarded by its entry's stored state, so no
//! scheduler is the leader, and one that dies or freezes delays nothing.

use std::collections::{HashMap, HashSet};

use huey_storage::{Time, Txn};

use crate::format::keys;
use crate::schedule::broken::BrokenEntries;
use crate::schedule::editing::Schedule;
use crate::schedule::firing::Firing;
use crate::schedule::stored::{StoredEntry, entry_key};
use crate::types::error::Result;

const PAGE: usize = 1000;

/// Enqueues the ticks of the entries in the code and in the storage.
pub struct Scheduler {
    schedule: Schedule,
    /// The storage's time at the first round.
    since: Option<Time>,
    broken: BrokenEntries,
    /// How many dynamic entries there were at the last round.
    entries: u64,
}

impl Scheduler {
    /// Fails if a static entry is wrong.
    pub(crate) fn new(schedule: Schedule) -> Result<Self> {
        schedule.statics()?;
        Ok(Self { schedule, since: None, broken: BrokenEntries::default(), entries: 0 })
    }

    /// Enqueues what is due. Returns the storage's time when it began, and that of the next tick.
    pub fn tick(&mut self) -> Result<(Time, Time)> {
        let schedule = self.schedule.clone();
        let store = schedule.store();
        let statics = schedule.statics()?;
        let wanted: Vec<_> =
            statics.iter().map(StoredEntry::key).chain([keys::ENTRY_COUNT.into()]).collect();
        let mut seen = store
            .client
            .read(|it| it.get(&wanted.iter().map(String::as_str).collect::<Vec<_>>()))?;
        let (now, since) = (seen.now, *self.since.get_or_insert(seen.now));
        self.count_entries(seen.values.pop().flatten());
        self.broken.forget_old();

        let entries = statics
            .iter()
            .zip(seen.values)
            .map(|(stored, value)| stored.with_state(value, now, since));
        let mut next = self.fire(entries.collect(), now)?;
        // An idle round reads one key of the index, however many entries there are.
        let (mut after, mut limit) = (String::new(), 1);
        loop {
            let page = store.client.read(|storage| storage.scan(keys::DUE, &after, limit))?;
            let due = page.iter().map(|(key, _)| (key.as_str(), parse_index(key)));
            let (due, later): (Vec<_>, Vec<_>) = due.partition(|(_, (time, _))| *time <= now);
            let entries = self.read(due)?;
            next = next.min(self.fire(entries, now)?);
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
    fn read(&mut self, mut due: Vec<(&str, (Time, &str))>) -> Result<Vec<StoredEntry>> {
        let store = self.schedule.store();
        due.retain(|(index, _)| !self.broken.has(index));
        let keys: Vec<_> = due.iter().map(|(_, (_, name))| entry_key(name)).collect();
        let (mut entries, mut stale) = (Vec::new(), Vec::new());
        for ((&(index, (time, name)), key), value) in
            due.iter().zip(&keys).zip(store.client.get(&keys)?)
        {
            let unindex =
                Txn::new().if_key(key, value.clone()).if_key(index, Some(Vec::new())).delete(index);
            match value.map(|sealed| StoredEntry::open(&store.config.sealer, name, sealed)) {
                Some(Ok(stored)) if stored.indexed == Some(time) => entries.push(stored),
                Some(Ok(_)) => stale.push(unindex),
                Some(Err(error)) => self.broken.report(index, &error),
                None if store.client.apply(unindex.add(keys::ENTRY_COUNT, -1, None))? => {
                    tracing::error!(
                        "the storage has lost the schedule entry {name:?}; does it evict?"
                    );
                }
                None => {}
            }
        }
        store.client.commit_all(&stale)?;
        Ok(entries)
    }

    /// Fires those that are due, and returns the time of the next tick among them all.
    fn fire(&mut self, mut entries: Vec<StoredEntry>, now: Time) -> Result<Time> {
        let store = self.schedule.store();
        let client = &store.client;
        let is_due = |stored: &StoredEntry| stored.state.next.is_some_and(|next| next <= now);
        let careful = entries
            .iter()
            .filter(|it| is_due(it) && (it.entry.skip_overlap || it.entry.from_last_success));
        let last_tasks: Vec<_> =
            careful.clone().filter_map(|stored| stored.state.last_task.as_deref()).collect();
        let unfinished = if last_tasks.is_empty() {
            Vec::new()
        } else {
            client.read(|it| it.find(&last_tasks))?
        };
        let unfinished: HashSet<_> =
            unfinished.into_iter().flatten().map(|stored| stored.task.id).collect();
        // Read after the tasks, so that one which ends in between is not taken for a failure.
        let rests: Vec<_> =
            careful.map(|stored| [keys::RESTING, &stored.entry.name].concat()).collect();
        let rests: HashMap<_, _> = rests
            .iter()
            .map(|key| key[keys::RESTING.len()..].to_owned())
            .zip(client.get(&rests)?)
            .collect();

        let mut firings = Vec::new();
        for stored in entries.iter_mut().filter(|stored| is_due(stored) || stored.seen.is_none()) {
            let is_busy = stored.state.last_task.as_ref().is_some_and(|id| unfinished.contains(id));
            let rest = rests
                .get(&stored.entry.name)
                .and_then(|it| serde_json::from_slice(it.as_ref()?).ok());
            let (index, before) = (stored.key(), stored.state.clone());
            let ticks = stored.advance(now, is_busy, rest);
            match Firing::new(store, &stored.entry, &ticks) {
                Ok(firing) => {
                    stored.count_runs(&firing.ids, now);
                    firings.push(Firing {
                        txn: stored.write(&store.config.sealer, now).and(firing.txn),
                        ..firing
                    });
                }
                Err(error) => {
                    stored.state = before;
                    self.broken.report(&index, &error);
                }
            }
        }
        Firing::commit(store, firings)?;
        Ok(entries
            .iter()
            .filter_map(|stored| stored.state.due())
            .filter(|due| *due > now)
            .min()
            .unwrap_or(Time::MAX))
    }
}

fn parse_index(key: &str) -> (Time, &str) {
    let (time, name) = key[keys::DUE.len()..].split_once('/').unwrap_or_default();
    (time.parse().unwrap_or(0).into(), name)
}

impl StoredEntry {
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
}
