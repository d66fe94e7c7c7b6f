//! Calls to a storage that are tried again through a short outage.
//!
//! A commit keeps its id while it is tried again. The storage remembers its answer to each id, so a
//! commit whose reply was lost is not applied twice.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use huey_storage::{
    CommitId, Error, ErrorKind, Result, State, Storage, Stored, Time, Txn, Verdict,
};

use crate::client::test_transactions::TestTransactions;
use crate::util::backoff::{Backoff, jittered};
use crate::util::sync::locked;

const MIN_RETRY_DELAY: Duration = Duration::from_millis(5);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(500);
/// The most keys or tasks in one read.
const MAX_READ: usize = 1500;
const MAX_BATCH_BYTES: usize = 4 << 20;

pub struct Connection {
    storage: Arc<dyn Storage>,
    /// The next commit id of each sender that is idle. Reusing senders means that the storage
    /// remembers only as many answers as this process has concurrent commits.
    idle_senders: Mutex<Vec<CommitId>>,
    /// How long a call goes on trying while the storage is unreachable.
    patience: Duration,
    /// Set in the test kit.
    pub(crate) test_transactions: Option<TestTransactions>,
}

impl Connection {
    pub(super) fn new(storage: Arc<dyn Storage>, patience: Duration) -> Self {
        Self { storage, idle_senders: Mutex::default(), patience, test_transactions: None }
    }

    pub(super) fn with_patience(&self, patience: Duration) -> Self {
        Self::new(self.storage.clone(), patience)
    }

    /// The storage itself, for calls that must not be tried again.
    pub fn storage(&self) -> &dyn Storage {
        &*self.storage
    }

    /// The storage that the instance was built with, even in the test kit.
    pub(crate) fn own_storage(&self) -> &Arc<dyn Storage> {
        self.test_transactions.as_ref().map_or(&self.storage, |it| &it.database)
    }

    fn apply_test_transactions(&self) -> Result<()> {
        self.test_transactions.as_ref().map_or(Ok(()), |it| it.apply_committed(&*self.storage))
    }

    /// Makes any call that is safe to repeat.
    pub fn read<T>(&self, read: impl Fn(&dyn Storage) -> Result<T>) -> Result<T> {
        self.apply_test_transactions()?;
        retry(|| read(&*self.storage), self.retry_policy()).map_err(|error| self.gave_up(error))
    }

    /// The values of any number of keys.
    pub fn get(&self, keys: &[impl AsRef<str>]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut values = Vec::with_capacity(keys.len());
        for keys in keys.chunks(MAX_READ) {
            let keys: Vec<_> = keys.iter().map(AsRef::as_ref).collect();
            values.extend(self.read(|storage| storage.get(&keys))?.values);
        }
        Ok(values)
    }

    pub fn value(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.get(&[key])?.pop().flatten())
    }

    /// The time by the storage's clock.
    pub fn time(&self) -> Result<Time> {
        Ok(self.read(|storage| storage.get(&[]))?.now)
    }

    /// An unfinished task, by its id.
    pub fn find(&self, id: &str) -> Result<Option<Stored>> {
        Ok(self.find_all(&[id])?.pop().flatten())
    }

    pub(crate) fn find_all(&self, ids: &[&str]) -> Result<Vec<Option<Stored>>> {
        let mut found = Vec::with_capacity(ids.len());
        for ids in ids.chunks(MAX_READ) {
            found.extend(self.read(|storage| storage.find(ids))?);
        }
        Ok(found)
    }

    /// How many tasks in `state` each queue, line or lease has.
    pub(crate) fn counts(&self, state: State) -> Result<Vec<(String, u64)>> {
        self.read(|storage| storage.counts(state))
    }

    /// The names under which permits on a line are held.
    pub(crate) fn holders(&self, line: &str) -> Result<Vec<String>> {
        self.read(|storage| storage.holders(line))
    }

    /// Every key that starts with `prefix`, with that prefix removed, and its value.
    pub fn scan_all(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let all = self.scan_after(prefix, "")?.into_iter();
        Ok(all.map(|(key, value)| (key[prefix.len()..].into(), value)).collect())
    }

    /// Every key that starts with `prefix` and sorts after `after`, and its value.
    pub(crate) fn scan_after(&self, prefix: &str, after: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let mut all = Vec::new();
        self.for_each_page(prefix, after, MAX_READ, |page| {
            all.extend(page);
            Ok::<_, Error>(())
        })?;
        Ok(all)
    }

    /// Reads the same keys as `scan_after`, and passes each page to `handle` before it reads the next.
    pub(crate) fn for_each_page<E: From<Error>>(
        &self,
        prefix: &str,
        after: &str,
        page_size: usize,
        mut handle: impl FnMut(Vec<(String, Vec<u8>)>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let mut after = after.to_owned();
        loop {
            let page = self.read(|storage| storage.scan(prefix, &after, page_size))?;
            let last_of_full_page = page.get(page_size - 1).map(|(key, _)| key.clone());
            handle(page)?;
            match last_of_full_page {
                Some(key) => after = key,
                None => return Ok(()),
            }
        }
    }

    pub fn commit(&self, txns: &[Txn]) -> Result<Vec<Verdict>> {
        self.commit_while(txns, self.retry_policy()).map_err(|error| self.gave_up(error))
    }

    /// Commits one transaction, and says whether it was applied.
    pub fn apply(&self, txn: Txn) -> Result<bool> {
        Ok(self.commit(&[txn])? == [Verdict::Applied])
    }

    /// Commits any number of transactions, in as many commits as they need.
    pub fn commit_all(&self, mut txns: &[Txn]) -> Result<Vec<Verdict>> {
        let mut verdicts = Vec::new();
        while let Some(batch @ [_, ..]) = txns.split_off(..batch_length(txns.iter().map(Txn::size)))
        {
            verdicts.extend(self.commit(batch)?);
        }
        Ok(verdicts)
    }

    /// Like [`commit_all`](Self::commit_all), and returns how many were applied.
    pub(crate) fn apply_all(&self, txns: impl IntoIterator<Item = Txn>) -> Result<usize> {
        let verdicts = self.commit_all(&Vec::from_iter(txns))?;
        Ok(verdicts.iter().filter(|verdict| **verdict == Verdict::Applied).count())
    }

    /// Commits, and tries again for as long as `should_retry` agrees.
    pub(crate) fn commit_while(
        &self,
        txns: &[Txn],
        should_retry: impl FnMut(&Error) -> bool,
    ) -> Result<Vec<Verdict>> {
        self.with_commit_id(|id| retry(|| self.storage.commit(*id, txns), should_retry))
    }

    /// Lends `send` an unused commit id. If `send` uses several ids, it must leave the last one in
    /// its argument, so that no id is used twice.
    pub(super) fn with_commit_id<T>(&self, send: impl FnOnce(&mut CommitId) -> T) -> T {
        // If this fails, the next read does too, and reports it.
        let _ = self.apply_test_transactions();
        let mut id = locked(&self.idle_senders).pop().unwrap_or_else(CommitId::fresh);
        let sent = send(&mut id);
        locked(&self.idle_senders).push(id.next());
        sent
    }

    /// Returns a function that allows retries after an outage until `patience` has passed, counted
    /// from now.
    pub(crate) fn retry_policy(&self) -> impl FnMut(&Error) -> bool {
        let started = Instant::now();
        move |error| error.kind() == ErrorKind::Unavailable && started.elapsed() < self.patience
    }

    /// Adds to the error of an outage how long the call was tried.
    pub(crate) fn gave_up(&self, error: Error) -> Error {
        match error.kind() {
            kind @ ErrorKind::Unavailable => {
                Error::new(kind, format!("{error}; tried for {:?}", self.patience))
            }
            _ => error,
        }
    }
}

/// How many transactions of these sizes, in operations and bytes, go into the next commit.
/// It is always at least one.
pub(crate) fn batch_length(sizes: impl IntoIterator<Item = (usize, usize)>) -> usize {
    let mut count = 0;
    let mut all_ops = 0;
    let mut all_bytes = 0;
    for (ops, bytes) in sizes {
        all_ops += ops;
        all_bytes += bytes;
        if count > 0 && (all_ops > Txn::MAX_OPS / 2 || all_bytes > MAX_BATCH_BYTES) {
            break;
        }
        count += 1;
    }
    count
}

/// The sum of some sizes, in operations and bytes.
pub(crate) fn total_size(sizes: impl IntoIterator<Item = (usize, usize)>) -> (usize, usize) {
    let mut all_ops = 0;
    let mut all_bytes = 0;
    for (ops, bytes) in sizes {
        all_ops += ops;
        all_bytes += bytes;
    }
    (all_ops, all_bytes)
}

/// Returns a function that sleeps between the tries of one call, for longer each time.
pub(super) fn retry_sleeper() -> impl FnMut() {
    let mut backoff = Backoff::new(2.0, MAX_RETRY_DELAY);
    move || std::thread::sleep(jittered(backoff.grow(MIN_RETRY_DELAY)))
}

fn retry<T>(
    call: impl Fn() -> Result<T>,
    mut should_retry: impl FnMut(&Error) -> bool,
) -> Result<T> {
    let mut sleep = retry_sleeper();
    loop {
        match call() {
            Err(error) if should_retry(&error) => sleep(),
            done => return done,
        }
    }
}
