//! Tells consumers that callers are waiting for results. While nobody is, a busy consumer may hold
//! outcomes back for a moment, so that more of them share a commit.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use huey_storage::Txn;

use crate::client::Client;
use crate::format::keys;
use crate::types::error::Result;
use crate::util::sync::locked;

const TIME_TO_LIVE: Duration = Duration::from_secs(30);

/// The mark that one process sets while it has waiters.
#[derive(Default)]
pub(crate) struct AwaitedMark {
    set_at: Mutex<Option<Instant>>,
}

impl AwaitedMark {
    /// Does not block. The mark only saves time, so a failure to store it is ignored.
    pub fn renew(&self, client: &Client) {
        let mut set_at = locked(&self.set_at);
        if set_at.is_none_or(|time| time.elapsed() > TIME_TO_LIVE / 2) {
            *set_at = Some(Instant::now());
            drop(set_at);
            client.commit_in_background(Txn::new().put(keys::AWAITED, "", Some(TIME_TO_LIVE)));
        }
    }

    /// Whether any process has set its mark. An outage is not waited out.
    pub fn is_set(client: &Client) -> Result<bool> {
        Ok(client.storage().get(&[keys::AWAITED])?.values[0].is_some())
    }
}
