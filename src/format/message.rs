//! A task's body in the storage: a JSON header and the arguments, signed together with the id,
//! name, queue, group and priority that are stored beside them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use huey_storage::{Capacity, Place, Task, Time, Txn};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::format::envelope::{OpenError, Sealer, Segment, Version};
use crate::format::json::{is_default, to_json};
use crate::format::subqueue::Subqueue;
use crate::format::unique_key::{DuplicateOf, UniqueKey};
use crate::format::{envelope, keys, unknown_fields};
use crate::types::error::Result;
use crate::types::failure::Failure;
use crate::types::names::check_name;
use crate::types::options::seconds;
use crate::types::record::Origin;
use crate::types::shared_options::SharedOptions;

/// The most steps that may wait for one step. That step writes to all of them in the one
/// transaction that finishes it, and a transaction's size is limited.
pub(crate) const MAX_DEPENDENTS: usize = 500;

/// How many earlier attempts a message remembers.
const MAX_ATTEMPTS: usize = 20;
/// How many of its members a callback names.
pub(crate) const MAX_LISTED_STEPS: usize = 100;

/// Everything in a message other than the arguments. Readers ignore fields that they do not know,
/// and writers omit fields that have their default value.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Header {
    /// When the call was enqueued. All the steps of a workflow have the same time.
    pub created: Time,
    /// The options that were set on the call. Those in `#[task(..)]` are not stored, and come from
    /// the consumer's code.
    #[serde(skip_serializing_if = "SharedOptions::is_empty")]
    pub options: SharedOptions,
    /// How many retries the task has used.
    #[serde(skip_serializing_if = "is_default")]
    pub retried: u32,
    /// The latest attempts that have ended, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<StoredAttempt>,
    /// How many earlier runs are no longer listed in `attempts`.
    #[serde(skip_serializing_if = "is_default")]
    pub dropped_attempts: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub expires_at: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub origin: Option<Origin>,
    /// If a schedule entry enqueued the task, the time of that tick.
    #[serde(skip_serializing_if = "is_default")]
    pub tick: Option<Time>,
    /// If that entry has `from_last_success`, how long it waits after this task has completed.
    #[serde(rename = "pause", skip_serializing_if = "is_default", with = "seconds")]
    pub interval_after_success: Option<Duration>,
    /// Whether the caller chose the task's id.
    #[serde(skip_serializing_if = "is_default")]
    pub chosen: bool,
    #[serde(rename = "waits", skip_serializing_if = "is_default")]
    pub dependencies: Option<Dependencies>,
    #[serde(rename = "feeds", skip_serializing_if = "is_default")]
    pub dependents: Vec<Dependent>,
    /// The ids of the first members of the chord whose callback this is. They are only for showing.
    #[serde(skip_serializing_if = "is_default")]
    pub members: Vec<String>,
    /// The ids of steps that had finished when this one was retried. They are only for showing.
    #[serde(skip_serializing_if = "is_default")]
    pub former_dependents: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub unique: Option<UniqueKey>,
    #[serde(rename = "twin", skip_serializing_if = "is_default")]
    pub duplicate_of: Option<DuplicateOf>,
    /// Set on a unique task that was stored without taking its key, such as one from the
    /// application's transaction. The value is the task's real priority. The task is stored with
    /// the highest priority until a consumer has claimed it and tried to take the key.
    #[serde(skip_serializing_if = "is_default")]
    pub arriving: Option<i32>,
    /// If a debounced call has replaced the task's arguments, the time of that call.
    #[serde(skip_serializing_if = "is_default")]
    pub revised: Option<Time>,
    /// Whether the step was stored on a stage (see `enqueue::stage`) and has yet to move to its
    /// gate.
    #[serde(skip_serializing_if = "is_default")]
    pub staged: bool,
    /// The start time or delay of a task that first has to wait on a line.
    #[serde(skip_serializing_if = "is_default")]
    pub start: Option<Start>,
    /// The JSON from which this header was read. It may have fields from a later release, which
    /// must be preserved when the header is written again.
    #[serde(skip)]
    pub original: Option<Arc<[u8]>>,
}

/// One run of a task. If the task finished without running, `started` is `None`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredAttempt {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<Time>,
    pub finished: Time,
    pub consumer: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

/// When a task becomes due.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Start {
    At(Time),
    After(Duration),
}

impl Start {
    pub fn of(place: &Place) -> Option<Self> {
        match *place {
            Place::At(time) => Some(Self::At(time)),
            Place::After(delay) => Some(Self::After(delay)),
            Place::Now | Place::Line(..) => None,
        }
    }
}

impl From<Start> for Place {
    fn from(start: Start) -> Self {
        match start {
            Start::At(time) => Self::At(time),
            Start::After(delay) => Self::After(delay),
        }
    }
}

/// The steps that a step waits for: how many there are, and how it takes their outcomes.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dependencies {
    pub count: usize,
    pub shape: InputShape,
    /// Whether all those steps have finished and their outcomes have been read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read: bool,
    /// Whether the step's gate is counted (see `lifecycle::counted`).
    #[serde(rename = "counted", default, skip_serializing_if = "is_default")]
    pub is_counted: bool,
}

/// What a step's first parameter takes from the outcomes that it waited for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum InputShape {
    Nothing,
    Value,
    Values,
    Results,
    Failure,
}

/// A step that waits for the task whose header lists it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dependent {
    /// The id of the waiting step.
    pub to: String,
    /// Which of the waiting step's inputs this task provides.
    #[serde(default, skip_serializing_if = "is_default")]
    pub index: usize,
    /// Whether the waiting step takes no result, so that none is copied to it.
    #[serde(rename = "bare", default, skip_serializing_if = "is_default")]
    pub ignores_result: bool,
    /// Whether this task is counted at the waiting step's gate, and so holds no permit there.
    #[serde(rename = "counted", default, skip_serializing_if = "is_default")]
    pub is_counted: bool,
}

/// The name of the gate on which a step waits. The name includes the workflow's creation time,
/// because a chosen id can be used again by a later workflow.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Gate(pub String);

impl Gate {
    pub fn line(&self) -> String {
        [keys::GATES, &self.0].concat()
    }

    pub fn place(&self) -> Place {
        Place::Line(self.line(), Capacity::Gate)
    }

    /// The key of the outcome that the step at `index` passes through this gate.
    pub fn input(&self, index: impl std::fmt::Display) -> String {
        format!("{}{}/{index}", keys::INPUTS, self.0)
    }

    /// The key that says how many steps a counted gate still waits for.
    pub fn counter(&self) -> String {
        [keys::REMAINING, &self.0].concat()
    }

    /// Makes a counted gate wait for `steps` more steps.
    fn expect(&self, steps: i64) -> Txn {
        Txn::new().add(self.counter(), steps, None).take(self.line(), self.holder(), None)
    }

    /// Makes a counted gate wait for `steps` fewer steps.
    pub fn count_down(&self, steps: i64) -> Txn {
        Txn::new().add(self.counter(), -steps, None)
    }

    /// The name under which the one permit on a counted gate is held.
    pub fn holder(&self) -> String {
        format!("{}\u{1f}", self.0)
    }
}

impl Header {
    pub(super) fn read(json: &[u8]) -> Result<Self, OpenError> {
        match serde_json::from_slice(json) {
            Ok(header) => Ok(Self { original: Some(json.into()), ..header }),
            // serde has no other way to tell this error from others.
            Err(error) if error.to_string().starts_with("unknown variant") => {
                Err(OpenError::UnknownValue)
            }
            Err(_) => Err(OpenError::Malformed),
        }
    }

    fn write(&self) -> Vec<u8> {
        let with_unknown_fields = |original: &[u8]| {
            let known = to_json(&serde_json::from_slice::<Self>(original).ok()?);
            if known == original {
                return None;
            }
            let [known, original] = [&known, original].map(serde_json::from_slice::<Value>);
            let mut new = serde_json::to_value(self).ok()?;
            unknown_fields::restore(&mut new, &known.ok()?, &original.ok()?);
            Some(to_json(&new))
        };
        self.original.as_deref().and_then(with_unknown_fields).unwrap_or_else(|| to_json(self))
    }

    /// Adds an attempt that has ended. Only the latest ones are kept, so that a message stays small.
    pub fn add_attempt(&mut self, attempt: StoredAttempt) {
        self.attempts.push(attempt);
        let dropped = self.attempts.drain(..self.attempts.len().saturating_sub(MAX_ATTEMPTS));
        self.dropped_attempts += dropped.filter(|attempt| attempt.started.is_some()).count() as u32;
    }

    /// The gate of a step of the same workflow.
    pub fn gate(&self, id: &str) -> Gate {
        Gate(format!("{id}@{}", self.created.micros()))
    }

    /// A header with only the fields that say which keys and permits the task holds. The values may
    /// come from an untrusted message, so invalid names are dropped and the list is bounded.
    fn held_resources(&self) -> Self {
        let Self { created, chosen, dependencies, .. } = *self;
        let mut dependents = self.dependents.clone();
        let unique = self.unique.clone().filter(|held| check_name("key", &held.digest).is_ok());
        dependents.retain(|dependent| check_name("id", &dependent.to).is_ok());
        dependents.truncate(MAX_DEPENDENTS);
        Self { created, chosen, dependencies, dependents, unique, ..Self::default() }
    }

    /// Whether the task has yet to read the outcomes of the steps that it waits for.
    pub fn is_waiting(&self) -> bool {
        self.dependencies.is_some_and(|dependencies| !dependencies.read)
    }

    /// The version of the envelope for this header. Version 0.1 of huey-rs would mishandle a counted
    /// gate, so a message that has to do with one gets a version that it does not read.
    fn version(&self) -> Version {
        let is_counted = self.dependencies.is_some_and(|dependencies| dependencies.is_counted)
            || self.dependents.iter().any(|dependent| dependent.is_counted);
        if is_counted { Version::Second } else { Version::First }
    }

    /// Takes a permit on the gate of each dependent step, so that those steps wait for this task.
    /// The permits are not held under the task's id, because a retry would then release them.
    /// Counted gates are left out, because a task must be counted only when it is first stored.
    pub fn hold_gates(&self) -> Txn {
        let mut txn = Txn::new();
        for dependent in self.dependents.iter().filter(|dependent| !dependent.is_counted) {
            txn = txn.take(self.gate(&dependent.to).line(), dependent.holder(), None);
        }
        txn
    }

    /// Makes the counted gates of dependent steps wait for the tasks with these headers.
    pub fn count_at_gates<'a>(headers: impl IntoIterator<Item = &'a Self>) -> Txn {
        let mut counts = BTreeMap::<_, (&Self, i64)>::new();
        for header in headers {
            for dependent in header.dependents.iter().filter(|dependent| dependent.is_counted) {
                counts.entry((&dependent.to, header.created)).or_insert((header, 0)).1 += 1;
            }
        }
        let expect =
            |((to, _), (header, steps)): ((&String, _), (&Self, _))| header.gate(to).expect(steps);
        counts.into_iter().map(expect).fold(Txn::new(), Txn::and)
    }

    /// Stops the dependent steps from waiting for this task.
    pub fn release_gates(&self) -> Txn {
        let release = |dependent: &Dependent| dependent.release(&self.gate(&dependent.to));
        self.dependents.iter().map(release).fold(Txn::new(), Txn::and)
    }
}

impl Dependent {
    /// Stops this step, which waits on `gate`, from waiting for the task that lists it.
    pub fn release(&self, gate: &Gate) -> Txn {
        if self.is_counted {
            gate.count_down(1)
        } else {
            Txn::new().release(gate.line(), self.holder())
        }
    }

    /// The name under which the permit on this step's gate is held. The control character keeps the
    /// name from being a task's id, and the step's id keeps it distinct from those on other gates.
    fn holder(&self) -> String {
        format!("{}\u{1f}{}", self.to, self.index)
    }
}

/// Calls `then` with the fields that are stored beside a message and covered by its signature.
fn with_bound_fields<R>(task: &Task, then: impl FnOnce(&[&[u8]]) -> R) -> R {
    let queue = Subqueue::parse(&task.queue).queue;
    let [id, name, queue, group] = [&task.id, &task.name, queue, &task.group].map(str::as_bytes);
    then(&[b"task", id, name, queue, group, &task.priority.to_be_bytes()])
}

/// A copy of `task` with a body made of `header` and `arguments`.
pub(crate) fn seal(sealer: &Sealer, task: &Task, header: &Header, arguments: &[u8]) -> Task {
    let parts = [&header.write(), arguments];
    let summary = || to_json(&header.held_resources());
    let seal = |bound: &[&[u8]]| sealer.seal_with_summary(header.version(), bound, &parts, summary);
    let body = with_bound_fields(task, seal);
    Task {
        id: task.id.clone(),
        name: task.name.clone(),
        queue: task.queue.clone(),
        group: task.group.clone(),
        priority: task.priority,
        body,
    }
}

/// Checks a task's signature, and returns its header and its arguments.
pub(crate) fn open(sealer: &Sealer, task: &Task) -> Result<(Header, Segment), OpenError> {
    let [header, arguments] = parts(sealer, task)?;
    Ok((Header::read(header.of(&task.body))?, arguments))
}

/// Does what [`open`] does, but leaves the header as JSON.
pub(crate) fn parts(sealer: &Sealer, task: &Task) -> Result<[Segment; 2], OpenError> {
    with_bound_fields(task, |bound| sealer.open(bound, &task.body))
}

/// Reads which keys and permits a task holds, without checking its signature. They must be freed
/// even when the message is rejected.
pub(crate) fn held_resources(task: &Task) -> Header {
    read_held_resources(&serde_json::from_slice(envelope::summary(&task.body)).unwrap_or_default())
}

/// Each field is read by itself, so that one which cannot be read does not hide the others.
fn read_held_resources(header: &Value) -> Header {
    fn field<T: DeserializeOwned + Default>(header: &Value, name: &str) -> T {
        T::deserialize(&header[name]).unwrap_or_default()
    }
    let header = Header {
        created: field(header, "created"),
        chosen: field(header, "chosen"),
        dependencies: field(header, "waits"),
        dependents: field(header, "feeds"),
        unique: field(header, "unique"),
        ..Header::default()
    };
    header.held_resources()
}

/// Seals a task's body again with the current secret and settings. Returns `None` if the body is up
/// to date, and an error if it cannot be trusted.
pub(crate) fn renewed(sealer: &Sealer, task: &Task) -> Result<Option<Vec<u8>>, OpenError> {
    with_bound_fields(task, |bound| {
        sealer.renew(bound, &task.body, |parts| {
            let header = serde_json::from_slice(&parts[0]).map_err(|_| OpenError::Malformed)?;
            Ok((to_json(&read_held_resources(&header)), false))
        })
    })
}

pub(crate) fn is_outdated(sealer: &Sealer, task: &Task) -> bool {
    with_bound_fields(task, |bound| sealer.is_outdated(bound, &task.body))
}
