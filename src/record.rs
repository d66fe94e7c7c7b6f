//! What is kept of a task that has ended: how it ended, its message as it was, and its result.

use huey_storage::Task;
use serde::{Deserialize, Serialize};

use crate::envelope::{Refusal, Sealer};
use crate::life::Lane;
use crate::message::{Attempt, header_json, is_default};
use crate::{Error, Result};

#[derive(Debug, Serialize, Deserialize)]
struct Header<S, A> {
    task: S,
    queue: S,
    #[serde(default, skip_serializing_if = "is_default")]
    priority: i32,
    /// How it ended. Earlier attempts are in the message.
    #[serde(flatten)]
    last: A,
}

/// A record that has been read, and its signature checked.
pub(crate) struct Kept {
    pub last: Attempt,
    pub result: Vec<u8>,
}

/// The message goes in unchanged, so that running a rejected task again cannot launder it.
pub(crate) fn seal(sealer: &Sealer, task: &Task, last: &Attempt, result: &[u8]) -> Vec<u8> {
    let queue = Lane::parse(&task.queue).queue;
    let header = Header { task: task.name.as_str(), queue, priority: task.priority, last };
    sealer.seal(&[b"record", task.id.as_bytes()], &[&header_json(&header), &task.body, result])
}

pub(crate) fn open(sealer: &Sealer, id: &str, record: &[u8]) -> Result<Kept> {
    let read = || {
        let [header, _message, result] = sealer.open(&[b"record", id.as_bytes()], record)?;
        let header: Header<String, Attempt> =
            serde_json::from_slice(&record[header]).map_err(|_| Refusal::Malformed)?;
        Ok(Kept { last: header.last, result: record[result].to_vec() })
    };
    read().map_err(|why: Refusal| {
        Error::Untrusted(format!("cannot use the record of task {id}: {why}"))
    })
}
