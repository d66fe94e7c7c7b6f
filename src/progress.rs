//! What a running task reports. Reporting never waits: the latest report of each task is written
//! from another thread, ten times a second at most.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use huey_storage::{Stored, Txn};
use serde::{Deserialize, Serialize};

use crate::link::locked;
use crate::message::header_json;
use crate::{Huey, keys};

const PAUSE: Duration = Duration::from_millis(100);
/// A report goes with its attempt. This only bounds one that a crash has left.
const LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
const LONGEST_MESSAGE: usize = 1000;

/// How far a task has come. See [`Context::progress`](crate::Context::progress).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// How much is done.
    pub done: u64,
    /// How much there is in all, or 0 if that is not known.
    pub total: u64,
    /// What it is doing, cut to 1,000 bytes.
    pub message: String,
}

/// The reports not yet written, by task; `None` while no thread is writing them.
#[derive(Default)]
pub(crate) struct Outbox(Mutex<Option<HashMap<String, Txn>>>);

impl Progress {
    pub(crate) fn new(done: u64, total: u64, message: &str) -> Self {
        Self {
            done,
            total,
            message: message[..message.floor_char_boundary(LONGEST_MESSAGE)].into(),
        }
    }

    pub(crate) fn key(stored: &Stored) -> String {
        [keys::PROGRESS, &stored.task.id].concat()
    }

    /// A report counts only for the claim that made it.
    pub(crate) fn read(huey: &Huey, stored: &Stored, value: &[u8]) -> Option<Self> {
        let bound = [b"progress", stored.task.id.as_bytes(), &stored.token.bits().to_be_bytes()];
        let [json] = huey.config.sealer.open(&bound, value).ok()?;
        serde_json::from_slice(json.of(value)).ok()
    }

    pub(crate) fn send(&self, huey: &Huey, stored: &Stored) {
        let Stored { task, token, .. } = stored;
        let bound = [b"progress", task.id.as_bytes(), &token.bits().to_be_bytes()];
        let value = huey.config.sealer.seal(&bound, &[&header_json(self)]);
        let txn = Txn::new().if_token(&task.id, *token).put(Self::key(stored), value, Some(LIFE));
        let mut outbox = locked(&huey.config.progress.0);
        if outbox.is_none() {
            let huey = huey.clone();
            let thread = std::thread::Builder::new().name("huey-progress".into());
            if let Err(error) = thread.spawn(move || write(&huey)) {
                return tracing::warn!(%error, "cannot report progress");
            }
        }
        outbox.get_or_insert_default().insert(task.id.clone(), txn);
    }
}

fn write(huey: &Huey) {
    loop {
        let mut outbox = locked(&huey.config.progress.0);
        let txns: Vec<_> = outbox.take().into_iter().flat_map(HashMap::into_values).collect();
        if txns.is_empty() {
            return;
        }
        *outbox = Some(HashMap::new());
        drop(outbox);
        if let Err(error) = huey.link().commit_all(&txns) {
            tracing::warn!(%error, "cannot report progress");
        }
        std::thread::sleep(PAUSE);
    }
}
