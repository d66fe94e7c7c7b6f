//! Computes a rule's ticks, and decides which overdue ticks still fire.

use std::collections::VecDeque;
use std::time::Duration;

use huey_cron::Cron;
use huey_storage::Time;
use jiff::Timestamp;

use crate::schedule::missed::Missed;
use crate::schedule::rrule::Rrule;

/// A tick that is at most this late counts as delayed, and not as missed.
pub(super) const GRACE: Duration = Duration::from_millis(2500);
/// With [`Missed::Skip`], a late tick still fires within a tenth of the time to the next tick, up
/// to this limit.
const MAX_GRACE: Duration = Duration::from_secs(60);

/// A rule that has been parsed and checked.
#[derive(Clone)]
pub(super) enum Ticks {
    Cron(Box<Cron>),
    Every(Duration),
    At(Time),
    Rrule(Box<Rrule>),
}

impl Ticks {
    /// The first tick after `last`.
    pub fn next(&self, last: Time) -> Option<Time> {
        let stamp = Timestamp::from_microsecond(last.micros()).ok()?;
        let next = match self {
            Self::Every(every) => last + *every,
            Self::At(time) => *time,
            Self::Cron(cron) => cron.next(stamp)?.as_microsecond().into(),
            Self::Rrule(rule) => rule.next(stamp)?.as_microsecond().into(),
        };
        Some(next).filter(|next| last < *next && *next < Time::MAX)
    }

    /// The last `count` ticks from `first` to `now`. The search starts one second before `now` and
    /// widens, so its cost does not depend on how many ticks have been missed.
    fn latest(&self, first: Time, now: Time, count: usize) -> VecDeque<Time> {
        let mut window_micros = 1_000_000_i64;
        loop {
            let from = Time::from(now.micros().saturating_sub(window_micros));
            let start = match self {
                _ if from < first => Some(first),
                Self::Every(every) => {
                    let into_period = from.since(first).as_micros() % every.as_micros();
                    self.next((from.micros() - into_period as i64).into())
                }
                _ => self.next(from),
            };
            let all = std::iter::successors(start, |tick| self.next(*tick));
            let mut found: VecDeque<_> = all.take_while(|tick| *tick <= now).collect();
            if found.len() >= count || window_micros > now.micros() - first.micros() {
                found.drain(..found.len().saturating_sub(count));
                return found;
            }
            window_micros *= 4;
        }
    }

    /// Returns the ticks to enqueue, and the last tick that has passed. The tick `first` must be
    /// due.
    pub fn due(&self, first: Time, now: Time, missed: Missed) -> (Vec<Time>, Time) {
        let is_in_time = now.since(first) <= GRACE;
        let count = match missed {
            _ if is_in_time => usize::MAX,
            Missed::CatchUp(max) => max.max(1) as usize,
            Missed::Once | Missed::Skip => 1,
        };
        let ticks = self.latest(first, now, count);
        let last = ticks.back().copied().unwrap_or(first);
        let grace =
            || self.next(last).map_or(MAX_GRACE, |next| MAX_GRACE.min(next.since(last) / 10));
        let is_skipped = missed == Missed::Skip && !is_in_time && now.since(last) > grace();
        (if is_skipped { Vec::new() } else { ticks.into() }, last)
    }
}
