//! A worker that runs one task at a time on its own thread.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::{Overrun, Seat};
use crate::Result;
use crate::shared::{Event, Shared, locked};

pub(super) fn work(shared: &Shared, seat: &Seat) -> Result<()> {
    let worker = shared.bench.start_worker(seat.number)?;
    seat.open(shared);
    for _ in 0..shared.settings.max_tasks.unwrap_or(u64::MAX) {
        let Some(job) = seat.next_job(shared) else { break };
        shared.start(&job);
        let attempt = shared.bench.begin(&worker, job);
        let deadline = attempt.context.time_left().map(|left| Instant::now() + left);
        if let Some(deadline) = deadline {
            *locked(&seat.timed) = Some((attempt.context.clone(), deadline, Overrun::No));
            shared.deadline_set(deadline);
        }
        let ending = shared.bench.conclude(&attempt, shared.bench.run(&attempt.context));
        let overrun = deadline.and_then(|_| locked(&seat.timed).take()).map(|timed| timed.2);
        if overrun == Some(Overrun::Replaced) {
            shared.load.overrun.fetch_sub(1, SeqCst);
            shared.finish(ending, attempt.began.elapsed());
            break;
        }
        shared.finish(ending, attempt.began.elapsed());
    }
    seat.close(shared);
    shared.bench.stop_worker(&worker);
    Ok(())
}

impl Shared {
    /// Wakes the master if it would otherwise sleep past a task's deadline.
    fn deadline_set(&self, deadline: Instant) {
        if deadline < Instant::now() + crate::master::TICK {
            self.tell(Event::Deadline);
        }
    }
}
