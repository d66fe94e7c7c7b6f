//! The backend under test, and the helpers that all cases share. A helper panics if the storage
//! returns an error.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{
    Claim, Claimed, CommitId, Place, State, Storage, Stored, Task, Time, Token, Txn, Verdict,
};

/// Opens a backend for an instance name.
pub type Open<'a> = &'a (dyn Fn(&str) -> Arc<dyn Storage> + Sync);

/// A backend under test, with an instance of its own.
pub struct Subject<'a> {
    pub(super) open: Open<'a>,
    pub(super) instance: String,
    pub(super) storage: Arc<dyn Storage>,
}

pub(super) const HOUR: Duration = Duration::from_secs(3600);
pub(super) const LEASE: &str = "lease";

impl<'a> Subject<'a> {
    pub fn new(open: Open<'a>) -> Self {
        Self::named(open, format!("conformance-{:x}", Token::fresh().bits()))
    }

    pub(super) fn named(open: Open<'a>, instance: String) -> Self {
        Self { open, storage: open(&instance), instance }
    }

    /// The same instance, as another process would see it.
    pub(super) fn again(&self) -> Self {
        Self::named(self.open, self.instance.clone())
    }

    /// Runs `work` on `count` threads at once, each with its own view of the instance.
    pub(super) fn race<T: Send>(
        &self,
        count: usize,
        work: impl Fn(&Self, usize) -> T + Sync,
    ) -> Vec<T> {
        let start = std::sync::Barrier::new(count);
        std::thread::scope(|scope| {
            let (start, work) = (&start, &work);
            let racer = |number| {
                scope.spawn(move || {
                    let subject = self.again();
                    start.wait();
                    work(&subject, number)
                })
            };
            let racers: Vec<_> = (0..count).map(racer).collect();
            racers.into_iter().map(|racer| racer.join().unwrap()).collect()
        })
    }

    pub(super) fn commit(&self, txns: &[Txn]) -> Vec<Verdict> {
        self.storage.commit(CommitId::fresh(), txns).unwrap()
    }

    pub(super) fn tries(&self, txn: Txn) -> bool {
        self.commit(&[txn]) == [Verdict::Applied]
    }

    #[track_caller]
    pub(super) fn apply(&self, txn: Txn) {
        assert_eq!(self.commit(&[txn]), [Verdict::Applied]);
    }

    /// Starts the lease, and pushes tasks into the queue "q".
    pub(super) fn push<S: AsRef<str>>(&self, ids: impl IntoIterator<Item = S>, place: &Place) {
        let push = |txn: Txn, id: S| txn.push(task(id.as_ref()), place.clone());
        self.apply(ids.into_iter().fold(Txn::new().put(LEASE, "", Some(HOUR)), push));
    }

    pub(super) fn claim_from(
        &self,
        queues: &[(&str, usize)],
        max: usize,
        max_bytes: usize,
    ) -> Claimed {
        let claim = Claim { lease: LEASE, token: Token::fresh(), queues, max, max_bytes };
        self.storage.claim(&claim).unwrap()
    }

    pub(super) fn claim(&self, max: usize) -> Claimed {
        self.claim_from(&[("q", usize::MAX)], max, usize::MAX)
    }

    pub(super) fn value(&self, key: &str) -> Option<String> {
        let value = self.storage.get(&[key]).unwrap().values.remove(0);
        value.map(|value| String::from_utf8(value).unwrap())
    }

    pub(super) fn now(&self) -> Time {
        self.storage.get(&[]).unwrap().now
    }

    pub(super) fn find(&self, id: &str) -> Option<Stored> {
        self.storage.find(&[id]).unwrap().remove(0)
    }

    pub(super) fn count(&self, state: State) -> u64 {
        self.storage.counts(state).unwrap().iter().map(|(_, count)| count).sum()
    }
}

pub(super) fn task(id: &str) -> Task {
    Task { id: id.into(), name: "job".into(), queue: "q".into(), ..Task::default() }
}

pub(super) fn ids(tasks: &[Stored]) -> Vec<&str> {
    tasks.iter().map(|stored| stored.task.id.as_str()).collect()
}

pub(super) fn numbered(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("t{number}"))
}

pub(super) fn finish(stored: &Stored) -> Txn {
    Txn::new().remove(&stored.task.id, stored.token)
}

pub(super) fn requeue(stored: &Stored, place: Place) -> Txn {
    Txn::new().requeue(&stored.task.id, stored.token, &stored.task.queue, place, stored.strikes)
}

pub(super) fn refused(guard: usize, found: Option<&str>) -> Verdict {
    Verdict::Refused { guard, found: found.map(Into::into) }
}

/// Asks until there is an answer.
#[track_caller]
pub(super) fn eventually<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(started.elapsed() < Duration::from_secs(60), "still waiting after a minute");
        std::thread::sleep(Duration::from_millis(2));
    }
}
