//! Exponential backoff, for every loop that retries or polls.

use std::time::Duration;

/// A delay that starts at zero and grows by a factor, up to a maximum.
#[derive(Debug, Clone, Copy)]
pub struct Backoff {
    current: Duration,
    factor: f64,
    max: Duration,
}

impl Backoff {
    /// A delay of zero.
    pub fn new(factor: f64, max: Duration) -> Self {
        Self { current: Duration::ZERO, factor, max }
    }

    /// The delay as it is now.
    pub fn current(&self) -> Duration {
        self.current
    }

    /// Lengthens the delay and returns it. The new delay is at least `min`.
    pub fn grow(&mut self, min: Duration) -> Duration {
        let grown = Duration::try_from_secs_f64(self.current.as_secs_f64() * self.factor);
        self.current = grown.unwrap_or(self.max).min(self.max).max(min);
        self.current
    }

    /// Makes the delay zero again.
    pub fn reset(&mut self) {
        self.current = Duration::ZERO;
    }
}

/// A random delay between a half and one and a half times `delay`, so that callers spread out.
pub(crate) fn jittered(delay: Duration) -> Duration {
    delay.mul_f64(0.5 + fastrand::f64())
}
