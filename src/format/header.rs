//! The header of a message, and the keys and permits that it says the task holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use huey_storage::{Place, Time, Txn};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::format::envelope::{OpenError, Version};
use crate::format::gate::{Dependencies, Dependent, Gate, MAX_DEPENDENTS};
use crate::format::history_key::HistoryKey;
use crate::format::json::{is_default, to_json};
use crate::format::outline::Outline;
use crate::format::sequence::Sequence;
use crate::format::tags::{MAX_TAGS, Tags};
use crate::format::unique_key::{DuplicateOf, UniqueKey};
use crate::format::unknown_fields;
use crate::format::workflow::{Added, StepNote, WorkflowKey};
use crate::types::error::Result;
use crate::types::failure::Failure;
use crate::types::names::check_name;
use crate::types::options::seconds;
use crate::types::record::Origin;
use crate::types::shared_options::SharedOptions;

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
    /// How often an operator has retried or restored the task since it has had a history.
    #[serde(skip_serializing_if = "is_default")]
    pub restarts: u32,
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
    pub tags: Tags,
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
    /// If several steps wait on one gate, the id of the first of them.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_gate: Option<String>,
    #[serde(rename = "workflow", skip_serializing_if = "is_default")]
    pub membership: Option<Box<Membership>>,
    #[serde(skip_serializing_if = "is_default")]
    pub step_name: Option<String>,
    /// If this is a [carrier](super::carrier), the id of its call.
    #[serde(skip_serializing_if = "is_default")]
    pub carries: Option<String>,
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
    /// For an ordered task, the sequence that it has joined. It then waits on that line or is its first.
    #[serde(skip_serializing_if = "is_default")]
    pub sequence: Option<Sequence>,
    /// If a larger batch with this item has failed, the most items in its next batch.
    #[serde(skip_serializing_if = "is_default")]
    pub max_batch: Option<u32>,
    /// Whether the task has a [history](super::history). The first transaction that records anything sets this.
    #[serde(rename = "history", skip_serializing_if = "is_default")]
    pub has_history: bool,
    /// If another task has called this one and waits for its outcome, that task's history.
    #[serde(skip_serializing_if = "is_default")]
    pub caller: Option<HistoryKey>,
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

/// The workflow that a task belongs to.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Membership {
    /// The workflow's id.
    pub id: String,
    #[serde(skip_serializing_if = "is_default")]
    pub added: Option<Added>,
    /// Whether the steps of its call may share gates and results.
    #[serde(rename = "graph", skip_serializing_if = "is_default")]
    pub is_graph: bool,
    /// Whether the enqueue could not store the workflow's outline, and this step has the cleaner do so.
    #[serde(skip_serializing_if = "is_default")]
    pub announces: bool,
    /// In that case, the last step has the outline.
    #[serde(skip_serializing_if = "is_default")]
    pub outline: Option<Box<Outline>>,
}

impl Membership {
    /// `created` is when the task was enqueued.
    pub fn key(&self, created: Time) -> WorkflowKey {
        let created = self.added.map_or(created, |added| added.workflow_created);
        WorkflowKey { id: self.id.clone(), created }
    }

    /// Whether finishing the task with a result changes nothing about the workflow but a counter.
    pub fn is_plain(&self) -> bool {
        self.added.is_none() && !self.announces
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

    pub(super) fn write(&self) -> Vec<u8> {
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

    /// The gate on which this task waits, given its id.
    pub fn own_gate(&self, id: &str) -> Gate {
        Gate::new(self.shared_gate.as_deref().unwrap_or(id), self.created)
    }

    /// The gate of a step that waits for this task.
    pub fn gate_of(&self, dependent: &Dependent) -> Gate {
        match &dependent.added {
            Some(added) => added.gate.clone(),
            None => Gate::new(&dependent.to, self.created),
        }
    }

    pub fn workflow(&self) -> Option<WorkflowKey> {
        Some(self.membership.as_ref()?.key(self.created))
    }

    /// Whether a running step has added this task to its workflow.
    pub fn is_added(&self) -> bool {
        self.membership.as_ref().is_some_and(|membership| membership.added.is_some())
    }

    /// The note that describes a task which has been added to a workflow.
    pub fn note_if_added(&self, task: &str) -> Option<StepNote> {
        Some(StepNote {
            state: None,
            added: Some(self.membership.as_ref()?.added?),
            created: self.created,
            task: task.into(),
            name: self.step_name.clone(),
            origin: match &self.origin {
                Some(Origin::Task(id)) => Some(id.to_string()),
                _ => None,
            },
            next: self.dependents.iter().map(|dependent| dependent.to.clone()).collect(),
            shared_gate: self.shared_gate.clone(),
        })
    }

    /// A header with only the fields that say which keys and permits the task holds. The values may
    /// come from an untrusted message, so invalid names are dropped and the list is bounded.
    pub(super) fn held_resources(&self) -> Self {
        let Self { created, chosen, dependencies, has_history, .. } = *self;
        let mut dependents = self.dependents.clone();
        let unique = self.unique.clone().filter(|held| check_name("key", &held.digest).is_ok());
        dependents.retain(Dependent::is_storable);
        dependents.truncate(MAX_DEPENDENTS);
        let sequence = self.sequence.clone().filter(Sequence::is_storable);
        let is_id = |id: &String| check_name("id", id).is_ok();
        let membership = self
            .membership
            .as_deref()
            .filter(|it| is_id(&it.id))
            .map(|it| Box::new(Membership { id: it.id.clone(), outline: None, ..*it }));
        Self {
            created,
            chosen,
            dependencies,
            dependents,
            shared_gate: self.shared_gate.clone().filter(is_id),
            membership,
            unique,
            sequence,
            has_history,
            tags: self.tags.iter().filter(|tag| is_id(tag)).take(MAX_TAGS).cloned().collect(),
            caller: self.caller.clone().filter(|caller| is_id(&caller.id)),
            ..Self::default()
        }
    }

    /// Whether the task has yet to read the outcomes of the steps that it waits for.
    pub fn is_waiting(&self) -> bool {
        self.dependencies.is_some_and(|dependencies| !dependencies.read)
    }

    /// The version of the envelope for this header. Version 0.1 of huey-rs would mishandle a counted
    /// gate, an order, a graph, an added step, a carrier, a history, a caller or a tag, so those get a version that it
    /// does not read.
    pub(super) fn version(&self) -> Version {
        let is_counted = self.dependencies.is_some_and(|dependencies| dependencies.is_counted)
            || self.dependents.iter().any(|dependent| dependent.is_counted);
        let is_ordered = self.sequence.is_some() || self.options.is_ordered();
        let is_in_graph = self.membership.as_ref().is_some_and(|it| it.is_graph)
            || self.dependents.iter().any(|dependent| dependent.added.is_some());
        let is_durable = self.has_history || self.caller.is_some();
        let is_new = is_counted
            || is_ordered
            || is_in_graph
            || is_durable
            || self.carries.is_some()
            || !self.tags.is_empty();
        if is_new { Version::Second } else { Version::First }
    }

    /// Takes a permit on the gate of each dependent step, so that those steps wait for this task.
    /// The permits are not held under the task's id, because a retry would then release them.
    /// Counted gates are left out, because a task must be counted only when it is first stored.
    pub fn hold_gates(&self) -> Txn {
        let mut txn = Txn::new();
        for dependent in self.dependents.iter().filter(|dependent| !dependent.is_counted) {
            txn = txn.take(self.gate_of(dependent).line(), dependent.holder(), None);
        }
        txn
    }

    /// Makes the counted gates of dependent steps wait for the tasks with these headers.
    pub fn count_at_gates<'a>(headers: impl IntoIterator<Item = &'a Self>) -> Txn {
        let mut counts = BTreeMap::<_, i64>::new();
        for header in headers {
            for dependent in header.dependents.iter().filter(|dependent| dependent.is_counted) {
                *counts.entry((&dependent.to, header.created)).or_default() += 1;
            }
        }
        let expect =
            |((to, created), steps): ((&String, _), _)| Gate::new(to, created).expect(steps);
        counts.into_iter().map(expect).fold(Txn::new(), Txn::and)
    }

    /// Stops the dependent steps from waiting for this task.
    pub fn release_gates(&self) -> Txn {
        let release = |dependent: &Dependent| dependent.release(&self.gate_of(dependent));
        self.dependents.iter().map(release).fold(Txn::new(), Txn::and)
    }
}
