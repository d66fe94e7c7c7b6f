//! The live consumers, as their leases describe them.

use std::collections::BTreeMap;
use std::time::SystemTime;

use huey_storage::{State, Time};
use serde::{Deserialize, Serialize};

use crate::moment::rfc3339;
use crate::{Huey, Record, Result, keys};

/// What a lease says of its consumer.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Presence {
    pub host: String,
    pub pid: u32,
    pub started: Time,
    /// Its own clock as it wrote this.
    pub renewed: Time,
    /// In seconds.
    pub lease: u64,
    pub version: String,
    pub kind: String,
    pub workers: usize,
    pub queues: Vec<String>,
    pub periodic: bool,
    /// How many tasks are running, and when some of them started.
    pub busy: usize,
    pub running: BTreeMap<String, Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled: Option<String>,
}

/// A consumer whose lease has not run out.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Consumer {
    /// Its name in logs and records.
    pub name: String,
    /// The name of its machine or container.
    pub host: String,
    /// Its process id there.
    pub pid: u32,
    /// When it started, by its own clock.
    #[serde(with = "rfc3339")]
    pub started: SystemTime,
    /// Its last sign of life, by its own clock.
    #[serde(with = "rfc3339")]
    pub seen: SystemTime,
    /// How many seconds after that it is taken for dead.
    pub lease: u64,
    /// Its version of huey-rs.
    pub version: String,
    /// `thread`, `process` or `async`.
    pub kind: String,
    /// How many tasks it can run at once.
    pub workers: usize,
    /// How many it is running.
    pub busy: usize,
    /// The queues that it serves; all if this is empty.
    pub queues: Vec<String>,
    /// Whether it enqueues periodic tasks.
    pub periodic: bool,
    /// Why it has made no progress for as long as its lease lasts, if it has not.
    pub stalled: Option<String>,
}

impl Consumer {
    /// Whether it runs the tasks of a queue.
    pub fn serves(&self, queue: &str) -> bool {
        self.workers > 0 && (self.queues.is_empty() || self.queues.iter().any(|it| it == queue))
    }
}

impl Huey {
    pub(crate) fn presences(&self) -> Result<Vec<(String, Presence)>> {
        let leases = self.link().scan_all(keys::LEASES)?.into_iter();
        Ok(leases.map(|(name, json)| (name, super::tally::read(Some(&json)))).collect())
    }

    /// The live consumers, by name.
    pub fn consumers(&self) -> Result<Vec<Consumer>> {
        let consumer = |(name, it): (String, Presence)| {
            let Presence {
                host,
                pid,
                lease,
                version,
                kind,
                workers,
                busy,
                queues,
                periodic,
                stalled,
                ..
            } = it;
            let (started, seen) = (it.started.into(), it.renewed.into());
            Consumer {
                name,
                host,
                pid,
                started,
                seen,
                lease,
                version,
                kind,
                workers,
                busy,
                queues,
                periodic,
                stalled,
            }
        };
        Ok(self.presences()?.into_iter().map(consumer).collect())
    }

    /// Up to `limit` of the tasks that live consumers have started, the longest running first.
    /// A task shows within a second.
    pub fn running(&self, limit: usize) -> Result<Vec<Record>> {
        let presences = self.presences()?;
        let mut started: Vec<_> = presences.iter().flat_map(|(_, it)| &it.running).collect();
        started.sort_by_key(|(_, at)| **at);
        let ids: Vec<_> = started.iter().take(limit).map(|(id, _)| id.as_str()).collect();
        let found = self.link().read(|storage| storage.find(&ids))?.into_iter().flatten();
        let claimed: Vec<_> = found.filter(|stored| stored.state == State::Claimed).collect();
        Record::unfinished(self, &claimed, self.now())
    }
}
