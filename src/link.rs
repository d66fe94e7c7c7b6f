//! The way to the storage: calls are tried again through a short outage, and a commit keeps its
//! id while that goes on, so that a lost reply doubles nothing.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use huey_storage::{CommitId, Error, ErrorKind, Result, Storage, Txn, Verdict};

/// How long a producer's call goes on trying.
const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub struct Link {
    storage: Arc<dyn Storage>,
    /// The next commit of each sender that is not in use. Reusing them keeps the storage's
    /// remembered answers as few as this process's concurrent calls.
    senders: Mutex<Vec<CommitId>>,
}

impl Link {
    pub(crate) fn new(storage: Arc<dyn Storage>) -> Self {
        Self { storage, senders: Mutex::default() }
    }

    pub fn storage(&self) -> &dyn Storage {
        &*self.storage
    }

    pub fn read<T>(&self, read: impl Fn(&dyn Storage) -> Result<T>) -> Result<T> {
        persist(|| read(&*self.storage), patiently())
    }

    pub fn commit(&self, txns: &[Txn]) -> Result<Vec<Verdict>> {
        self.commit_while(txns, patiently())
    }

    /// Commits one transaction, and says whether it was applied.
    pub fn apply(&self, txn: Txn) -> Result<bool> {
        Ok(self.commit(&[txn])? == [Verdict::Applied])
    }

    /// Commits any number of transactions, in as many commits as they need.
    pub fn commit_all(&self, mut txns: &[Txn]) -> Result<Vec<Verdict>> {
        let mut verdicts = Vec::new();
        while let Some(batch @ [_, ..]) = txns.split_off(..fitting(txns)) {
            verdicts.extend(self.commit(batch)?);
        }
        Ok(verdicts)
    }

    /// Commits, and tries again for as long as `again` agrees.
    pub fn commit_while(
        &self,
        txns: &[Txn],
        again: impl FnMut(&Error) -> bool,
    ) -> Result<Vec<Verdict>> {
        let senders = || self.senders.lock().unwrap_or_else(PoisonError::into_inner);
        let id = senders().pop().unwrap_or_else(CommitId::fresh);
        let verdicts = persist(|| self.storage.commit(id, txns), again);
        senders().push(id.next());
        verdicts
    }
}

/// How many of `txns` go into the next commit: enough to share its cost, and at least one.
pub fn fitting<'a>(txns: impl IntoIterator<Item = &'a Txn>) -> usize {
    let (mut ops, mut bytes) = (0, 0);
    let fits = |&(index, txn): &(usize, &Txn)| {
        let size = txn.size();
        (ops, bytes) = (ops + size.0, bytes + size.1);
        index == 0 || (ops <= Txn::MAX_OPS / 2 && bytes <= 4 << 20)
    };
    txns.into_iter().enumerate().take_while(fits).count()
}

fn patiently() -> impl FnMut(&Error) -> bool {
    let started = Instant::now();
    move |error| error.kind() == ErrorKind::Unavailable && started.elapsed() < PATIENCE
}

fn persist<T>(call: impl Fn() -> Result<T>, mut again: impl FnMut(&Error) -> bool) -> Result<T> {
    let mut pause = Duration::from_millis(5);
    loop {
        match call() {
            Err(error) if again(&error) => std::thread::sleep(pause.mul_f64(0.5 + fastrand::f64())),
            done => return done,
        }
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}
