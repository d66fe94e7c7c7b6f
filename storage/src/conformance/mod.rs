//! The suite that every backend passes. An outside backend runs it with one line:
//!
//! ```
//! mod conformance {
//!     huey_storage::conformance_tests!(|instance| {
//!         let url = format!("file://{}/huey-conformance", std::env::temp_dir().display());
//!         huey_storage::open(&url, instance).unwrap()
//!     });
//! }
//! ```
//!
//! Each case uses instance names of its own. Opening one name twice must give two views of the
//! same data, as two processes would have. Attributes before the closure go on every test.

#![allow(missing_docs, clippy::unwrap_used, reason = "tests, each named for its promise")]

mod claims;
mod commits;
mod features;
mod keys;
mod lines;
mod model;
mod races;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::{
    Claim, Claimed, CommitId, Place, State, Storage, Stored, Task, Time, Token, Txn, Verdict,
};

#[doc(hidden)]
pub mod cases {
    pub use super::{claims::*, commits::*, features::*, keys::*, lines::*, model::*, races::*};
}

/// Defines a `#[test]` for each case of the [conformance suite](crate::conformance).
#[macro_export]
macro_rules! conformance_tests {
    (@each [$($attribute:tt)*] $open:expr; $case:ident $($rest:ident)*) => {
        #[test]
        $($attribute)*
        fn $case() {
            $crate::conformance::cases::$case(&$crate::conformance::Subject::new(&$open));
        }
        $crate::conformance_tests!(@each [$($attribute)*] $open; $($rest)*);
    };
    (@each [$($attribute:tt)*] $open:expr;) => {};
    ($(#[$attribute:meta])* |$instance:ident| $open:expr) => {
        $crate::conformance_tests!(@each [$(#[$attribute])*] |$instance: &str| $open;
            tasks_leave_by_priority_then_arrival
            a_task_comes_back_as_it_was_pushed
            a_claim_keeps_to_its_queues_and_bounds
            nothing_is_claimed_before_its_time
            nothing_is_claimed_without_a_live_lease
            only_the_current_holder_finishes_a_task
            the_tasks_of_a_lost_claim_can_be_listed
            listings_page_past_tasks_that_have_gone
            a_refused_transaction_changes_nothing
            a_batch_runs_as_if_in_order
            a_commit_sent_again_gets_its_first_answer
            plain_pushes_keep_every_rule
            a_commit_overtaken_by_the_next_changes_nothing
            a_commit_past_the_limits_is_refused_whole
            the_largest_commit_goes_through
            two_instances_never_meet
            keys_expire_and_are_swept
            keys_are_scanned_in_byte_order
            counters_add_up
            long_and_heavy_reads_are_whole
            watchers_are_woken_from_another_connection
            a_line_admits_in_order_as_permits_come_free
            a_line_can_be_resized
            a_gate_opens_when_its_last_permit_expires
            a_limit_holds_across_consumers
            a_rate_limit_holds_in_every_window
            a_chord_calls_back_once
            a_staged_fan_out_starts_whole_or_not_at_all
            racing_claims_share_no_task
            one_of_many_racers_finds_a_key_absent
            racing_transactions_are_serialisable
            a_commit_raced_by_its_own_copy_applies_once
            random_transactions_match_the_model
        );
    };
}

/// Opens a backend for an instance name.
pub type Open<'a> = &'a (dyn Fn(&str) -> Arc<dyn Storage> + Sync);

/// A backend under test, with an instance of its own.
pub struct Subject<'a> {
    open: Open<'a>,
    instance: String,
    storage: Arc<dyn Storage>,
}

const HOUR: Duration = Duration::from_secs(3600);
const LEASE: &str = "lease";

impl<'a> Subject<'a> {
    pub fn new(open: Open<'a>) -> Self {
        Self::named(open, format!("conformance-{:x}", Token::fresh().bits()))
    }

    fn named(open: Open<'a>, instance: String) -> Self {
        Self { open, storage: open(&instance), instance }
    }

    /// The same instance, as another process would see it.
    fn again(&self) -> Self {
        Self::named(self.open, self.instance.clone())
    }

    /// Runs `work` on `count` threads at once, each with its own view of the instance.
    fn race<T: Send>(&self, count: usize, work: impl Fn(&Self, usize) -> T + Sync) -> Vec<T> {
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

    fn commit(&self, txns: &[Txn]) -> Vec<Verdict> {
        self.storage.commit(CommitId::fresh(), txns).unwrap()
    }

    fn tries(&self, txn: Txn) -> bool {
        self.commit(&[txn]) == [Verdict::Applied]
    }

    #[track_caller]
    fn apply(&self, txn: Txn) {
        assert_eq!(self.commit(&[txn]), [Verdict::Applied]);
    }

    /// Starts the lease, and pushes tasks into the queue "q".
    fn push<S: AsRef<str>>(&self, ids: impl IntoIterator<Item = S>, place: &Place) {
        let push = |txn: Txn, id: S| txn.push(task(id.as_ref()), place.clone());
        self.apply(ids.into_iter().fold(Txn::new().put(LEASE, "", Some(HOUR)), push));
    }

    fn claim_from(&self, queues: &[(&str, usize)], max: usize, max_bytes: usize) -> Claimed {
        let claim = Claim { lease: LEASE, token: Token::fresh(), queues, max, max_bytes };
        self.storage.claim(&claim).unwrap()
    }

    fn claim(&self, max: usize) -> Claimed {
        self.claim_from(&[("q", usize::MAX)], max, usize::MAX)
    }

    fn value(&self, key: &str) -> Option<String> {
        let value = self.storage.get(&[key]).unwrap().values.remove(0);
        value.map(|value| String::from_utf8(value).unwrap())
    }

    fn now(&self) -> Time {
        self.storage.get(&[]).unwrap().now
    }

    fn find(&self, id: &str) -> Option<Stored> {
        self.storage.find(&[id]).unwrap().remove(0)
    }

    fn count(&self, state: State) -> u64 {
        self.storage.counts(state).unwrap().iter().map(|(_, count)| count).sum()
    }
}

fn task(id: &str) -> Task {
    Task { id: id.into(), name: "job".into(), queue: "q".into(), ..Task::default() }
}

fn ids(tasks: &[Stored]) -> Vec<&str> {
    tasks.iter().map(|stored| stored.task.id.as_str()).collect()
}

fn numbered(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("t{number}"))
}

fn finish(stored: &Stored) -> Txn {
    Txn::new().remove(&stored.task.id, stored.token)
}

fn requeue(stored: &Stored, place: Place) -> Txn {
    Txn::new().requeue(&stored.task.id, stored.token, &stored.task.queue, place, stored.strikes)
}

fn refused(guard: usize, found: Option<&str>) -> Verdict {
    Verdict::Refused { guard, found: found.map(Into::into) }
}

/// Asks until there is an answer.
#[track_caller]
fn eventually<T>(mut ask: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(started.elapsed() < Duration::from_secs(60), "still waiting after a minute");
        std::thread::sleep(Duration::from_millis(2));
    }
}
