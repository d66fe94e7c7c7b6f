//! The record of a finished task, as it is stored: how the task ended, its last message, its result and
//! perhaps its timeline, in one signed envelope.

use std::borrow::Cow;

use huey_storage::{Stored, Task, Time, Txn};
use serde::{Deserialize, Serialize};

use crate::format::envelope::{OpenError, Sealer, Segment, Version};
use crate::format::header::{Header, StoredAttempt};
use crate::format::history::Shown;
use crate::format::json::{is_default, to_json};
use crate::format::subqueue::Subqueue;
use crate::format::{keys, message, tags};
use crate::types::error::{Error, Result};
use crate::types::failure::{Failure, FailureKind};
use crate::types::progress::Progress;
use crate::types::task_state::TaskState;

/// The first part of a record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct RecordHeader<'a> {
    pub task: Cow<'a, str>,
    pub queue: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub group: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: i32,
    pub due: Time,
    /// How the task ended. Its earlier attempts are in the message.
    pub last: Cow<'a, StoredAttempt>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress: Option<Progress>,
    /// The ids of the first tasks that it enqueued through its context.
    #[serde(default, skip_serializing_if = "is_default")]
    pub children: Vec<String>,
    /// If the result is in the result storage, the token of the claim that produced it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub elsewhere: Option<u64>,
}

#[derive(Serialize)]
struct Summary<'a> {
    #[serde(flatten)]
    header: RecordHeader<'a>,
    /// What the SQL views show of the message's header.
    message: Header,
}

impl<'a> RecordHeader<'a> {
    pub fn new(stored: &'a Stored, last: &'a StoredAttempt) -> Self {
        let task = &stored.task;
        Self {
            task: task.name.as_str().into(),
            queue: Subqueue::parse(&task.queue).queue.into(),
            group: task.group.as_str().into(),
            priority: task.priority,
            due: stored.due,
            last: Cow::Borrowed(last),
            progress: None,
            children: Vec::new(),
            elsewhere: None,
        }
    }

    /// Makes the record of `task`. A message that was rejected goes in unchanged, so that retrying
    /// its task cannot give it a valid signature.
    pub fn seal(&self, sealer: &Sealer, task: &Task, result: &[u8], timeline: &[Shown]) -> Vec<u8> {
        // `resign` cannot reach the copy of a message that a running task holds, so it is signed
        // again here.
        let is_outdated = message::is_outdated(sealer, task);
        let renewed = is_outdated.then(|| message::renewed(sealer, task).ok().flatten()).flatten();
        let message = renewed.as_ref().unwrap_or(&task.body);
        let result = if self.elsewhere.is_some() { &[][..] } else { result };
        let timeline = if timeline.is_empty() { Vec::new() } else { to_json(&timeline) };
        let parts: [&[u8]; 4] = [&to_json(self), message, result, &timeline];
        let parts = &parts[..if timeline.is_empty() { 3 } else { 4 }];
        let bound = [b"record", task.id.as_bytes()];
        sealer.seal_with_summary(Version::First, &bound, parts, || self.summary(task))
    }

    /// The key and value of a result that goes to the result storage.
    pub fn seal_result(
        &self,
        sealer: &Sealer,
        id: &str,
        result: &[u8],
    ) -> Option<(String, Vec<u8>)> {
        let key = self.result_key(id)?;
        let sealed = sealer.seal(&[b"result", key.as_bytes()], &[result]);
        Some((key, sealed))
    }

    pub fn result_key(&self, id: &str) -> Option<String> {
        self.elsewhere.map(|token| format!("{}{id}/{token}", keys::RESULTS))
    }

    /// The header without any text that came from the task. An encrypted or compressed record also
    /// stores this summary as plain JSON, so that the SQL views can read it.
    fn summary(&self, task: &Task) -> Vec<u8> {
        let mut summary = Self { progress: None, ..self.clone() };
        let failure = &mut summary.last.to_mut().failure;
        *failure = failure.as_ref().map(|failure| Failure::new(failure.kind(), ""));
        let Header { created, membership, tags, .. } = message::held_resources(task);
        let message = Header { created, membership, tags, ..Header::default() };
        to_json(&Summary { header: summary, message })
    }

    fn task(&self, id: &str, message: &[u8]) -> Task {
        Task {
            id: id.into(),
            name: self.task.to_string(),
            queue: self.queue.to_string(),
            group: self.group.to_string(),
            priority: self.priority,
            body: message.into(),
        }
    }
}

/// A record whose signature has been checked.
pub(crate) struct StoredRecord {
    pub id: String,
    pub header: RecordHeader<'static>,
    pub sealed: Vec<u8>,
    message: Segment,
    result: Segment,
}

impl StoredRecord {
    pub fn open(sealer: &Sealer, id: &str, sealed: Vec<u8>) -> Result<Self> {
        let opened = sealer.open(&[b"record", id.as_bytes()], &sealed);
        let [header, message, result] = opened.map_err(|why| untrusted(id, why))?;
        let header = serde_json::from_slice(header.of(&sealed))
            .map_err(|_| untrusted(id, OpenError::Malformed))?;
        Ok(Self { id: id.into(), header, sealed, message, result })
    }

    /// Seals a record and the message in it again, if they would now be sealed differently.
    pub fn renewed(sealer: &Sealer, id: &str, sealed: &[u8]) -> Result<Option<Vec<u8>>, OpenError> {
        sealer.renew(&[b"record", id.as_bytes()], sealed, |parts| {
            let [header, message, ..] = parts else { return Err(OpenError::Malformed) };
            let header: RecordHeader<'_> =
                serde_json::from_slice(header).map_err(|_| OpenError::Malformed)?;
            let is_rejected = TaskState::after(header.last.failure.as_ref()) == TaskState::Rejected;
            let task = header.task(id, message);
            match message::renewed(sealer, &task) {
                Ok(Some(renewed)) if !is_rejected => {
                    *message = renewed;
                    Ok((header.summary(&task), true))
                }
                _ => Ok((header.summary(&task), false)),
            }
        })
    }

    pub fn state(&self) -> TaskState {
        TaskState::after(self.header.last.failure.as_ref())
    }

    /// Whether this is a step that cannot be retried by itself, because it never got the results of the steps
    /// before it. A step that belongs to a workflow can wait for them again, unless one of them has failed.
    pub fn lacks_inputs(&self, sealer: &Sealer) -> bool {
        let last = &self.header.last;
        let is_upstream =
            last.failure.as_ref().is_some_and(|it| it.kind() == FailureKind::Upstream);
        let lacks = |(header, _): (Header, _)| {
            header.is_waiting() && (is_upstream || header.membership.is_none())
        };
        last.started.is_none() && message::open(sealer, &self.task()).is_ok_and(lacks)
    }

    /// The timeline that a completed task has stored here in place of its history.
    pub fn timeline(&self, sealer: &Sealer) -> Option<Vec<Shown>> {
        let [_, _, _, json] = sealer.open(&[b"record", self.id.as_bytes()], &self.sealed).ok()?;
        serde_json::from_slice(json.of(&self.sealed)).ok()
    }

    /// The transaction that deletes this record, unless someone else has changed it. The cleaner then deletes any
    /// history that a task without a result has left.
    pub fn delete(&self) -> Txn {
        let key = [keys::record_prefix(self.state()), &self.id].concat();
        let task = self.task();
        let history = message::history_of(&task).filter(|_| self.state() != TaskState::Completed);
        let check = history.map(|history| history.check_now()).unwrap_or_default();
        let untag = tags::delete(&message::tags_of(&task), &self.id, self.state());
        Txn::new().if_key(&key, Some(self.sealed.clone())).delete(key).and(check).and(untag)
    }

    /// The task as it was last stored.
    pub fn task(&self) -> Task {
        self.header.task(&self.id, self.message.of(&self.sealed))
    }

    /// The encoded result. It is empty if the task failed or its result is in the result storage.
    pub fn inline_result(&self) -> &[u8] {
        self.result.of(&self.sealed)
    }

    /// The key of this task's result in the result storage, if it is there.
    pub fn result_key(&self) -> Option<String> {
        self.header.result_key(&self.id)
    }

    /// Opens the value that was read from the [`result_key`](Self::result_key).
    pub fn open_result(&self, sealer: &Sealer, key: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        let opened = sealer.open(&[b"result", key.as_bytes()], sealed);
        let [result] = opened.map_err(|why| untrusted(&self.id, why))?;
        Ok(result.of(sealed).to_vec())
    }
}

fn untrusted(id: &str, why: OpenError) -> Error {
    Error::Untrusted(format!("cannot use the record of task {id}: {why}"))
}
