//! Adds signals to a task's history. They are numbered without gaps, so each sender's transaction is guarded by how
//! many there are.

use huey_storage::{Stored, Time, Txn};
use serde::Serialize;

use crate::durable::values;
use crate::format::envelope::Sealer;
use crate::format::history::{Entry, MAX_BYTES, MAX_ENTRIES, Shown};
use crate::format::history_key::{HistoryKey, Part};
use crate::format::json::{from_json_or_default, to_json};
use crate::format::record::StoredRecord;
use crate::format::{canonical, message};
use crate::store::Store;
use crate::types::error::{Error, Result};
use crate::types::names::check_name;
use crate::types::signal::Signal;
use crate::types::timeline::TimelineKind;

/// Checks a signal, and makes its entry.
pub(crate) fn entry<T: Serialize + ?Sized>(signal: Signal, value: &T, now: Time) -> Result<Entry> {
    let Signal { name, key } = signal;
    check_name("name of a signal", &name)?;
    let digest = key.map(|key| canonical::digest([name.as_str(), &key]));
    let kind = TimelineKind::Signal;
    let entry = Entry { kind, name, digest, started: now, finished: Some(now), ..Entry::default() };
    Ok(Entry { value: values::encode(&entry, value)?, ..entry })
}

/// The transaction that adds some signals to one history.
pub(super) struct Delivery {
    pub history: HistoryKey,
    count: usize,
    bytes: usize,
    txn: Txn,
}

impl Delivery {
    /// `totals` is what the key of the history's totals is believed to hold. The first guard is on that.
    pub fn new(history: HistoryKey, totals: Option<Vec<u8>>) -> Self {
        let (count, bytes) = from_json_or_default(totals.as_deref());
        let txn = Txn::new().if_key(history.key(Part::SignalTotals, ""), totals);
        Self { history, count, bytes, txn }
    }

    /// For a signal with a key, this adds a guard that it has not been sent.
    pub fn add(&mut self, sealer: &Sealer, mut signal: Entry) -> Result<()> {
        if self.count >= MAX_ENTRIES || self.bytes + signal.value.len() > MAX_BYTES {
            return Err(Error::Invalid(format!(
                "task {} can be sent at most {MAX_ENTRIES} signals, with {MAX_BYTES} bytes in all",
                self.history.id
            )));
        }
        signal.position = self.count;
        let mut txn = signal.put(sealer, &self.history.signal(self.count));
        if let Some(key) = sent_key(&self.history, &signal) {
            txn = txn.if_key(&key, None).put(key, "", None);
        }
        self.txn = std::mem::take(&mut self.txn).and(txn);
        self.count += 1;
        self.bytes += signal.value.len();
        Ok(())
    }

    pub fn finish(self, now: Time) -> Txn {
        let totals = to_json(&(self.count, self.bytes));
        self.txn
            .put(self.history.key(Part::SignalTotals, ""), totals, None)
            .and(self.history.wake(now))
    }
}

/// The key that marks a signal with a key as sent.
pub(super) fn sent_key(history: &HistoryKey, signal: &Entry) -> Option<String> {
    signal.digest.as_ref().map(|digest| history.key(Part::Sent, digest))
}

/// Whether a task that has finished was sent a signal with the same name and key.
pub(super) fn was_sent(store: &Store, record: &StoredRecord, signal: &Entry) -> Result<bool> {
    let history = HistoryKey::new(&record.id, message::held_resources(&record.task()).created);
    let Some(key) = sent_key(&history, signal) else { return Ok(false) };
    let timeline = record.timeline(&store.config.sealer).unwrap_or_default();
    Ok(timeline.iter().any(|Shown(entry, _)| entry.digest == signal.digest)
        || store.client.value(&key)?.is_some())
}

/// The history that gets the signals for a task, unless that has finished. A duplicate that takes the outcome of its
/// original never runs, so its signals go to the original.
pub(super) fn recipient(store: &Store, stored: Option<Stored>) -> Result<Option<HistoryKey>> {
    let Some(mut task) = stored.map(|stored| stored.task) else { return Ok(None) };
    if let Ok((header, _)) = message::open(&store.config.sealer, &task)
        && let Some(original) = header.duplicate_of.filter(|it| it.takes_outcome)
    {
        let Some(original) = store.client.find(&original.id)? else { return Ok(None) };
        task = original.task;
    }
    Ok(Some(HistoryKey::new(&task.id, message::held_resources(&task).created)))
}
