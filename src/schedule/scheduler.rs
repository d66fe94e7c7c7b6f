//! Enqueues the ticks that are due. Each push is guarded by its entry's stored state, so a tick
//! fires once however many schedulers run. There is no leader, and a scheduler that dies or freezes
//! delays nothing.

use std::collections::{HashMap, HashSet};

use huey_storage::{Time, Txn};

use crate::format::keys;
use crate::schedule::broken::BrokenEntries;
use crate::schedule::editing::Schedule;
use crate::schedule::firing::Firing;
use crate::schedule::stored::{StoredEntry, entry_key};
use crate::types::error::Result;

const PAGE_SIZE: usize = 1000;
/// How soon to check again on an entry whose interval since its last success has almost passed.
const MIN_RECHECK_MICROS: i64 = 50_000;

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

    /// Enqueues the ticks that are due. Returns the storage's time at the start of this round, and
    /// the time of the next tick.
    pub fn tick(&mut self) -> Result<(Time, Time)> {
        let schedule = self.schedule.clone();
        let store = schedule.store();
        let statics = schedule.statics()?;
        let wanted: Vec<_> =
            statics.iter().map(StoredEntry::key).chain([keys::ENTRY_COUNT.into()]).collect();
        let mut seen = store
            .client
            .read(|storage| storage.get(&wanted.iter().map(String::as_str).collect::<Vec<_>>()))?;
        let now = seen.now;
        let since = *self.since.get_or_insert(now);
        self.count_entries(seen.values.pop().flatten());
        self.broken.forget_old();

        let entries = statics
            .iter()
            .zip(seen.values)
            .map(|(stored, value)| stored.with_state(value, now, since));
        let mut next = self.fire(entries.collect(), now)?;
        // An idle round reads one key of the index, however many entries there are.
        let mut after = String::new();
        let mut limit = 1;
        loop {
            let page = store.client.read(|storage| storage.scan(keys::DUE, &after, limit))?;
            let (due, later): (Vec<_>, Vec<_>) = page
                .iter()
                .map(|(key, _)| IndexKey::parse(key))
                .partition(|index| index.time <= now);
            let entries = self.read(due)?;
            next = next.min(self.fire(entries, now)?);
            match (later.first(), page.get(limit - 1)) {
                (Some(index), _) => return Ok((now, next.min(index.time))),
                (None, Some((last, _))) => {
                    after = last.clone();
                    limit = PAGE_SIZE;
                }
                (None, None) => return Ok((now, next)),
            }
        }
    }

    /// Logs an error if the count of entries has disappeared. Removing every entry leaves the count
    /// at zero, so a missing count means that the storage has lost data.
    fn count_entries(&mut self, count: Option<Vec<u8>>) {
        if count.is_none() && self.entries > 0 {
            tracing::error!(
                "the storage has lost its {} dynamic schedule entries; was it flushed, or does it evict?",
                self.entries
            );
        }
        self.entries = count.and_then(|text| str::from_utf8(&text).ok()?.parse().ok()).unwrap_or(0);
    }

    /// Reads the entries that these index keys point to. Stale index keys are deleted.
    fn read(&mut self, mut due: Vec<IndexKey<'_>>) -> Result<Vec<StoredEntry>> {
        let store = self.schedule.store();
        due.retain(|index| !self.broken.has(index.key));
        let keys: Vec<_> = due.iter().map(|index| entry_key(index.name)).collect();
        let mut entries = Vec::new();
        let mut stale = Vec::new();
        for ((&IndexKey { key: index, time, name }, key), value) in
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

    /// Fires the entries that are due, and returns the earliest next tick of all the entries.
    fn fire(&mut self, mut entries: Vec<StoredEntry>, now: Time) -> Result<Time> {
        let store = self.schedule.store();
        let client = &store.client;
        let is_due = |stored: &StoredEntry| stored.state.next.is_some_and(|next| next <= now);
        let non_overlapping = entries.iter().filter(|stored| {
            is_due(stored) && (stored.entry.skip_overlap || stored.entry.from_last_success)
        });
        let last_tasks: Vec<_> = non_overlapping
            .clone()
            .filter_map(|stored| stored.state.last_task.as_deref())
            .collect();
        let unfinished = if last_tasks.is_empty() {
            Vec::new()
        } else {
            client.read(|storage| storage.find(&last_tasks))?
        };
        let unfinished: HashSet<_> =
            unfinished.into_iter().flatten().map(|stored| stored.task.id).collect();
        // The successes are read after the tasks. Otherwise a task that completes between the two
        // reads would look as if it had failed.
        let success_keys: Vec<_> = non_overlapping
            .map(|stored| [keys::LAST_SUCCESS, &stored.entry.name].concat())
            .collect();
        let successes: HashMap<_, _> = success_keys
            .iter()
            .map(|key| key[keys::LAST_SUCCESS.len()..].to_owned())
            .zip(client.get(&success_keys)?)
            .collect();

        let mut firings = Vec::new();
        for stored in entries.iter_mut().filter(|stored| is_due(stored) || stored.seen.is_none()) {
            let is_busy = stored.state.last_task.as_ref().is_some_and(|id| unfinished.contains(id));
            let succeeded = successes
                .get(&stored.entry.name)
                .and_then(|json| serde_json::from_slice(json.as_ref()?).ok());
            let key = stored.key();
            let before = stored.state.clone();
            let ticks = stored.advance(now, is_busy, succeeded);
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
                    self.broken.report(&key, &error);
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

/// A key of the index of dynamic entries, with the due time and the entry's name that it contains.
struct IndexKey<'a> {
    key: &'a str,
    time: Time,
    name: &'a str,
}

impl<'a> IndexKey<'a> {
    fn parse(key: &'a str) -> Self {
        let (time, name) = key[keys::DUE.len()..].split_once('/').unwrap_or_default();
        Self { key, time: time.parse().unwrap_or(0).into(), name }
    }
}

impl StoredEntry {
    /// Moves past the ticks that are due, and returns those to enqueue. `is_busy` says that the
    /// entry's last task has not finished. `succeeded` is when its last task completed, if that was
    /// less than one interval ago.
    fn advance(&mut self, now: Time, is_busy: bool, succeeded: Option<Time>) -> Vec<Time> {
        let Some(first) = self.state.next.filter(|first| *first <= now) else { return Vec::new() };
        if self.entry.from_last_success && (is_busy || succeeded.is_some()) {
            // `succeeded` is by a consumer's clock, while its key expires by the storage's clock.
            // The time is clamped so that, if the clocks differ, the next check is still in the
            // future and at most one interval away.
            let earliest = now.micros() + MIN_RECHECK_MICROS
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
