//! An instance's storages, together with the settings needed to read what is in them. The features
//! that read or write tasks take a `Store`; those that need less take a `Client` or a `Config`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use huey_storage::{State, Stored};

use crate::client::Client;
use crate::format::envelope::Version;
use crate::format::json::from_json_or_default;
use crate::format::lease::ConsumerInfo;
use crate::format::record::StoredRecord;
use crate::format::{carrier, keys, message};
use crate::task::config::Config;
use crate::types::error::{Error, Result};
use crate::types::failure::Failure;
use crate::types::id::TaskId;

/// A task's encoded result, or its failure.
pub(crate) type StoredOutcome = std::result::Result<Vec<u8>, Failure>;
/// Results from the result storage, still sealed, by their keys.
pub(crate) type SealedResults = HashMap<String, Vec<u8>>;

pub(crate) struct Store {
    pub config: Arc<Config>,
    pub client: Arc<Client>,
    /// The result storage, if results are not kept beside the tasks.
    pub results: Option<Arc<Client>>,
}

impl Store {
    /// The same storages, with a client that waits out an outage for `patience`, if that is given.
    pub fn with_patience(&self, patience: Option<Duration>) -> Self {
        let client = self.client.with_patience(patience);
        Self { config: self.config.clone(), client, results: self.results.clone() }
    }

    /// An unfinished task. An id that no task can have is not sent to the storage.
    pub fn find_task(&self, id: &TaskId) -> Result<Option<Stored>> {
        if !id.is_valid() {
            return Ok(None);
        }
        if let Some(stored) = self.client.find(id.as_str())? {
            return Ok(Some(stored));
        }
        self.unpack_carriers(id.as_str())?;
        Ok(self.client.find(id.as_str())?)
    }

    /// Stores the call with this id, if it is still in a [carrier]. Call this before taking an id for unknown,
    /// and then look again.
    pub fn unpack_carriers(&self, id: &str) -> Result<()> {
        for holder in self.client.holders(&carrier::line(id))? {
            // If it changes hands meanwhile, it is read again.
            while let Some(stored) = self.client.find(&holder)?
                && self.unpack_carrier(&stored)?
            {}
        }
        Ok(())
    }

    /// Returns false if the task is no carrier, or if it is still being stored.
    pub fn unpack_carrier(&self, stored: &Stored) -> Result<bool> {
        let opened = message::open(&self.config.sealer, &stored.task)
            .ok()
            .filter(|_| stored.state != State::Parked);
        let unpacked = opened.and_then(|(header, arguments)| {
            carrier::unpack(stored, &header, arguments.of(&stored.task.body))
        });
        let Some(txns) = unpacked else { return Ok(false) };
        self.client.commit_all(&txns)?;
        Ok(true)
    }

    /// The record of each of these tasks that has one.
    pub fn read_records(&self, ids: &[&str]) -> Result<Vec<Option<Result<StoredRecord>>>> {
        let keys: Vec<_> = ids.iter().flat_map(|id| keys::records(id)).collect();
        let mut values = self.client.get(&keys)?;
        let (values_by_task, _) = values.as_chunks_mut::<3>();
        let open = |(id, values): (&&str, &mut [Option<Vec<u8>>; 3])| {
            let sealed = values.iter_mut().find_map(Option::take)?;
            Some(StoredRecord::open(&self.config.sealer, id, sealed))
        };
        Ok(ids.iter().zip(values_by_task).map(open).collect())
    }

    pub fn find_record(&self, id: &str) -> Result<Option<StoredRecord>> {
        self.read_records(&[id])?.pop().flatten().transpose()
    }

    pub fn read_outcome(&self, record: &StoredRecord) -> Result<StoredOutcome> {
        self.outcome(record, &self.read_results([record])?)
    }

    /// Reads, in one call, those results of some records that are in the result storage.
    pub fn read_results<'a>(
        &self,
        records: impl IntoIterator<Item = &'a StoredRecord>,
    ) -> Result<SealedResults> {
        let Some(results) = &self.results else { return Ok(HashMap::new()) };
        let keys: Vec<_> = records.into_iter().filter_map(StoredRecord::result_key).collect();
        let values = results.get(&keys)?;
        Ok(keys.into_iter().zip(values).filter_map(|(key, value)| Some((key, value?))).collect())
    }

    /// A record's outcome, given what [`read_results`](Self::read_results) has found.
    pub fn outcome(&self, record: &StoredRecord, results: &SealedResults) -> Result<StoredOutcome> {
        if let Some(failure) = &record.header.last.failure {
            return Ok(Err(failure.clone()));
        }
        let Some(key) = record.result_key() else { return Ok(Ok(record.inline_result().to_vec())) };
        if self.results.is_none() {
            return Err(Error::Invalid(format!(
                "the result of task {} is in another storage; give this instance the consumer's \
                 `result_storage`",
                record.id
            )));
        }
        let sealed = results.get(&key).ok_or_else(|| Error::NotFound(record.id.as_str().into()))?;
        record.open_result(&self.config.sealer, &key, sealed).map(Ok)
    }

    /// Whether some consumer is running, and all those that are can read messages of `version`.
    pub fn can_all_read(&self, version: Version) -> Result<bool> {
        let lowest = self.live_consumers()?.iter().map(|(_, info)| info.reads).min();
        Ok(lowest >= Some(version as u8))
    }

    /// The consumers that have a live lease, by name.
    pub fn live_consumers(&self) -> Result<Vec<(String, ConsumerInfo)>> {
        let leases = self.client.scan_all(keys::LEASES)?.into_iter();
        Ok(leases.map(|(name, json)| (name, from_json_or_default(Some(&json)))).collect())
    }
}
