//! Points in time as storages keep them, in a range that every backend can hold exactly.

use std::ops::Add;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Microseconds since 1970, between [`Time::ZERO`] and [`Time::MAX`]. Arithmetic saturates.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(from = "i64")]
#[doc(alias("timestamp"))]
pub struct Time(i64);

impl Time {
    /// The start of 1970.
    pub const ZERO: Self = Self(0);
    /// A moment in 2255, which stands for "never": the largest integer that Redis's Lua holds.
    pub const MAX: Self = Self((1 << 53) - 1);

    /// This machine's clock.
    pub fn now() -> Self {
        let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self::from(elapsed.as_micros() as i64)
    }

    /// Microseconds since 1970.
    pub fn micros(self) -> i64 {
        self.0
    }

    /// The time from `earlier` to this, or zero if this is the earlier one.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros((self.0 - earlier.0).max(0) as u64)
    }
}

/// Where the time comes from.
#[doc(hidden)]
pub type Clock = std::sync::Arc<dyn Fn() -> Time + Send + Sync>;

/// A duration in microseconds, rounded up so that nothing happens early.
pub(crate) fn micros(duration: Duration) -> i64 {
    duration.as_nanos().div_ceil(1000).min(Time::MAX.0 as u128) as i64
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from(self.0 + micros(duration))
    }
}

impl From<i64> for Time {
    fn from(micros: i64) -> Self {
        Self(micros.clamp(0, Self::MAX.0))
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self::ZERO + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        UNIX_EPOCH + time.since(Time::ZERO)
    }
}

/// A time to live in microseconds. Servers cap the expiry at [`Time::MAX`], which is never.
pub(crate) fn ttl_micros(ttl: Option<Duration>) -> i64 {
    ttl.map_or(Time::MAX.micros(), micros)
}
