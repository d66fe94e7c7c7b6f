//! A task's body in the storage: a JSON header and the arguments, signed together with the id,
//! name, queue, group and priority that are stored beside them.

use huey_storage::{Place, Stored, Task, Txn};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::format::envelope;
use crate::format::envelope::{OpenError, Sealer, Segment, Version};
use crate::format::header::Header;
use crate::format::history_key::HistoryKey;
use crate::format::json::to_json;
use crate::format::subqueue::Subqueue;
use crate::format::tags::Tags;
use crate::format::workflow::WorkflowKey;
use crate::types::error::Result;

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

/// The key of a task's history, if its header says that it has one. Its signature is not checked.
pub(crate) fn history_of(task: &Task) -> Option<HistoryKey> {
    let header =
        (!envelope::has_version(&task.body, Version::First)).then(|| held_resources(task))?;
    header.has_history.then(|| HistoryKey::new(&task.id, header.created))
}

/// A task's tags. Its signature is not checked.
pub(crate) fn tags_of(task: &Task) -> Tags {
    if envelope::has_version(&task.body, Version::First) {
        Tags::new()
    } else {
        held_resources(task).tags
    }
}

/// Whether a task belongs to this workflow. Its signature is not checked.
pub(crate) fn is_step_of(task: &Task, workflow: &WorkflowKey) -> bool {
    held_resources(task).workflow().as_ref() == Some(workflow)
}

/// The transaction that moves a ready, scheduled or claimed task. An ordered one keeps its turn, even if
/// this program cannot read the rest of its message.
pub(crate) fn requeue(stored: &Stored, queue: &str, place: Place, strikes: u32) -> Txn {
    let task = &stored.task;
    let moved = Txn::new().requeue(&task.id, stored.token, queue, place, strikes);
    let may_be_ordered = !envelope::has_version(&task.body, Version::First);
    match may_be_ordered.then(|| held_resources(task).sequence).flatten() {
        Some(sequence) => moved.and(sequence.give_turn(&task.id)),
        None => moved,
    }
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
        shared_gate: field(header, "shared_gate"),
        membership: field(header, "workflow"),
        unique: field(header, "unique"),
        sequence: field(header, "sequence"),
        has_history: field(header, "history"),
        caller: field(header, "caller"),
        tags: field(header, "tags"),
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
