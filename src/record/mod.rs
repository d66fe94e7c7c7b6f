//! What is kept of a task that has ended: how it ended, its message as it was, and its result.

mod query;
mod view;

use std::borrow::Cow;
use std::collections::HashMap;

use huey_storage::{Task, Time};
use serde::{Deserialize, Serialize};

pub(crate) use self::query::Found;
pub use self::query::{Page, Query};
pub use self::view::{Attempt, Origin, Record, TaskState};
use crate::envelope::{Part, Refusal, Sealer};
use crate::life::{Lane, Opened};
use crate::link::locked;
use crate::message::{self, header_json, is_default};
use crate::{Error, Huey, Progress, Result, keys};

const MOST_CHILDREN: usize = 100;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Header<'a> {
    task: Cow<'a, str>,
    queue: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    group: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "is_default")]
    priority: i32,
    pub due: Time,
    /// How it ended. Earlier attempts are in the message.
    pub last: Cow<'a, message::Attempt>,
    #[serde(default, skip_serializing_if = "is_default")]
    progress: Option<Progress>,
    /// The first of the tasks that it enqueued through its context.
    #[serde(default, skip_serializing_if = "is_default")]
    children: Vec<String>,
    /// The result is in the storage for results, under the token of this claim.
    #[serde(default, skip_serializing_if = "is_default")]
    elsewhere: Option<u64>,
}

/// A record that has been read, and its signature checked.
pub(crate) struct Kept {
    pub id: String,
    pub header: Header<'static>,
    pub sealed: Vec<u8>,
    message: Part,
    result: Part,
}

type Entry = (String, Vec<u8>);

/// A task's record, and its result's key and value if that goes elsewhere. A rejected message goes
/// in unchanged, so that running its task again cannot launder it.
pub(crate) fn seal(
    huey: &Huey,
    opened: &Opened,
    last: &message::Attempt,
    result: &[u8],
    is_elsewhere: bool,
) -> (Vec<u8>, Option<Entry>) {
    let (sealer, stored, task) = (&huey.config.sealer, &opened.stored, &opened.stored.task);
    let effects = locked(&opened.effects);
    let children = effects.follow_ups.messages().iter().filter(|_| last.failure.is_none());
    let header = Header {
        children: children.take(MOST_CHILDREN).map(|it| it.task.id.clone()).collect(),
        task: task.name.as_str().into(),
        queue: Lane::parse(&task.queue).queue.into(),
        group: task.group.as_str().into(),
        priority: task.priority,
        due: stored.due,
        last: Cow::Borrowed(last),
        progress: effects.progress.clone(),
        elsewhere: is_elsewhere.then(|| stored.token.bits()),
    };
    let elsewhere = header.result_key(&task.id).map(|key| {
        let sealed = sealer.seal(&[b"result", key.as_bytes()], &[result]);
        (key, sealed)
    });
    // `resign` cannot reach the copy of a message that a running task holds.
    let renewed = message::is_outdated(sealer, task).then(|| message::renewed(sealer, task));
    let renewed = renewed.and_then(Result::ok).flatten();
    let message = renewed.as_ref().unwrap_or(&task.body);
    let parts: [&[u8]; 3] =
        [&header_json(&header), message, if is_elsewhere { &[][..] } else { result }];
    (
        sealer.seal_with_outline(&[b"record", task.id.as_bytes()], &parts, || header.outline()),
        elsewhere,
    )
}

/// A record as it would be sealed now, the message in it too, if that differs.
pub(crate) fn renewed(
    sealer: &Sealer,
    id: &str,
    sealed: &[u8],
) -> Result<Option<Vec<u8>>, Refusal> {
    sealer.renew(&[b"record", id.as_bytes()], sealed, |parts| {
        let [header, message, ..] = parts else { return Err(Refusal::Malformed) };
        let header: Header<'_> = serde_json::from_slice(header).map_err(|_| Refusal::Malformed)?;
        let is_rejected = TaskState::after(header.last.failure.as_ref()) == TaskState::Rejected;
        let renewed = message::renewed(sealer, &header.task(id, message)).ok().flatten();
        let is_changed =
            renewed.filter(|_| !is_rejected).map(|renewed| *message = renewed).is_some();
        Ok((header.outline(), is_changed))
    })
}

impl Header<'_> {
    /// Without any text of the task's own. The SQL views read this.
    fn outline(&self) -> Vec<u8> {
        let mut outline = Self { progress: None, ..self.clone() };
        let failure = &mut outline.last.to_mut().failure;
        *failure = failure.as_ref().map(|failure| crate::Failure::new(failure.kind(), ""));
        header_json(&outline)
    }

    fn task(&self, id: &str, message: &[u8]) -> Task {
        let [name, queue, group] = [&self.task, &self.queue, &self.group].map(|it| it.to_string());
        Task { id: id.into(), name, queue, group, priority: self.priority, body: message.into() }
    }

    pub fn result_key(&self, id: &str) -> Option<String> {
        self.elsewhere.map(|token| format!("{}{id}/{token}", keys::RESULTS))
    }
}

fn untrusted(id: &str, why: Refusal) -> Error {
    Error::Untrusted(format!("cannot use the record of task {id}: {why}"))
}

impl Kept {
    pub fn open(huey: &Huey, id: &str, sealed: Vec<u8>) -> Result<Self> {
        let opened = huey.config.sealer.open(&[b"record", id.as_bytes()], &sealed);
        let [header, message, result] = opened.map_err(|why| untrusted(id, why))?;
        let header = serde_json::from_slice(header.of(&sealed))
            .map_err(|_| untrusted(id, Refusal::Malformed))?;
        Ok(Self { id: id.into(), header, sealed, message, result })
    }

    /// The record of each task that has one.
    pub fn read(huey: &Huey, ids: &[&str]) -> Result<Vec<Option<Result<Self>>>> {
        let keys: Vec<_> = ids.iter().flat_map(|id| keys::records(id)).collect();
        let mut values = huey.link().get(&keys)?;
        let found =
            values.as_chunks_mut::<3>().0.iter_mut().map(|it| it.iter_mut().find_map(Option::take));
        Ok(ids.iter().zip(found).map(|(id, sealed)| Some(Self::open(huey, id, sealed?))).collect())
    }

    pub fn find(huey: &Huey, id: &str) -> Result<Option<Self>> {
        Self::read(huey, &[id])?.pop().flatten().transpose()
    }

    pub fn state(&self) -> TaskState {
        TaskState::after(self.header.last.failure.as_ref())
    }

    /// Deletes it, unless someone else has changed it.
    pub fn delete(&self) -> huey_storage::Txn {
        let key = [self.state().prefix(), &self.id].concat();
        huey_storage::Txn::new().if_key(&key, Some(self.sealed.clone())).delete(key)
    }

    /// The task as it was stored.
    pub fn task(&self) -> Task {
        self.header.task(&self.id, self.message.of(&self.sealed))
    }

    /// The encoded result, or the failure.
    pub fn outcome(&self, huey: &Huey) -> Result<Result<Vec<u8>, crate::Failure>> {
        self.outcome_among(huey, &Self::read_results(huey, [self])?)
    }

    /// Reads those results of some records that are in the storage for results, by their keys.
    pub fn read_results<'a>(
        huey: &Huey,
        records: impl IntoIterator<Item = &'a Self>,
    ) -> Result<HashMap<String, Vec<u8>>> {
        let Some(link) = &huey.results else { return Ok(HashMap::new()) };
        let keys: Vec<_> =
            records.into_iter().filter_map(|it| it.header.result_key(&it.id)).collect();
        let values = link.get(&keys)?;
        Ok(keys.into_iter().zip(values).filter_map(|(key, value)| Some((key, value?))).collect())
    }

    /// The outcome, given what [`read_results`](Self::read_results) has found.
    pub fn outcome_among(
        &self,
        huey: &Huey,
        results: &HashMap<String, Vec<u8>>,
    ) -> Result<Result<Vec<u8>, crate::Failure>> {
        if let Some(failure) = &self.header.last.failure {
            return Ok(Err(failure.clone()));
        }
        let Some(key) = self.header.result_key(&self.id) else {
            return Ok(Ok(self.result.of(&self.sealed).to_vec()));
        };
        if huey.results.is_none() {
            return Err(Error::Invalid(format!(
                "the result of task {} is in another storage; give this instance the consumer's \
                 `result_storage`",
                self.id
            )));
        }
        let sealed = results.get(&key).ok_or_else(|| Error::NotFound(self.id.as_str().into()))?;
        let opened = huey.config.sealer.open(&[b"result", key.as_bytes()], sealed);
        let [result] = opened.map_err(|why| untrusted(&self.id, why))?;
        Ok(Ok(result.of(sealed).to_vec()))
    }
}
