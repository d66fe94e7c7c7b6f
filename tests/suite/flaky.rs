//! A wrapper around a real storage that can go away, stall, lose replies or reject commits, and
//! that counts the work it is given.

use std::fmt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use huey::Huey;
use huey::internal::Core;
use huey::storage::{
    Claim, Claimed, CommitId, Cursor, Error, ErrorKind, Op, Part, Result, State, Storage, Stored,
    Topic, Txn, Values, Verdict, Watch,
};
use huey_test_support::until;

use crate::world::World;

pub struct Flaky {
    /// An instance on the real storage.
    pub real: Huey,
    pub is_away: AtomicBool,
    /// Calls to `get`, `scan` and `find` fail as in an outage, while commits still work.
    pub are_reads_away: AtomicBool,
    /// Every second commit, and every second claim that took tasks, loses its reply.
    pub loses_replies: AtomicBool,
    /// A commit that hands a task back takes 200 ms.
    pub is_slow_to_requeue: AtomicBool,
    /// The commits made while `loses_replies` is set.
    commits: AtomicUsize,
    /// The claims that took tasks while `loses_replies` is set.
    pub claims: AtomicUsize,
    /// The next read of a lease sets `is_stalled`.
    pub stalls_at_a_lease: AtomicBool,
    /// Every call hangs while this is set.
    pub is_stalled: AtomicBool,
    pub lease_reads: AtomicUsize,
    /// The number of calls to `counts`.
    pub countings: AtomicUsize,
    /// A commit fails if this matches one of its operations, as if it were too large for a server.
    pub rejects: Mutex<fn(&Op) -> bool>,
    /// Reads of the keys with this prefix fail.
    pub unreadable: Mutex<Option<&'static str>>,
    /// The number of calls to `get` and `find`.
    pub reads: AtomicUsize,
    /// The total of transactions committed, keys and tasks read, and tasks claimed.
    pub work: AtomicUsize,
}

impl Flaky {
    pub fn around(world: &World) -> (Arc<Self>, Huey) {
        let is_in_memory = world.url == "memory://";
        let real = if is_in_memory { world.huey.clone() } else { world.builder().build().unwrap() };
        let (is_away, loses_replies, is_slow_to_requeue, commits, claims) = Default::default();
        let (stalls_at_a_lease, is_stalled, lease_reads, countings) = Default::default();
        let flaky = Arc::new(Self {
            real,
            is_away,
            are_reads_away: false.into(),
            loses_replies,
            is_slow_to_requeue,
            commits,
            claims,
            stalls_at_a_lease,
            is_stalled,
            lease_reads,
            countings,
            rejects: Mutex::new(|_| false),
            unreadable: Mutex::default(),
            reads: 0.into(),
            work: 0.into(),
        });
        (flaky.clone(), world.builder().custom_storage(flaky).build().unwrap())
    }

    fn reach(&self) -> Result<&dyn Storage> {
        until("the stall to end", || !self.is_stalled.load(SeqCst));
        let away = Error::new(ErrorKind::Unavailable, "away");
        if self.is_away.load(SeqCst) { Err(away) } else { Ok(self.real.client().storage()) }
    }

    fn reach_to_read(&self) -> Result<&dyn Storage> {
        let away = Error::new(ErrorKind::Unavailable, "away");
        if self.are_reads_away.load(SeqCst) { Err(away) } else { self.reach() }
    }

    fn count_read(&self, names: &[&str]) {
        self.reads.fetch_add(1, SeqCst);
        self.work.fetch_add(names.len(), SeqCst);
    }

    fn reply<T>(&self, calls: &AtomicUsize, reply: T) -> Result<T> {
        let is_lost =
            self.loses_replies.load(SeqCst) && calls.fetch_add(1, SeqCst).is_multiple_of(2);
        if is_lost {
            Err(Error::new(ErrorKind::Unavailable, "the reply was lost"))
        } else {
            Ok(reply)
        }
    }
}

impl fmt::Display for Flaky {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("flaky")
    }
}

impl Storage for Flaky {
    fn commit(&self, id: CommitId, txns: &[Txn]) -> Result<Vec<Verdict>> {
        let requeues = txns.iter().flat_map(Txn::ops).any(|op| matches!(op, Op::Requeue { .. }));
        if requeues && self.is_slow_to_requeue.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(200));
        }
        self.work.fetch_add(txns.len(), SeqCst);
        if txns.iter().flat_map(Txn::ops).any(*self.rejects.lock().unwrap()) {
            return Err(Error::new(ErrorKind::Failed, "not allowed here"));
        }
        self.reply(&self.commits, self.reach()?.commit(id, txns)?)
    }

    fn claim(&self, claim: &Claim<'_>) -> Result<Claimed> {
        let claimed = self.reach()?.claim(claim)?;
        self.work.fetch_add(claimed.tasks.len(), SeqCst);
        if claimed.tasks.is_empty() { Ok(claimed) } else { self.reply(&self.claims, claimed) }
    }

    fn get(&self, keys: &[&str]) -> Result<Values> {
        if keys.iter().any(|key| key.starts_with("lease/")) {
            self.lease_reads.fetch_add(1, SeqCst);
            self.is_stalled.fetch_or(self.stalls_at_a_lease.swap(false, SeqCst), SeqCst);
        }
        self.count_read(keys);
        let unreadable = *self.unreadable.lock().unwrap();
        if unreadable.is_some_and(|prefix| keys.iter().any(|key| key.starts_with(prefix))) {
            return Err(Error::new(ErrorKind::Failed, "not readable now"));
        }
        self.reach_to_read()?.get(keys)
    }

    fn scan(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        self.reach_to_read()?.scan(prefix, after, limit)
    }

    fn scan_back(&self, from: &str, before: &str, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        self.reach()?.scan_back(from, before, limit)
    }

    fn find(&self, ids: &[&str]) -> Result<Vec<Option<Stored>>> {
        self.count_read(ids);
        self.reach_to_read()?.find(ids)
    }

    fn list(
        &self,
        state: State,
        place: &str,
        after: Option<&Cursor>,
        limit: usize,
    ) -> Result<Vec<Stored>> {
        self.reach()?.list(state, place, after, limit)
    }

    fn counts(&self, state: State) -> Result<Vec<(String, u64)>> {
        self.countings.fetch_add(1, SeqCst);
        self.reach()?.counts(state)
    }

    fn holders(&self, line: &str) -> Result<Vec<String>> {
        self.reach()?.holders(line)
    }

    fn export(&self, part: Part<'_>) -> Result<Vec<Op>> {
        self.reach()?.export(part)
    }

    fn watch(&self, topic: Topic<'_>, waker: Waker) -> Watch {
        self.real.client().storage().watch(topic, waker)
    }

    fn sweep(&self, limit: usize) -> Result<usize> {
        self.reach()?.sweep(limit)
    }
}
