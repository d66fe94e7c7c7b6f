//! A consumer reduced to one loop: claim, admit, run, commit.

use std::fmt::Display;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

use huey::internal::{
    Admitted, LEASES, Lane, Presence, Scheduler, Site, Subject, admit, locked, settle,
};
use huey::storage::{Claim, Time, Token, Txn};
use huey::{Event, EventKind, Huey, Worker};

use crate::settings::Settings;
use crate::shared::STACK;
use crate::workers::Bench;
use crate::{Error, Result, identity};

const NAME: &str = "test";

pub(super) struct Runner {
    pub huey: Arc<Huey>,
    bench: Bench,
    scheduler: Mutex<Scheduler>,
    /// Started when the first task runs, so that a test which only enqueues needs no state.
    worker: OnceLock<Result<Worker>>,
}

#[track_caller]
pub(super) fn sure<T>(result: Result<T, impl Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

impl Runner {
    pub fn new(huey: Huey) -> Self {
        sure(huey.registry().check());
        let presence = sure(serde_json::to_vec(&Presence { workers: 1, ..Presence::default() }));
        sure(huey.link().apply(Txn::new().put([LEASES, NAME].concat(), presence, None)));
        let bench = Bench::new(huey.clone(), NAME.into(), &Settings::default());
        Self {
            scheduler: sure(Scheduler::new(&huey)).into(),
            huey: huey.into(),
            bench,
            worker: OnceLock::new(),
        }
    }

    /// Enqueues the ticks that are due, and returns the time of the next.
    pub fn schedule(&self) -> Time {
        sure(locked(&self.scheduler).tick()).1
    }

    /// Returns the number of runs, and when something is next due.
    pub fn drain(&self, schedules: bool) -> (usize, Time) {
        let next_tick = if schedules { self.schedule() } else { Time::MAX };
        let (runs, next_due) = sure(self.aside(|| self.run_all()));
        (runs, next_due.min(next_tick))
    }

    /// On a plain thread, since the test's own may be inside a runtime.
    fn aside<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        thread::scope(|scope| {
            let thread = thread::Builder::new().stack_size(STACK).spawn_scoped(scope, || {
                self.huey.stand_in();
                work()
            });
            thread?.join().unwrap_or_else(|_| Err(Error::new("the kit panicked")))
        })
    }

    fn run_all(&self) -> Result<(usize, Time)> {
        let (huey, bench, lease) = (&*self.huey, &self.bench, [LEASES, NAME].concat());
        let (mut runs, mut waiting) = (0, Vec::<String>::new());
        loop {
            let queues: Vec<_> = waiting.iter().map(|queue| (queue.as_str(), 1)).collect();
            let claim = Claim {
                lease: &lease,
                token: Token::fresh(),
                queues: &queues,
                max: 1,
                max_bytes: 1,
            };
            let mut claimed = huey.link().storage().claim(&claim)?;
            waiting = std::mem::take(&mut claimed.waiting);
            let notices = bench.board.refresh(huey.link())?;
            waiting.retain(|queue| {
                let lane = Lane::parse(queue);
                lane.is_worth_trying(huey, NAME, identity::build)
                    && notices.get(Subject::Queue, lane.queue).is_none()
            });
            let next_due = claimed.next_due.unwrap_or(Time::MAX);
            if claimed.tasks.is_empty() && waiting.is_empty() && next_due > claimed.now {
                huey.tidy(&bench.board)?;
                return Ok((runs, next_due));
            }
            let site = Site {
                board: &bench.board,
                lease: &lease,
                would_overlap: &|_| true,
                is_halting: &|| true,
            };
            let Admitted { jobs, mut endings, error, .. } =
                admit(huey, site, claimed, bench.report(None));
            error.map_or(Ok(()), Err)?;
            for job in jobs {
                let worker = self.worker.get_or_init(|| bench.start_worker(1)).clone()?;
                huey.hooks().tell(&Event::of(
                    EventKind::Executing,
                    &job.stored.task,
                    job.attempt(),
                ));
                endings.push(bench.complete(&worker, job));
                runs += 1;
            }
            let report = bench.report(None);
            let mut settled =
                settle(huey, endings, report, &mut |_| false, &mut |it| it.tell(huey))?;
            settled.rejected.pop().map_or(Ok(()), |(_, error)| Err(error))?;
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        if let Some(Ok(worker)) = self.worker.get() {
            let _ = self.aside(|| {
                self.bench.stop_worker(worker);
                Ok(())
            });
        }
    }
}
