//! A schedule entry together with its stored state. Every write is guarded by the value that was
//! read. If several schedulers or editors write at once, one succeeds and the others read again.
//!
//! A *dynamic* entry is saved at run time. It is stored whole, signed, and indexed by its next
//! tick. A *static* entry is defined in the code. Only its state is stored, so each consumer fires
//! the static entries in its own code, by its own rules.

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

/// How long a static entry's state is stored after its next tick, so that the state of an entry
/// that was removed from the code expires. A disabled entry's state never expires, because the
/// entry would then be enabled again.
const STATE_TIME_TO_LIVE: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct EntryState {
    /// The time from which the next tick is counted. This is usually the last tick.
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
    /// The stored value as it was read, which guards the next write.
    pub seen: Option<Vec<u8>>,
    /// The time under which the entry was in the index when it was read.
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

    /// This static entry with the stored state `seen`. If the rule has changed, ticks are counted
    /// from no earlier than `since`, so that a deploy does not fire ticks from before the change.
    pub fn with_state(&self, seen: Option<Vec<u8>>, now: Time, since: Time) -> Self {
        let mut stored = Self::fresh(self.entry.clone(), self.ticks.clone(), now);
        if let Some(state) =
            seen.as_deref().and_then(|json| serde_json::from_slice::<EntryState>(json).ok())
        {
            let is_same = state.rule.as_ref() == Some(&self.entry.rule);
            let last = if is_same { state.last } else { state.last.max(since) };
            stored.state = state;
            stored.count_from(last);
        }
        Self { seen, ..stored }
    }

    pub fn open(sealer: &Sealer, name: &str, sealed: Vec<u8>) -> Result<Self> {
        let untrusted =
            |why: OpenError| Error::Untrusted(format!("schedule entry {name:?}: {why}"));
        let malformed = |_| untrusted(OpenError::Malformed);
        let [entry, state] =
            sealer.open(&[b"entry", name.as_bytes()], &sealed).map_err(untrusted)?;
        let entry: Entry = serde_json::from_slice(entry.of(&sealed)).map_err(malformed)?;
        let state: EntryState = serde_json::from_slice(state.of(&sealed)).map_err(malformed)?;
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

    /// Sets the next tick to the first one after `last`.
    pub fn count_from(&mut self, last: Time) {
        self.state.last = last;
        self.state.next = self.ticks.next(last);
    }

    /// Skips every tick up to `now`. An interval keeps its phase.
    pub fn skip_due_ticks(&mut self, now: Time) {
        if let Some(first) = self.state.next.filter(|first| *first <= now) {
            let (_, last) = self.ticks.due(first, now, Missed::Once);
            self.count_from(last);
        }
    }

    /// Like [`skip_due_ticks`](Self::skip_due_ticks), but does nothing if the first due tick is so
    /// recent that the scheduler is about to fire it.
    pub fn skip_missed_ticks(&mut self, now: Time) {
        if self.state.next.is_some_and(|first| now.since(first) > GRACE) {
            self.skip_due_ticks(now);
        }
    }

    /// The transaction that stores the entry and updates the index, unless someone else has changed
    /// the entry since it was read.
    pub fn write(&self, sealer: &Sealer, now: Time) -> Txn {
        let Self { entry, state, .. } = self;
        let key = self.key();
        let txn = Txn::new().if_key(&key, self.seen.clone());
        if entry.is_static {
            let state = EntryState { rule: Some(entry.rule.clone()), ..state.clone() };
            let ttl = state.next.unwrap_or(now).since(now) + STATE_TIME_TO_LIVE;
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
        if let Some(due) = state.due() {
            txn = txn.put(index_key(due, &entry.name), "", None);
        }
        txn
    }

    /// Counts the runs that have just been enqueued.
    pub fn count_runs(&mut self, ids: &[String], now: Time) {
        if let Some(id) = ids.last() {
            self.state.count += ids.len() as u64;
            self.state.last_run_at = Some(now);
            self.state.last_task = Some(id.clone());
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
