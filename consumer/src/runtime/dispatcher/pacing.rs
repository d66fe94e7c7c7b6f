//! Decides when to claim at a fixed pace, in place of once for each notification.
//!
//! A claim costs nearly the same for one task as for several, and each notification costs the storage
//! too. When tasks arrive almost as fast as they can be claimed one at a time, the dispatcher therefore
//! stops listening and polls.

use std::time::{Duration, Instant};

/// The time from one paced claim to the next is `factor` times what a claim takes, and at most `max`.
struct Pace {
    factor: u32,
    max: Duration,
}

/// A slower pace saves processor time, and delays tasks. A server's notifications are slower than those of a
/// local storage, so it can be polled less often before tasks start later than they would without pacing.
const SERVER_PACE: Pace = Pace { factor: 4, max: Duration::from_micros(2250) };
const LOCAL_PACE: Pace = Pace { factor: 3, max: Duration::from_micros(1400) };

/// The traffic is measured over this long.
const WINDOW: Duration = Duration::from_millis(50);

pub(super) struct Pacing {
    pace: Pace,
    window_start: Instant,
    tasks: u32,
    claim_time: Duration,
    claims: u32,
    interval: Option<Duration>,
}

impl Pacing {
    pub fn new(now: Instant, has_server: bool) -> Self {
        Self {
            pace: if has_server { SERVER_PACE } else { LOCAL_PACE },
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
            let interval = self.pace.max.min(self.claim_time / self.claims * self.pace.factor);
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
        let mut pacing = Pacing::new(now, true);
        run(&mut pacing, &mut now, 2000, 1);
        assert_eq!(pacing.interval(), None);
        run(&mut pacing, &mut now, 1000, 1);
        assert_eq!(pacing.interval(), Some(Duration::from_micros(1600)));
        run(&mut pacing, &mut now, 1600, 0);
        assert_eq!(pacing.interval(), None);
    }
}
