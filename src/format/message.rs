//! A task's body in the storage: a JSON header and the arguments, signed together with the id,
//! name, queue, group and priority that are stored beside them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use huey_storage::{Capacity, Place, Task, Time, Txn};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::format::envelope::{OpenError, Sealer, Segment};
use crate::format::json::{is_default, to_json};
use crate::format::subqueue::Subqueue;
use crate::format::unique_key::{DuplicateOf, UniqueKey};
use crate::format::{envelope, keys, unknown_fields};
use crate::types::error::Result;
use crate::types::failure::Failure;
use crate::types::names::check_name;
use crate::types::options::{Options, seconds};
use crate::types::record::Origin;

/// A step's ending writes to each of those that wait for it, in one transaction.
pub(crate) const MAX_DEPENDENTS: usize = 500;

/// How many earlier attempts a message remembers.
const MAX_ATTEMPTS: usize = 20;

/// Readers pass over fields that they do not know, and writers leave out those at their default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Header {
    /// The same for every step of a workflow.
    pub created: Time,
    /// Those given with the call. The task's own come from the consumer's code.
    #[serde(skip_serializing_if = "Options::is_empty")]
    pub options: Options,
    /// The retries spent.
    #[serde(skip_serializing_if = "is_default")]
    pub retried: u32,
    /// The latest attempts that have ended, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<StoredAttempt>,
    #[serde(skip_serializing_if = "is_default")]
    pub expires_at: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub origin: Option<Origin>,
    /// The tick of a schedule entry that it stands for.
    #[serde(skip_serializing_if = "is_default")]
    pub tick: Option<Time>,
    /// How long that entry rests once this has completed.
    #[serde(skip_serializing_if = "is_default", with = "seconds")]
    pub pause: Option<Duration>,
    /// Its id was chosen by the caller.
    #[serde(skip_serializing_if = "is_default")]
    pub chosen: bool,
    #[serde(rename = "waits", skip_serializing_if = "is_default")]
    pub dependencies: Option<Dependencies>,
    #[serde(rename = "feeds", skip_serializing_if = "is_default")]
    pub dependents: Vec<Dependent>,
    #[serde(skip_serializing_if = "is_default")]
    pub unique: Option<UniqueKey>,
    #[serde(rename = "twin", skip_serializing_if = "is_default")]
    pub duplicate_of: Option<DuplicateOf>,
    /// It is unique, and came in a transaction of the application's without asking for its key.
    /// This is its priority, since it has the highest until it has asked.
    #[serde(skip_serializing_if = "is_default")]
    pub arriving: Option<i32>,
    /// When the call was made whose arguments it has, if that was a later one.
    #[serde(skip_serializing_if = "is_default")]
    pub revised: Option<Time>,
    /// It was stored on a stage, and has yet to be moved to its gate.
    #[serde(skip_serializing_if = "is_default")]
    pub staged: bool,
    /// When it is to start, if it had to be stored on a line first.
    #[serde(skip_serializing_if = "is_default")]
    pub start: Option<Start>,
    /// The JSON that this was read from. It may have fields of a later release, which are kept.
    #[serde(skip)]
    pub original: Option<Arc<[u8]>>,
}

/// One run of a task, or how it ended without one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredAttempt {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<Time>,
    pub finished: Time,
    pub consumer: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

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

/// What a step waits for.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dependencies {
    pub count: usize,
    pub shape: InputShape,
    /// All have ended, and their outcomes have been read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read: bool,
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

/// A step that waits for this one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Dependent {
    pub to: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub index: usize,
    /// It has no use for the result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bare: bool,
}

/// Names what one step waits for. It has the workflow's time, since a chosen id can be used again.
pub(crate) struct Gate(pub String);

impl Gate {
    pub fn line(&self) -> String {
        [keys::GATES, &self.0].concat()
    }

    pub fn place(&self) -> Place {
        Place::Line(self.line(), Capacity::Gate)
    }

    pub fn input(&self, index: impl std::fmt::Display) -> String {
        format!("{}{}/{index}", keys::INPUTS, self.0)
    }
}

impl Header {
    fn read(json: &[u8]) -> Result<Self, OpenError> {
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
        self.attempts.drain(..self.attempts.len().saturating_sub(MAX_ATTEMPTS));
    }

    /// The gate of a step of the same workflow.
    pub fn gate(&self, id: &str) -> Gate {
        Gate(format!("{id}@{}", self.created.micros()))
    }

    /// Only what says which keys and permits the task holds.
    fn holdings(&self) -> Self {
        let (&Self { created, chosen, dependencies, .. }, mut dependents) =
            (self, self.dependents.clone());
        let unique = self.unique.clone().filter(|held| check_name("key", &held.digest).is_ok());
        dependents.retain(|dependent| check_name("id", &dependent.to).is_ok());
        dependents.truncate(MAX_DEPENDENTS);
        Self { created, chosen, dependencies, dependents, unique, ..Self::default() }
    }

    /// Whether it has yet to get the outcomes that it waits for.
    pub fn is_waiting(&self) -> bool {
        self.dependencies.is_some_and(|dependencies| !dependencies.read)
    }

    /// Keeps the steps that wait for this one waiting. The permits are not held under the task's
    /// id, which would end them at a retry.
    pub fn hold_gates(&self) -> Txn {
        let hold = |txn: Txn, dependent: &Dependent| {
            txn.take(self.gate(&dependent.to).line(), dependent.holder(), None)
        };
        self.dependents.iter().fold(Txn::new(), hold)
    }

    pub fn release_gates(&self) -> Txn {
        let release = |txn: Txn, dependent: &Dependent| {
            txn.release(self.gate(&dependent.to).line(), dependent.holder())
        };
        self.dependents.iter().fold(Txn::new(), release)
    }
}

impl Dependent {
    /// No id has a control character, and steps do not share a holder across gates.
    fn holder(&self) -> String {
        format!("{}\u{1f}{}", self.to, self.index)
    }
}

fn bound<R>(task: &Task, then: impl FnOnce(&[&[u8]]) -> R) -> R {
    let queue = Subqueue::parse(&task.queue).queue;
    let [id, name, queue, group] = [&task.id, &task.name, queue, &task.group].map(str::as_bytes);
    then(&[b"task", id, name, queue, group, &task.priority.to_be_bytes()])
}

/// A copy of `task` with a body made of `header` and `arguments`.
pub(crate) fn seal(sealer: &Sealer, task: &Task, header: &Header, arguments: &[u8]) -> Task {
    let (parts, outline) = ([&header.write(), arguments], || to_json(&header.holdings()));
    let body = bound(task, |bound| sealer.seal_with_outline(bound, &parts, outline));
    let [id, name, queue, group] =
        [&task.id, &task.name, &task.queue, &task.group].map(Clone::clone);
    Task { id, name, queue, group, priority: task.priority, body }
}

/// The header and the arguments.
pub(crate) fn open(sealer: &Sealer, task: &Task) -> Result<(Header, Segment), OpenError> {
    let [header, arguments] = bound(task, |bound| sealer.open(bound, &task.body))?;
    Ok((Header::read(header.of(&task.body))?, arguments))
}

/// What a task says that it holds in the storage, whether or not its message can be trusted.
pub(crate) fn holdings(task: &Task) -> Header {
    read_holdings(&serde_json::from_slice(envelope::outline(&task.body)).unwrap_or_default())
}

/// Each field is read by itself, so that one which cannot be read does not hide the others.
fn read_holdings(header: &Value) -> Header {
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
    header.holdings()
}

/// The body as it would be sealed now, if that differs. What cannot be trusted is refused.
pub(crate) fn renewed(sealer: &Sealer, task: &Task) -> Result<Option<Vec<u8>>, OpenError> {
    bound(task, |bound| {
        sealer.renew(bound, &task.body, |parts| {
            let header = serde_json::from_slice(&parts[0]).map_err(|_| OpenError::Malformed)?;
            Ok((to_json(&read_holdings(&header)), false))
        })
    })
}

pub(crate) fn is_outdated(sealer: &Sealer, task: &Task) -> bool {
    bound(task, |bound| sealer.is_outdated(bound, &task.body))
}
