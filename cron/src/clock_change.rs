//! Turns the wall-clock times of a rule into instants, also where the clocks change.

use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// The most clock changes that one search passes, which is about a century's worth. The limit ends
/// the search for a rule whose times all fall in skipped hours.
const MAX_CHANGES: usize = 200;

/// What a rule does in an hour that a clock change skips or repeats.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClockChange {
    /// A skipped time fires when the gap ends, and a repeated one fires only the first time.
    FireOnce,
    /// The rule fires whenever the clocks show one of its times. It goes on through a repeated
    /// hour, and does not make up for a skipped one.
    FollowClock,
}

impl ClockChange {
    /// The first instant after `time` at which a rule fires. `next_wall` gives the rule's first
    /// wall-clock time after another one.
    pub fn next(
        self,
        zone: &TimeZone,
        time: Timestamp,
        next_wall: impl Fn(DateTime) -> Option<DateTime>,
    ) -> Option<Timestamp> {
        let time = Timestamp::from_second(time.as_second()).ok()?;
        match self {
            Self::FireOnce => {
                let first = next_wall(zone.to_datetime(time));
                std::iter::successors(first, |wall| next_wall(*wall))
                    .map_while(|wall| Self::first_instant(wall, zone))
                    .find(|instant| *instant > time)
            }
            Self::FollowClock => follow_clock(zone, time, next_wall),
        }
    }

    /// Returns the instant at which the clocks first show `wall`. If a clock change skips that
    /// time, returns the end of the gap.
    pub fn first_instant(wall: DateTime, zone: &TimeZone) -> Option<Timestamp> {
        let candidates = zone.to_ambiguous_timestamp(wall);
        let is_skipped = matches!(candidates.offset(), AmbiguousOffset::Gap { .. });
        let earlier = candidates.earlier().ok()?;
        if is_skipped { Some(zone.following(earlier).next()?.timestamp()) } else { Some(earlier) }
    }
}

/// Searches at the present offset. If the offset changes before the time that it finds, the
/// search starts again from that change.
fn follow_clock(
    zone: &TimeZone,
    time: Timestamp,
    next_wall: impl Fn(DateTime) -> Option<DateTime>,
) -> Option<Timestamp> {
    let mut after = time;
    let mut offset = zone.to_offset(time);
    let mut changes = zone.following(time);
    for _ in 0..MAX_CHANGES {
        let found = offset.to_timestamp(next_wall(offset.to_datetime(after))?).ok()?;
        match changes.next().filter(|change| change.timestamp() <= found) {
            Some(change) => {
                after = change.timestamp().checked_sub(SECOND).ok()?;
                offset = change.offset();
            }
            None => return Some(found),
        }
    }
    None
}
