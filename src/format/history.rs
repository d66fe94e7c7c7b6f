//! A task's *history* is what it has recorded and what it has been sent. Each item is a key of its own, so adding
//! one costs the same however many there are.

use std::collections::{BTreeMap, HashMap, HashSet};

use huey_storage::{Time, Txn};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::format::codec;
use crate::format::envelope::{OpenError, Sealer};
use crate::format::history_key::{HistoryKey, Part};
use crate::format::input::Input;
use crate::format::json::{is_default, to_json};
use crate::format::payload::MAX_PAYLOAD_BYTES;
use crate::types::failure::Failure;
use crate::types::timeline::TimelineKind;

/// The most steps, sleeps, waits and calls of one task. It can be sent as many signals.
pub(crate) const MAX_ENTRIES: usize = 10_000;
/// The most bytes in the values of its steps and calls together. Its signals can have as many.
pub(crate) const MAX_BYTES: usize = MAX_PAYLOAD_BYTES;
/// A timeline leaves out larger values.
const MAX_SHOWN_BYTES: usize = 1024;

/// What is stored about a step, a sleep, a wait, a call, a signal or a checkpoint.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Entry {
    pub kind: TimelineKind,
    pub name: String,
    /// How many of the same kind and name come before it in the task's code.
    #[serde(skip_serializing_if = "is_default")]
    pub count: u32,
    /// Orders the entries of a timeline that have the same time.
    #[serde(skip_serializing_if = "is_default")]
    pub position: usize,
    pub started: Time,
    #[serde(skip_serializing_if = "is_default")]
    pub finished: Option<Time>,
    /// By the storage's clock, when a sleep ends, a wait times out, or a step is tried again.
    #[serde(skip_serializing_if = "is_default")]
    pub until: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub tries: u32,
    /// For a wait, how many signals it has passed over because it could not read them.
    #[serde(skip_serializing_if = "is_default")]
    pub skipped: u32,
    /// For a wait that could not read its signal, the task's `restarts` at that time.
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub called: Option<Called>,
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
    #[serde(skip_serializing_if = "is_default")]
    pub after_failure: AfterFailure,
    /// For a signal with a key, the digest of its name and that key.
    #[serde(skip_serializing_if = "is_default")]
    pub digest: Option<String>,
    /// The encoded value, which is a part of the envelope by itself.
    #[serde(skip)]
    pub value: Vec<u8>,
}

/// The last step of what a task has called.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Called {
    pub id: String,
    pub created: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_workflow: bool,
}

/// What the task has done about a step or a call that has failed, or a signal that it could not read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AfterFailure {
    /// Nothing yet.
    #[default]
    Undecided,
    /// Nothing yet, and the step has asked that the task is not retried.
    UndecidedAndFinal,
    /// The task has gone on, so every later run must get the same failure.
    Handled,
    /// The task's attempt has failed too, so its next one starts the step or the call again.
    RunsAgain,
}

impl Entry {
    /// The transaction that stores this at `key`.
    pub fn put(&self, sealer: &Sealer, key: &str) -> Txn {
        let sealed = sealer.seal(&[b"history", key.as_bytes()], &[&to_json(self), &self.value]);
        Txn::new().put(key, sealed, None)
    }

    pub fn open(sealer: &Sealer, key: &str, sealed: &[u8]) -> Result<Self, OpenError> {
        let [json, value] = sealer.open(&[b"history", key.as_bytes()], sealed)?;
        let entry = serde_json::from_slice(json.of(sealed)).map_err(|_| OpenError::Malformed)?;
        Ok(Self { value: value.of(sealed).into(), ..entry })
    }
}

/// An item of a timeline, as the record of a completed task stores it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Shown(pub Entry, pub Option<Box<RawValue>>);

/// A history that has been read.
#[derive(Default)]
pub(crate) struct History {
    /// The keys that it is stored in.
    pub keys: HashSet<String>,
    /// The steps, sleeps, waits and calls, by key.
    pub entries: HashMap<String, Entry>,
    /// The size of the values of the steps and the calls.
    pub bytes: usize,
    pub checkpoint: Option<Entry>,
    pub result: Option<Vec<u8>>,
    /// The outcome of each call that has finished, by its id.
    pub outcomes: HashMap<String, (Input, Vec<u8>)>,
    /// The ids of the calls that were cancelled together with the task.
    pub cancelled: HashSet<String>,
    pub signal_count: usize,
    signals: HashMap<String, Vec<Entry>>,
    /// For each name of a signal, the counts of the waits that have timed out, in order.
    timeouts: HashMap<String, Vec<u32>>,
    /// For each name of a signal, how many signals the wait with each count has skipped.
    skips: HashMap<String, BTreeMap<u32, u32>>,
    /// Why one of the keys could not be opened.
    pub damage: Option<OpenError>,
}

impl History {
    /// Adds a key that has been read. Signals must be added in order.
    pub fn add(&mut self, sealer: &Sealer, key: String, sealed: &[u8]) {
        let Some((part, rest)) = Part::of(&key).filter(|_| !self.keys.contains(&key)) else {
            return;
        };
        match part {
            Part::Cancelled => drop(self.cancelled.insert(rest.into())),
            Part::Outcome => match Input::open(sealer, &key, sealed) {
                Some(outcome) => {
                    self.bytes += outcome.1.len();
                    self.outcomes.insert(rest.into(), outcome);
                }
                None => self.damage = Some(OpenError::Forged),
            },
            part if part.is_entry() => match Entry::open(sealer, &key, sealed) {
                Ok(entry) => self.insert(key.clone(), entry),
                Err(why) => self.damage = Some(why),
            },
            _ => {}
        }
        self.keys.insert(key);
    }

    /// Adds or replaces an entry.
    pub fn insert(&mut self, key: String, entry: Entry) {
        match Part::of(&key) {
            Some((Part::Checkpoint, _)) => self.checkpoint = Some(entry),
            Some((Part::Result, _)) => self.result = Some(entry.value),
            Some((Part::Signal, _)) => {
                // Signals can be read by themselves, without the marks of those that have keys.
                let prefix = key.rsplitn(3, '/').last().unwrap_or_default();
                self.keys.extend(
                    entry.digest.as_ref().map(|it| format!("{prefix}/{}/{it}", Part::Sent.name())),
                );
                self.signal_count += 1;
                self.signals.entry(entry.name.clone()).or_default().push(entry);
            }
            _ => {
                if entry.kind == TimelineKind::Wait && entry.finished.is_some() {
                    let counts = self.timeouts.entry(entry.name.clone()).or_default();
                    if let Err(at) = counts.binary_search(&entry.count) {
                        counts.insert(at, entry.count);
                    }
                }
                if entry.skipped > 0 {
                    self.skips
                        .entry(entry.name.clone())
                        .or_default()
                        .insert(entry.count, entry.skipped);
                }
                self.bytes += entry.value.len();
                self.bytes -=
                    self.entries.insert(key.clone(), entry).map_or(0, |old| old.value.len());
            }
        }
        self.keys.insert(key);
    }

    /// The waits for a name get its signals in order, and one that has timed out gets none. So receiving a signal
    /// need not be recorded.
    fn signal_index(&self, name: &str, count: u32) -> usize {
        let timeouts = self.timeouts.get(name).map_or(&[][..], Vec::as_slice);
        let skips = self.skips.get(name).into_iter().flat_map(|skips| skips.range(..=count));
        let skipped: usize = skips.map(|(_, skipped)| *skipped as usize).sum();
        count as usize + skipped - timeouts.partition_point(|earlier| *earlier < count)
    }

    /// The signal for the wait with this name and count, unless that wait has timed out.
    pub fn signal_for(&self, name: &str, count: u32) -> Option<&Entry> {
        self.signals.get(name)?.get(self.signal_index(name, count))
    }

    /// Whether the task has recorded anything that comes after this wait.
    pub fn has_passed(&self, wait: &Entry) -> bool {
        let is_later_wait =
            |it: &Entry| (it.kind, &it.name) == (wait.kind, &wait.name) && it.count > wait.count;
        self.entries
            .values()
            .chain(&self.checkpoint)
            .any(|it| it.position > wait.position || is_later_wait(it))
    }

    /// A guard that holds while the task has been sent no signal other than those that are here.
    pub fn if_no_new_signal(&self, key: &HistoryKey) -> Txn {
        Txn::new().if_key(key.signal(self.signal_count), None)
    }

    /// A copy of an entry. If that is of a call which has finished, the copy has its outcome.
    pub fn with_outcome(&self, entry: &Entry) -> Entry {
        let called = entry.called.as_ref().filter(|_| entry.finished.is_none());
        let Some((outcome, value)) = called.and_then(|called| self.outcomes.get(&called.id)) else {
            return entry.clone();
        };
        let failure = outcome.failure.as_ref().map(|failure| failure.origin().clone());
        Entry { finished: Some(outcome.finished), failure, value: value.clone(), ..entry.clone() }
    }

    /// The calls that have not finished.
    pub fn unfinished_calls(&self) -> impl Iterator<Item = &Called> {
        let unfinished = self.entries.values().filter(|entry| entry.finished.is_none());
        let calls = unfinished.filter_map(|entry| entry.called.as_ref());
        calls.filter(|called| !self.outcomes.contains_key(&called.id))
    }

    /// Everything in the order in which it began. A wait is joined with its signal, and a call with its outcome.
    pub fn timeline(&self) -> Vec<Shown> {
        let show = |entry: &Entry, value: &[u8]| {
            let value = (value.len() <= MAX_SHOWN_BYTES).then(|| codec::shown(None, value));
            Shown(Entry { value: Vec::new(), ..entry.clone() }, value.flatten())
        };
        let mut items = Vec::new();
        let mut received = HashSet::new();
        for entry in self.entries.values().chain(&self.checkpoint) {
            let is_open = entry.finished.is_none();
            let is_waiting = is_open && entry.kind == TimelineKind::Wait;
            let outcome = entry.called.as_ref().and_then(|called| self.outcomes.get(&called.id));
            if let Some(signal) = self.signal_for(&entry.name, entry.count).filter(|_| is_waiting) {
                received.insert((&entry.name, self.signal_index(&entry.name, entry.count)));
                items.push(show(
                    &Entry {
                        finished: signal.finished,
                        digest: signal.digest.clone(),
                        ..entry.clone()
                    },
                    &signal.value,
                ));
            } else if let Some((outcome, value)) = outcome.filter(|_| is_open) {
                let (finished, failure) = (Some(outcome.finished), outcome.failure.clone());
                items.push(show(&Entry { finished, failure, ..entry.clone() }, value));
            } else {
                items.push(show(entry, &entry.value));
            }
        }
        for (name, signals) in &self.signals {
            let others =
                signals.iter().enumerate().filter(|(at, _)| !received.contains(&(name, *at)));
            items.extend(others.map(|(_, signal)| show(signal, &signal.value)));
        }
        items
            .sort_by_key(|Shown(it, _)| (it.started, it.kind == TimelineKind::Signal, it.position));
        items
    }
}
