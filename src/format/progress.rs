//! A running task's progress report, as it is stored. The signature covers the claim's token, so a
//! report from an earlier attempt is never shown for a later one.

use std::time::Duration;

use huey_storage::{Stored, Txn};

use crate::format::envelope::Sealer;
use crate::format::json::to_json;
use crate::format::keys;
use crate::types::progress::Progress;

/// A report is deleted when its attempt ends. The expiry only removes reports that a crash left.
const TIME_TO_LIVE: Duration = Duration::from_secs(7 * 24 * 3600);

impl Progress {
    pub(crate) fn key(stored: &Stored) -> String {
        [keys::PROGRESS, &stored.task.id].concat()
    }

    pub(crate) fn open(sealer: &Sealer, stored: &Stored, value: &[u8]) -> Option<Self> {
        let bound = [b"progress", stored.task.id.as_bytes(), &stored.token.bits().to_be_bytes()];
        let [json] = sealer.open(&bound, value).ok()?;
        serde_json::from_slice(json.of(value)).ok()
    }

    /// The transaction that stores this report, provided that the task is still under this claim.
    pub(crate) fn put(&self, sealer: &Sealer, stored: &Stored) -> Txn {
        let Stored { task, token, .. } = stored;
        let bound = [b"progress", task.id.as_bytes(), &token.bits().to_be_bytes()];
        let value = sealer.seal(&bound, &[&to_json(self)]);
        Txn::new().if_token(&task.id, *token).put(Self::key(stored), value, Some(TIME_TO_LIVE))
    }
}
