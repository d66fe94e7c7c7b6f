//! Enqueueing tasks by name, with their arguments in JSON.

use std::time::Duration;

use huey::internal::Core;
use huey::{Call, Handle, Huey, Result};
use serde_json::value::RawValue;

use super::registry;

/// JSON that is kept as it was written, so that no number is rounded on the way.
pub(crate) type Json = Box<RawValue>;

/// How many tasks [`enqueue_all`] holds in memory at once.
const MAX_BATCH_TASKS: usize = 10_000;
/// A batch also ends once its arguments add up to this size.
const MAX_BATCH_BYTES: usize = 4 << 20;

/// A task to enqueue. A setting that is `None` keeps the value that the task declares.
#[derive(Debug, Clone, Default)]
pub(crate) struct NewTask {
    /// The task's full name, or a unique suffix of it.
    pub task: String,
    /// An array of arguments by position, or an object of arguments by name.
    pub arguments: Option<Json>,
    pub id: Option<String>,
    pub queue: Option<String>,
    pub priority: Option<i32>,
    pub delay: Option<Duration>,
    pub tags: Vec<String>,
    pub headers: Vec<(String, String)>,
}

impl NewTask {
    /// Builds the call. Fails if this program does not have the task.
    pub fn into_call(self, huey: &Huey) -> Result<Call<Json>> {
        let mut call = Call::named(registry::resolve(huey, self.task.trim())?, self.arguments);
        if let Some(id) = self.id {
            call = call.id(id);
        }
        if let Some(queue) = self.queue {
            call = call.queue(queue);
        }
        if let Some(priority) = self.priority {
            call = call.priority(priority);
        }
        if let Some(delay) = self.delay {
            call = call.delay(delay);
        }
        call = self.headers.into_iter().fold(call, |call, (name, value)| call.header(name, value));
        Ok(self.tags.into_iter().fold(call, Call::tag))
    }
}

/// Fails if [`enqueue`] would refuse the task. Nothing is stored.
pub(crate) fn validate(huey: &Huey, task: NewTask) -> Result<()> {
    huey.check_call(task.into_call(huey)?)?;
    Ok(())
}

/// Returns the call, unless an enqueue would refuse it.
pub(crate) fn checked(huey: &Huey, call: Call<Json>) -> Result<Call<Json>> {
    huey.check_call(call.clone()).map(|_| call)
}

pub(crate) fn enqueue(huey: &Huey, task: NewTask) -> Result<Handle<Json>> {
    huey.enqueue(task.into_call(huey)?)
}

/// Enqueues any number of tasks in batches, and returns how many.
///
/// If a batch cannot be stored, the error says how many tasks had been enqueued by then.
pub(crate) fn enqueue_all(
    huey: &Huey,
    mut tasks: impl Iterator<Item = crate::Result<NewTask>>,
) -> crate::Result<usize> {
    let mut total = 0;
    loop {
        match huey.enqueue_all(next_batch(huey, &mut tasks)?) {
            Ok(handles) if handles.is_empty() => return Ok(total),
            Ok(handles) => total += handles.len(),
            Err(huey::Error::Partial { enqueued, cause, .. }) => {
                return Err(stopped_after(total + enqueued.len(), &cause));
            }
            Err(cause) => return Err(stopped_after(total, &cause)),
        }
    }
}

fn next_batch(
    huey: &Huey,
    tasks: &mut impl Iterator<Item = crate::Result<NewTask>>,
) -> crate::Result<Vec<Call<Json>>> {
    let mut calls = Vec::new();
    let mut bytes = 0;
    while calls.len() < MAX_BATCH_TASKS
        && bytes < MAX_BATCH_BYTES
        && let Some(task) = tasks.next().transpose()?
    {
        bytes += task.arguments.as_ref().map_or(0, |json| json.get().len());
        calls.push(task.into_call(huey)?);
    }
    Ok(calls)
}

fn stopped_after(enqueued: usize, cause: &huey::Error) -> crate::Error {
    crate::Error::new(format!("{cause}; the first {enqueued} tasks were enqueued"))
}
