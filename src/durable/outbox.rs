//! The two ways in which a signal is sent: directly, or through the *outbox*.
//!
//! An application's transaction must not lock a task's history, so it stores its signal under a new key in the outbox.
//! A consumer moves it from there. A direct sender does that first, so that it does not overtake such a signal.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use futures_lite::future::block_on;
use huey_storage::{Token, Txn, Verdict};

use crate::durable::signals::{self, Delivery};
use crate::enqueue::statement::Joined;
use crate::format::history::Entry;
use crate::format::history_key::{HistoryKey, Part};
use crate::format::keys;
use crate::results::handle::Handle;
use crate::results::status::ResultReader;
use crate::store::Store;
use crate::types::error::{Error, Result};
use crate::types::id::TaskId;

const SEPARATOR: char = '\u{1f}';
const PAGE_SIZE: usize = 500;

fn line(id: &str) -> String {
    [keys::OUTBOX, id].concat()
}

fn has_outbox(store: &Store) -> bool {
    store.client.test_transactions.is_some() || store.client.storage().sql().is_some()
}

/// Sends a signal directly. Returns false if it is a duplicate.
pub(crate) fn send(store: &Store, id: &TaskId, signal: &Entry) -> Result<bool> {
    let stored = store.find_task(id)?;
    let is_stored = stored.is_some();
    let Some(history) = signals::recipient(store, stored)? else {
        let record = if id.is_valid() { store.find_record(id.as_str())? } else { None };
        if record.as_ref().map_or(Ok(false), |it| signals::was_sent(store, it, signal))? {
            return Ok(false);
        }
        let has_finished = is_stored || record.is_some();
        let finished =
            Error::Invalid(format!("task {id} has finished, so it takes no more signals"));
        return Err(if has_finished { finished } else { Error::NotFound(id.clone()) });
    };
    // Concurrent senders would keep refusing each other.
    let _turn = block_on(store.client.turns.lock(format!("signals/{id}")));
    // Most tasks get one signal, so the totals are not read first. A refusal says what they are.
    let mut totals = None;
    loop {
        let mut delivery = Delivery::new(history.clone(), totals.clone());
        delivery.add(&store.config.sealer, signal.clone())?;
        let mut txn = delivery.finish(store.client.now());
        let outbox_guard = txn.guards().len();
        if has_outbox(store) {
            txn = txn.if_room(line(id.as_str()), id.as_str(), 1);
        }
        match store.client.commit_shared(txn)? {
            Verdict::Applied => return Ok(true),
            Verdict::Refused { guard: 0, found } => totals = found,
            Verdict::Refused { guard, .. } if guard < outbox_guard => return Ok(false),
            Verdict::Refused { .. } => {
                deliver(store, &format!("{}{SEPARATOR}", line(id.as_str())))?;
            }
        }
    }
}

/// What puts a signal into the outbox. The keys of one task sort by the time at which they were made.
pub(crate) fn post(reader: &Arc<ResultReader>, id: TaskId, signal: &Entry) -> Result<Joined<()>> {
    static LAST_MICROS: AtomicI64 = AtomicI64::new(0);
    if !id.is_valid() {
        return Err(Error::NotFound(id));
    }
    LAST_MICROS.fetch_max(signal.started.micros(), SeqCst);
    let (line, micros) = (line(id.as_str()), LAST_MICROS.fetch_add(1, SeqCst));
    let key = format!("{line}{SEPARATOR}{micros:016}-{}", Token::fresh().bits());
    let txn = signal.put(&reader.store.config.sealer, &key).take(line, key, None);
    Ok(Joined { txn, handle: Handle::new(reader, id, false) })
}

/// Moves some signals from the outbox to their tasks. Returns false if there were any, and so may be more.
pub(crate) fn deliver_some(store: &Store) -> Result<bool> {
    Ok(!has_outbox(store) || deliver(store, keys::OUTBOX)? == 0)
}

/// Returns how many signals it has found.
fn deliver(store: &Store, prefix: &str) -> Result<usize> {
    let page = store.client.read(|storage| storage.scan(prefix, "", PAGE_SIZE))?;
    let mut by_task = BTreeMap::<&str, Vec<_>>::new();
    for posted @ (key, _) in &page {
        let id = key[keys::OUTBOX.len()..].split(SEPARATOR).next().unwrap_or_default();
        by_task.entry(id).or_default().push(posted);
    }
    let ids = Vec::from_iter(by_task.keys().copied());
    let mut histories = Vec::new();
    for (id, found) in ids.iter().zip(store.client.find_all(&ids)?) {
        let stored = if found.is_some() { found } else { store.find_task(&(*id).into())? };
        histories.push(signals::recipient(store, stored)?);
    }
    let totals_keys =
        Vec::from_iter(histories.iter().flatten().map(|it| it.key(Part::SignalTotals, "")));
    let mut totals = store.client.get(&totals_keys)?.into_iter();
    let mut txns = Vec::new();
    for ((id, posted), history) in by_task.into_iter().zip(histories) {
        let remove = |txn: Txn, (key, sealed): &&(String, Vec<u8>)| {
            txn.if_key(key, Some(sealed.clone())).delete(key).release(line(id), key)
        };
        let mut txn = posted.iter().fold(Txn::new(), remove);
        match history {
            Some(history) => {
                txn = txn.and(add_all(store, history, totals.next().flatten(), &posted)?)
            }
            None => tracing::warn!(
                id,
                "dropped signals from a transaction, because their task has finished or is unknown"
            ),
        }
        txns.push(txn);
    }
    store.client.commit_all(&txns)?;
    Ok(page.len())
}

fn add_all(
    store: &Store,
    history: HistoryKey,
    totals: Option<Vec<u8>>,
    posted: &[&(String, Vec<u8>)],
) -> Result<Txn> {
    let sealer = &store.config.sealer;
    let mut delivery = Delivery::new(history, totals);
    let mut sent = HashSet::new();
    for (key, sealed) in posted {
        let opened =
            Entry::open(sealer, key, sealed).map_err(|why| Error::Untrusted(why.to_string()));
        if let Some(key) =
            opened.as_ref().ok().and_then(|it| signals::sent_key(&delivery.history, it))
            && (store.client.value(&key)?.is_some() || !sent.insert(key))
        {
            continue;
        }
        if let Err(error) = opened.and_then(|signal| delivery.add(sealer, signal)) {
            tracing::error!(id = delivery.history.id, %error, "dropped a signal from a transaction");
        }
    }
    Ok(delivery.finish(store.client.now()))
}
