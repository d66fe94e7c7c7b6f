//! An entry together with what the storage remembers of it. Every change is guarded by the value
//! that was read, so of any number of schedulers and editors one wins and the others read again.
//!
//! A dynamic entry is stored whole and signed, and indexed by its next tick. Of a static one only
//! the state is stored, so each consumer fires those in its own code, by its own rule.

use std::time::Duration;

use huey_storage::{Time, Txn};
use serde::{Deserialize, Serialize};

use crate::format::envelope::{OpenError, Sealer};
use crate::format::json::to_json;
use crate::format::keys;
use crate::schedule::entry::Entry;
use crate::schedule::missed::Missed;
use crate::schedule::rule::Rule;
use crate::schedule::ticks::{GRACE, Ticks};
use crate::types::error::{Error, Result};

/// How long past its next tick a static entry's state stays, so that one which has left the code
/// goes away. That of a disabled one stays, or it would enable itself.
const MEMORY: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct EntryState {
    /// The last tick, or what stands in for it: the next is counted from here.
    pub last: Time,
    pub next: Option<Time>,
    pub last_run_at: Option<Time>,
    pub count: u64,
    pub disabled: bool,
    pub last_task: Option<String>,
    /// The rule by which a static entry last ticked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<Rule>,
}

#[derive(Clone)]
pub(super) struct StoredEntry {
    pub entry: Entry,
    pub ticks: Ticks,
    pub state: EntryState,
    /// The stored value, and where it was in the index.
    pub seen: Option<Vec<u8>>,
    pub indexed: Option<Time>,
}

pub(super) fn index_key(time: Time, name: &str) -> String {
    format!("{}{:016}/{name}", keys::DUE, time.micros())
}

pub(super) fn entry_key(name: &str) -> String {
    [keys::ENTRIES, name].concat()
}

impl StoredEntry {
    /// An entry that the storage does not have yet.
    pub fn fresh(entry: Entry, ticks: Ticks, now: Time) -> Self {
        let state = EntryState { disabled: !entry.enabled, ..EntryState::default() };
        let mut stored = Self { entry, ticks, state, seen: None, indexed: None };
        stored.count_from(now);
        stored
    }

    /// This static entry with its stored state. After a change of rule, ticks count from no earlier
    /// than `since`, so that a deploy fires no catch-up.
    pub fn with_state(&self, seen: Option<Vec<u8>>, now: Time, since: Time) -> Self {
        let mut stored = Self::fresh(self.entry.clone(), self.ticks.clone(), now);
        if let Some(state) =
            seen.as_deref().and_then(|it| serde_json::from_slice::<EntryState>(it).ok())
        {
            let is_same = state.rule.as_ref() == Some(&self.entry.rule);
            let last = if is_same { state.last } else { state.last.max(since) };
            stored.state = state;
            stored.count_from(last);
        }
        Self { seen, ..stored }
    }

    pub fn open(sealer: &Sealer, name: &str, sealed: Vec<u8>) -> Result<Self> {
        let read = || {
            let [entry, state] = sealer.open(&[b"entry", name.as_bytes()], &sealed)?;
            let entry =
                serde_json::from_slice(entry.of(&sealed)).map_err(|_| OpenError::Malformed)?;
            Ok((
                entry,
                serde_json::from_slice(state.of(&sealed)).map_err(|_| OpenError::Malformed)?,
            ))
        };
        let (entry, state): (Entry, EntryState) = read().map_err(|why: OpenError| {
            Error::Untrusted(format!("schedule entry {name:?}: {why}"))
        })?;
        let entry = Entry { name: name.into(), ..entry };
        Ok(Self { ticks: entry.ticks()?, entry, indexed: state.due(), state, seen: Some(sealed) })
    }

    pub fn key(&self) -> String {
        if self.entry.is_static {
            [keys::TICKS, &self.entry.name].concat()
        } else {
            entry_key(&self.entry.name)
        }
    }

    pub fn count_from(&mut self, last: Time) {
        (self.state.last, self.state.next) = (last, self.ticks.next(last));
    }

    /// Passes over the ticks until `now`. An interval keeps its phase.
    pub fn pass(&mut self, now: Time) {
        if let Some(first) = self.state.next.filter(|first| *first <= now) {
            self.count_from(self.ticks.due(first, now, Missed::Once).1);
        }
    }

    /// The same, unless the scheduler is about to fire them.
    pub fn skip_to(&mut self, now: Time) {
        if self.state.next.is_some_and(|first| now.since(first) > GRACE) {
            self.pass(now);
        }
    }

    pub fn write(&self, sealer: &Sealer, now: Time) -> Txn {
        let (key, Self { entry, state, .. }) = (self.key(), self);
        let txn = Txn::new().if_key(&key, self.seen.clone());
        if entry.is_static {
            let state = EntryState { rule: Some(entry.rule.clone()), ..state.clone() };
            let ttl = state.next.unwrap_or(now).since(now) + MEMORY;
            return txn.put(key, to_json(&state), (!state.disabled).then_some(ttl));
        }
        let parts = [&entry.definition()[..], &to_json(state)];
        let mut txn = txn.put(key, sealer.seal(&[b"entry", entry.name.as_bytes()], &parts), None);
        if self.seen.is_none() {
            txn = txn.add(keys::ENTRY_COUNT, 1, None);
        }
        if let Some(old) = self.indexed.filter(|old| Some(*old) != state.due()) {
            txn = txn.delete(index_key(old, &entry.name));
        }
        state.due().into_iter().fold(txn, |txn, due| txn.put(index_key(due, &entry.name), "", None))
    }

    /// Counts the runs that have just been enqueued.
    pub fn count_runs(&mut self, ids: &[String], now: Time) {
        if let Some(id) = ids.last() {
            self.state.count += ids.len() as u64;
            (self.state.last_run_at, self.state.last_task) = (Some(now), Some(id.clone()));
        }
    }

    pub fn view(self) -> Entry {
        Entry {
            enabled: !self.state.disabled,
            last_run_at: self.state.last_run_at.map(Into::into),
            total_run_count: self.state.count,
            next_run: self.state.due().map(Into::into),
            ..self.entry
        }
    }
}

impl EntryState {
    pub fn due(&self) -> Option<Time> {
        self.next.filter(|_| !self.disabled)
    }
}
