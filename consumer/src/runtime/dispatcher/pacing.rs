//! Decides when to claim at a fixed pace, in place of once for each notification.
//!
//! A claim costs nearly the same for one task as for several, and each notification costs the storage
//! too. When tasks arrive almost as fast as they can be claimed one at a time, the dispatcher therefore
//! stops listening and polls.

use std::time::{Duration, Instant};

/// The time from one paced claim to the next, as a multiple of the time that a claim takes.
const INTERVAL_FACTOR: u32 = 4;

/// On a slow storage, this limits how long pacing can delay a task.
const MAX_INTERVAL: Duration = Duration::from_millis(2);
/// The limit on a server. A task waits longer there without pacing too, so this adds nothing to its wait.
const MAX_SERVER_INTERVAL: Duration = Duration::from_micros(2500);

/// The traffic is measured over this long.
const WINDOW: Duration = Duration::from_millis(50);

pub(super) struct Pacing {
    max_interval: Duration,
    window_start: Instant,
    tasks: u32,
    claim_time: Duration,
    claims: u32,
    interval: Option<Duration>,
}

impl Pacing {
    pub fn new(now: Instant, has_server: bool) -> Self {
        Self {
            max_interval: if has_server { MAX_SERVER_INTERVAL } else { MAX_INTERVAL },
            window_start: now,
            tasks: 0,
            claim_time: Duration::ZERO,
            claims: 0,
            interval: None,
        }
    }

    /// The time between claims, if they are being paced.
    pub fn interval(&self) -> Option<Duration> {
        self.interval
    }

    pub fn record_claim(&mut self, asked: Instant, answered: Instant, tasks: usize) {
        self.tasks += tasks as u32;
        self.claim_time += answered - asked;
        self.claims += 1;
        let window = answered - self.window_start;
        if window >= WINDOW {
            let interval = self.max_interval.min(self.claim_time / self.claims * INTERVAL_FACTOR);
            // Pacing pays only if a claim then usually finds a task.
            self.interval = (interval * self.tasks > window).then_some(interval);
            self.window_start = answered;
            self.tasks = 0;
            self.claim_time = Duration::ZERO;
            self.claims = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Records 100 ms of claims that take 400 µs, with a gap and a number of tasks for each.
    fn run(pacing: &mut Pacing, now: &mut Instant, gap_micros: u64, tasks: usize) {
        for _ in 0..100_000 / gap_micros {
            *now += Duration::from_micros(gap_micros);
            pacing.record_claim(*now, *now + Duration::from_micros(400), tasks);
        }
    }

    #[test]
    fn claims_are_paced_only_while_tasks_arrive_faster_than_that_pace() {
        let mut now = Instant::now();
        let mut pacing = Pacing::new(now, false);
        run(&mut pacing, &mut now, 2000, 1);
        assert_eq!(pacing.interval(), None);
        run(&mut pacing, &mut now, 1000, 1);
        assert_eq!(pacing.interval(), Some(Duration::from_micros(1600)));
        run(&mut pacing, &mut now, 1600, 0);
        assert_eq!(pacing.interval(), None);
    }
}
