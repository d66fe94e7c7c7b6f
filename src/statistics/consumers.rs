//! The live consumers, as their leases describe them.

use std::collections::BTreeMap;
use std::time::SystemTime;

use huey_storage::State;
use serde::Serialize;

use crate::format::lease::ConsumerInfo;
use crate::results::view;
use crate::store::Store;
use crate::types::error::Result;
use crate::types::id::TaskId;
use crate::types::moment::rfc3339;
use crate::types::names::matches_pattern;
use crate::types::record::Record;

/// A consumer whose lease has not run out.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Consumer {
    /// The consumer's name in logs and records.
    pub name: String,
    /// The name of the consumer's machine or container.
    pub host: String,
    /// The consumer's process id on that machine.
    pub pid: u32,
    /// When the consumer started, by its own clock.
    #[serde(with = "rfc3339")]
    pub started: SystemTime,
    /// When the consumer last renewed its lease, by its own clock.
    #[serde(with = "rfc3339")]
    pub seen: SystemTime,
    /// How many seconds after `seen` the consumer is presumed dead.
    pub lease: u64,
    /// The consumer's version of huey-rs.
    pub version: String,
    /// The kind of worker: `thread`, `process` or `async`.
    pub kind: String,
    /// How many tasks the consumer can run at once.
    pub workers: usize,
    /// How many tasks the consumer is running.
    pub busy: usize,
    /// The queues that the consumer serves, or patterns of them. If this is empty, it serves every queue.
    pub queues: Vec<String>,
    /// How many of its workers are kept for each of these queues or patterns.
    pub pools: BTreeMap<String, usize>,
    /// Whether the consumer enqueues periodic tasks.
    pub periodic: bool,
    /// Set if the consumer has made no progress for the length of its lease. The text says why.
    pub stalled: Option<String>,
    /// The tasks that the consumer has isolated, because they may have crashed earlier consumers. It starts no
    /// other task until they have ended or made progress.
    pub isolated: Vec<TaskId>,
}

impl Consumer {
    /// Whether the consumer runs the tasks of a queue.
    pub fn serves(&self, queue: &str) -> bool {
        self.workers > 0
            && (self.queues.is_empty()
                || self.queues.iter().any(|served| matches_pattern(served, queue)))
    }
}

pub(crate) fn consumers(store: &Store) -> Result<Vec<Consumer>> {
    let consumer = |(name, info): (String, ConsumerInfo)| Consumer {
        name,
        host: info.host,
        pid: info.pid,
        started: info.started.into(),
        seen: info.renewed.into(),
        lease: info.lease,
        version: info.version,
        kind: info.kind,
        workers: info.workers,
        busy: info.busy,
        queues: info.queues,
        pools: info.pools,
        periodic: info.periodic,
        stalled: info.stalled,
        isolated: info.isolated.into_iter().map(Into::into).collect(),
    };
    Ok(store.live_consumers()?.into_iter().map(consumer).collect())
}

/// Up to `limit` of the tasks that the leases name as running, the longest running first.
pub(crate) fn running(store: &Store, limit: usize) -> Result<Vec<Record>> {
    let consumers = store.live_consumers()?;
    let mut runs: Vec<_> = consumers.iter().flat_map(|(_, info)| &info.running).collect();
    runs.sort_by_key(|(_, started)| **started);
    let ids: Vec<_> = runs.iter().take(limit).map(|(id, _)| id.as_str()).collect();
    let found = store.client.find_all(&ids)?.into_iter().flatten();
    let claimed: Vec<_> = found.filter(|stored| stored.state == State::Claimed).collect();
    view::of_unfinished(store, &claimed, store.client.now())
}
