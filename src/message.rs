//! A task's body in the storage: a JSON header and the arguments, signed together with the id,
//! name, queue, group and priority that are stored beside them.

use std::ops::Range;

use huey_storage::{Task, Time};
use serde::{Deserialize, Serialize};

use crate::envelope::{Refusal, Sealer};
use crate::life::Lane;
use crate::{Failure, Options};

/// The most bytes in a task's arguments, and in its result.
pub(crate) const LARGEST: usize = 16 << 20;

/// Readers pass over fields that they do not know, and writers leave out those at their default.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Header {
    pub created: Time,
    /// Those given with the call. The task's own come from the consumer's code.
    #[serde(skip_serializing_if = "Options::is_empty")]
    pub options: Options,
    /// The retries spent.
    #[serde(skip_serializing_if = "is_default")]
    pub retried: u32,
    /// The latest attempts that have ended, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attempts: Vec<Attempt>,
    /// What a later release wrote, which a retry must carry on.
    #[serde(flatten)]
    pub unknown: serde_json::Map<String, serde_json::Value>,
}

/// One run of a task.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub started: Time,
    pub finished: Time,
    pub consumer: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The JSON of a header. These hold only text, numbers and lists, which cannot fail to encode.
pub(crate) fn header_json(header: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(header).expect("a header is plain data")
}

fn bound<R>(task: &Task, then: impl FnOnce(&[&[u8]]) -> R) -> R {
    let queue = Lane::parse(&task.queue).queue;
    let [id, name, queue, group] = [&task.id, &task.name, queue, &task.group].map(str::as_bytes);
    then(&[b"task", id, name, queue, group, &task.priority.to_be_bytes()])
}

/// `task` with a body made of `header` and `arguments`.
pub(crate) fn seal(sealer: &Sealer, task: Task, header: &Header, arguments: &[u8]) -> Task {
    let body = bound(&task, |bound| sealer.seal(bound, &[&header_json(header), arguments]));
    Task { body, ..task }
}

/// The header, and where in the body the arguments lie.
pub(crate) fn open(sealer: &Sealer, task: &Task) -> Result<(Header, Range<usize>), Refusal> {
    let [header, arguments] = bound(task, |bound| sealer.open(bound, &task.body))?;
    let header = serde_json::from_slice(&task.body[header]).map_err(|_| Refusal::Malformed)?;
    Ok((header, arguments))
}
