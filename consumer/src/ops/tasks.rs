//! Operations on one task, and on all the tasks of one name.

use std::time::Duration;

use huey::{
    Error, FailureKind, Handle, Huey, Origin, Record, Result, Revocation, Revoked, TaskId,
    TaskState,
};
use serde_json::value::RawValue;

use super::registry;

/// A change to one task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TaskAction {
    Retry,
    Revoke,
    Restore,
}

/// Returns a task's record, or [`Error::NotFound`].
pub(crate) fn get(huey: &Huey, id: &str) -> Result<Record> {
    huey.handle::<()>(id).record()
}

/// Applies `action` to a task. Returns false if the task's state does not allow it.
pub(crate) fn apply(huey: &Huey, id: &str, action: TaskAction) -> Result<bool> {
    let handle = huey.handle::<()>(id);
    match action {
        TaskAction::Retry => handle.retry(),
        TaskAction::Revoke => Ok(handle.revoke()? != Revoked::Unaffected),
        TaskAction::Restore => handle.restore(),
    }
}

/// Returns the action to offer for a task in its current state, if there is one.
pub(crate) fn available_action(record: &Record) -> Option<TaskAction> {
    match record.state {
        TaskState::Completed => None,
        _ if failed_upstream(record) => None,
        TaskState::Revoked => Some(TaskAction::Restore),
        state if state.is_finished() => Some(TaskAction::Retry),
        _ => Some(TaskAction::Revoke),
    }
}

/// Returns whether the task finished because a workflow step that it waited for gave no result.
/// Such a task runs again only when that step is retried.
pub(crate) fn failed_upstream(record: &Record) -> bool {
    record.failure.as_ref().is_some_and(|failure| failure.kind() == FailureKind::Upstream)
}

/// Waits for a task's result and returns it as JSON, whichever codec stored it.
pub(crate) fn wait_for_result(
    handle: &Handle<Box<RawValue>>,
    timeout: Duration,
) -> Result<Box<RawValue>> {
    match handle.wait(timeout) {
        // The result was stored by another codec, but the record can convert it to JSON.
        Err(Error::Invalid(_)) if let Some(result) = handle.record()?.result => Ok(result),
        outcome => outcome,
    }
}

/// How another task is connected to the one that is being shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Relation {
    Parent,
    Next,
    Child,
}

impl Relation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Parent => "parent",
            Self::Next => "next",
            Self::Child => "child",
        }
    }
}

pub(crate) struct RelatedTask {
    pub relation: Relation,
    pub id: TaskId,
    /// `None` if the task's record is no longer stored.
    pub record: Option<Record>,
}

/// Returns a task's parent, the next steps of its workflow, and its children, in that order.
pub(crate) fn related(huey: &Huey, record: &Record) -> Result<Vec<RelatedTask>> {
    let mut related = Vec::new();
    let mut add = |relation, id: &TaskId| -> Result<()> {
        related.push(RelatedTask { relation, id: id.clone(), record: huey.record(id)? });
        Ok(())
    };
    if let Some(Origin::Task(id)) = &record.origin {
        add(Relation::Parent, id)?;
    }
    for id in &record.next {
        add(Relation::Next, id)?;
    }
    for id in &record.children {
        add(Relation::Child, id)?;
    }
    Ok(related)
}

/// Expands a task name for [`revoke_name`] or [`restore_name`].
///
/// A name that is already revoked is kept as it is, so that it can be restored even if this program
/// no longer has the task.
pub(crate) fn resolve_revocable_name(huey: &Huey, name: &str) -> Result<String> {
    if huey.is_revoked(name)? {
        return Ok(name.into());
    }
    Ok(registry::resolve(huey, name)?.into())
}

/// Revokes the tasks with this full name, including those that are enqueued later.
pub(crate) fn revoke_name(huey: &Huey, name: &str, how_long: Revocation) -> Result<()> {
    huey.revoke(name, how_long)
}

/// Lets the tasks with this full name run again. Returns whether the name was revoked.
pub(crate) fn restore_name(huey: &Huey, name: &str) -> Result<bool> {
    huey.restore(name)
}
