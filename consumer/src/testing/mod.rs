//! Testing an application's tasks with no server, no consumer and no sleeping.
//!
//! ```
//! # use std::time::Duration;
//! # #[huey::task] fn add(a: i64, b: i64) -> i64 { a + b }
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let huey = huey::Huey::builder("my-app").storage("memory://").build()?;
//! let kit = huey_consumer::testing::Kit::manual(&huey);
//! let sum = kit.huey().enqueue(add::task(1, 2).delay(Duration::from_secs(3600)))?;
//! kit.assert_enqueued(add::task(1, 2));
//! assert_eq!(kit.drain(), 0);
//! kit.advance(Duration::from_secs(3600));
//! assert_eq!((kit.drain(), sum.poll()?), (1, Some(3)));
//! # Ok(()) }
//! ```

mod runner;

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use huey::internal::Rig;
use huey::storage::Time;
use huey::{Call, Huey, Moment, Query, Record, TaskState};

use self::runner::Runner;

/// A copy of an instance, with its tasks, state and hooks, on a private storage in memory.
///
/// While a kit lives, an instance of the same name that is built on its thread or by one of its
/// tasks uses that storage too. So code that calls `my_app::huey()` needs no change, and tests
/// that run side by side never meet. An instance kept in a `static` is not replaced.
///
/// Tasks run one at a time, by the same rules as in a consumer. Its methods panic where a
/// consumer would refuse to start.
#[must_use]
pub struct Kit {
    runner: Arc<Runner>,
    /// The clock in microseconds, or in immediate mode how far it is ahead.
    clock: Arc<AtomicI64>,
}

impl Kit {
    /// Runs each task as it is enqueued, with whatever else is then due. The clock runs.
    pub fn immediate(huey: &Huey) -> Self {
        let clock = Arc::new(AtomicI64::new(0));
        let ahead = clock.clone();
        Self::new(clock, |runner| {
            let run = move || runner.upgrade().iter().for_each(|runner| _ = runner.drain(false));
            let clock = Arc::new(move || Time::from(Time::now().micros() + ahead.load(SeqCst)));
            huey.rigged(Rig { clock, on_enqueue: Some(Box::new(run)) })
        })
    }

    /// Runs nothing until it is [drained](Self::drain). The clock stands at the present until it
    /// is [moved](Self::advance).
    pub fn manual(huey: &Huey) -> Self {
        Self::manual_at(huey, SystemTime::now())
    }

    /// Like [`manual`](Self::manual), with the clock at `time`.
    pub fn manual_at<K>(huey: &Huey, time: impl Moment<K>) -> Self {
        let clock = Arc::new(AtomicI64::new(Time::from(time.time()).micros()));
        let now = clock.clone();
        let rig = Rig { clock: Arc::new(move || now.load(SeqCst).into()), on_enqueue: None };
        let kit = Self::new(clock, |_| huey.rigged(rig));
        // Periodic tasks count from now.
        kit.runner.schedule();
        kit
    }

    fn new(clock: Arc<AtomicI64>, rig: impl FnOnce(Weak<Runner>) -> Huey) -> Self {
        let runner = Arc::new_cyclic(|runner| Runner::new(rig(runner.clone())));
        runner.huey.stand_in();
        Self { runner, clock }
    }

    /// The instance for the code under test.
    pub fn huey(&self) -> &Huey {
        &self.runner.huey
    }

    /// The kit's time.
    pub fn now(&self) -> SystemTime {
        self.huey().now().into()
    }

    /// Moves the clock on, and runs nothing.
    pub fn advance(&self, by: Duration) {
        let now = self.huey().now();
        self.clock.fetch_add((now + by).micros() - now.micros(), SeqCst);
    }

    /// Enqueues the periodic tasks that are due, and runs tasks until none is due. Returns how
    /// many runs there were.
    pub fn drain(&self) -> usize {
        self.runner.drain(true).0
    }

    /// [`drain`](Self::drain) for an async test whose tasks need its runtime to go on.
    pub async fn drain_async(&self) -> usize {
        let runner = self.runner.clone();
        self.huey().unblock(move |_| runner.drain(true).0).await
    }

    /// Moves the clock on, and drains at every moment on the way at which something is due.
    /// Returns how many runs there were.
    pub fn run_for(&self, time: Duration) -> usize {
        let (end, mut runs) = (self.huey().now() + time, 0);
        loop {
            let is_over = self.huey().now() >= end;
            let (more, next) = self.runner.drain(true);
            runs += more;
            if is_over {
                return runs;
            }
            self.advance(next.min(end).since(self.huey().now()).max(Duration::from_micros(1)));
        }
    }

    /// The tasks that have been enqueued and have not ended: pending, scheduled, then waiting.
    pub fn enqueued(&self) -> Vec<Record> {
        let mut all = Vec::new();
        for state in [TaskState::Pending, TaskState::Scheduled, TaskState::Waiting] {
            let mut query = Some(Query::new(state));
            while let Some(page) = query.as_ref().map(|query| runner::sure(self.huey().list(query)))
            {
                all.extend(page.items);
                query = page.next.map(|next| Query::new(state).after(next));
            }
        }
        all
    }

    /// The record of an [enqueued](Self::enqueued) task with the name and arguments of `call`.
    ///
    /// # Panics
    ///
    /// If there is none, and then it lists those that there are.
    #[track_caller]
    pub fn assert_enqueued<T>(&self, call: Call<T>) -> Record {
        let (task, arguments) = runner::sure(self.huey().check(call));
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).ok();
        let given =
            |record: &Record| record.arguments.as_ref().map_or("", |it| it.get()).to_owned();
        let enqueued = self.enqueued();
        match enqueued.iter().find(|it| it.task == task && json(&given(it)) == json(&arguments)) {
            Some(record) => record.clone(),
            None => {
                let others: Vec<_> =
                    enqueued.iter().map(|it| format!("{} {}", it.task, given(it))).collect();
                panic!("{task} {arguments} is not enqueued; these are: [{}]", others.join(", "))
            }
        }
    }
}

impl std::fmt::Debug for Kit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Kit").field(self.huey()).finish()
    }
}
