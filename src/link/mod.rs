//! The way to the storage: calls are tried again through a short outage, and a commit keeps its
//! id while that goes on, so that a lost reply doubles nothing.

pub(crate) mod batcher;
mod isolate;
mod share;
mod turns;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use huey_storage::{Clock, CommitId, Error, ErrorKind, Result, Storage, Time, Txn, Verdict};

use self::batcher::Batcher;
pub use self::isolate::{Again, Uncommitted};
use self::turns::Turns;

/// How long a call goes on trying, unless it is an enqueue that has been told otherwise.
const PATIENCE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// The most keys in one read.
const READ: usize = 1500;

pub struct Link {
    storage: Arc<dyn Storage>,
    /// The next commit of each sender that is not in use. Reusing them keeps the storage's
    /// remembered answers as few as this process's concurrent calls.
    senders: Mutex<Vec<CommitId>>,
    commits: Arc<Batcher<share::Request>>,
    rig: Option<Rig>,
    patience: Duration,
    pub(crate) guards: crate::flow::Keeper,
    pub(crate) turns: Turns,
}

/// What a test puts in place of the clock and the consumer.
pub struct Rig {
    pub clock: Clock,
    /// Called after each enqueue, in immediate mode.
    pub on_enqueue: Option<Box<dyn Fn() + Send + Sync>>,
}

impl Link {
    pub(crate) fn new(storage: Arc<dyn Storage>) -> Arc<Self> {
        Self::with(storage, None, PATIENCE)
    }

    pub(crate) fn rigged(rig: Rig) -> Arc<Self> {
        Self::with(huey_storage::in_memory(rig.clock.clone()), Some(rig), PATIENCE)
    }

    pub(crate) fn with_patience(self: &Arc<Self>, patience: Option<Duration>) -> Arc<Self> {
        let patience = patience.filter(|_| self.rig.is_none());
        patience.map_or_else(|| self.clone(), |it| Self::with(self.storage.clone(), None, it))
    }

    fn with(storage: Arc<dyn Storage>, rig: Option<Rig>, patience: Duration) -> Arc<Self> {
        let (senders, guards, turns) = Default::default();
        let commits = Batcher::new("huey-commits", share::commit);
        Arc::new(Self { storage, senders, commits, rig, patience, guards, turns })
    }

    /// This machine's time, or a test's.
    pub(crate) fn now(&self) -> Time {
        self.rig.as_ref().map_or_else(Time::now, |rig| (rig.clock)())
    }

    pub(crate) fn is_immediate(&self) -> bool {
        self.rig.as_ref().is_some_and(|rig| rig.on_enqueue.is_some())
    }

    pub(crate) fn enqueued(&self) {
        self.rig.iter().flat_map(|rig| &rig.on_enqueue).for_each(|run| run());
    }

    /// The values of any number of keys.
    pub fn get(&self, keys: &[impl AsRef<str>]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut values = Vec::with_capacity(keys.len());
        for keys in keys.chunks(READ) {
            let keys: Vec<_> = keys.iter().map(AsRef::as_ref).collect();
            values.extend(self.read(|storage| storage.get(&keys))?.values);
        }
        Ok(values)
    }

    pub fn value(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.get(&[key])?.pop().flatten())
    }

    /// The storage's time.
    pub fn time(&self) -> Result<Time> {
        Ok(self.read(|storage| storage.get(&[]))?.now)
    }

    pub fn find(&self, id: &str) -> Result<Option<huey_storage::Stored>> {
        Ok(self.read(|storage| storage.find(&[id]))?.pop().flatten())
    }

    /// Any number of tasks by id.
    pub(crate) fn find_all(&self, ids: &[&str]) -> Result<Vec<Option<huey_storage::Stored>>> {
        let mut found = Vec::with_capacity(ids.len());
        for ids in ids.chunks(READ) {
            found.extend(self.read(|storage| storage.find(ids))?);
        }
        Ok(found)
    }

    /// Every key with a prefix, without that prefix.
    pub fn scan_all(&self, prefix: &str) -> Result<Vec<(String, Vec<u8>)>> {
        let (mut all, mut after) = (Vec::new(), String::new());
        loop {
            let page = self.read(|storage| storage.scan(prefix, &after, READ))?;
            let more = page.get(READ - 1).map(|(last, _)| last.clone());
            all.extend(page.into_iter().map(|(key, value)| (key[prefix.len()..].into(), value)));
            let Some(more) = more else { return Ok(all) };
            after = more;
        }
    }

    pub fn storage(&self) -> &dyn Storage {
        &*self.storage
    }

    pub fn read<T>(&self, read: impl Fn(&dyn Storage) -> Result<T>) -> Result<T> {
        persist(|| read(&*self.storage), self.patiently()).map_err(|error| self.gave_up(error))
    }

    pub fn commit(&self, txns: &[Txn]) -> Result<Vec<Verdict>> {
        self.commit_while(txns, self.patiently()).map_err(|error| self.gave_up(error))
    }

    pub(crate) fn patiently(&self) -> impl FnMut(&Error) -> bool {
        let started = Instant::now();
        move |error| error.kind() == ErrorKind::Unavailable && started.elapsed() < self.patience
    }

    pub(crate) fn gave_up(&self, error: Error) -> Error {
        match error.kind() {
            kind @ ErrorKind::Unavailable => {
                Error::new(kind, format!("{error}; tried for {:?}", self.patience))
            }
            _ => error,
        }
    }

    /// Commits one transaction, and says whether it was applied.
    pub fn apply(&self, txn: Txn) -> Result<bool> {
        Ok(self.commit(&[txn])? == [Verdict::Applied])
    }

    /// Commits any number of transactions, in as many commits as they need.
    pub fn commit_all(&self, mut txns: &[Txn]) -> Result<Vec<Verdict>> {
        let mut verdicts = Vec::new();
        while let Some(batch @ [_, ..]) = txns.split_off(..fitting(txns.iter().map(Txn::size))) {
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
        let senders = || locked(&self.senders);
        let id = senders().pop().unwrap_or_else(CommitId::fresh);
        let verdicts = persist(|| self.storage.commit(id, txns), again);
        senders().push(id.next());
        verdicts
    }
}

/// How many transactions of these sizes go into the next commit: enough to share its cost, and at least one.
pub fn fitting(sizes: impl IntoIterator<Item = (usize, usize)>) -> usize {
    let (mut ops, mut bytes) = (0, 0);
    let fits = |&(index, size): &(usize, (usize, usize))| {
        (ops, bytes) = (ops + size.0, bytes + size.1);
        index == 0 || (ops <= Txn::MAX_OPS / 2 && bytes <= 4 << 20)
    };
    sizes.into_iter().enumerate().take_while(fits).count()
}

/// Locks a mutex whose data stays sound across a panic.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn persist<T>(call: impl Fn() -> Result<T>, mut again: impl FnMut(&Error) -> bool) -> Result<T> {
    let mut pauses = Pauses::default();
    loop {
        match call() {
            Err(error) if again(&error) => pauses.sleep(),
            done => return done,
        }
    }
}

/// The pauses between the tries of one call. They grow, and vary so that callers spread out.
#[derive(Default)]
struct Pauses(Duration);

impl Pauses {
    fn sleep(&mut self) {
        self.0 = (self.0 * 2).clamp(Duration::from_millis(5), LONGEST_PAUSE);
        std::thread::sleep(self.0.mul_f64(0.5 + fastrand::f64()));
    }
}
