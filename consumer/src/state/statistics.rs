//! Collects the completer's samples, for the statistics in the storage and for Prometheus.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use huey::Huey;
use huey::internal::util::locked;
use huey::internal::{Core, Sample, StatisticsBuffer};

use crate::error::Result;
use crate::state::meters::Meters;

const FLUSH_INTERVAL: Duration = Duration::from_millis(1900);

pub(crate) struct Statistics {
    huey: Huey,
    meters: Option<Meters>,
    /// New samples have a lock of their own, so that the completer never waits for a flush.
    new: Mutex<StatisticsBuffer>,
    flushing: Mutex<Flushing>,
}

#[derive(Default)]
struct Flushing {
    buffer: StatisticsBuffer,
    last_try: Option<Instant>,
}

impl Statistics {
    pub fn new(huey: Huey, meters: Option<Meters>) -> Self {
        Self { huey, meters, new: Mutex::default(), flushing: Mutex::default() }
    }

    pub fn count(&self, samples: Vec<Sample>) {
        if let Some(meters) = &self.meters {
            meters.observe(&self.huey, &samples);
        }
        locked(&self.new).count(samples);
    }

    pub fn flush_if_due(&self) -> Result<()> {
        let is_due =
            locked(&self.flushing).last_try.is_none_or(|time| time.elapsed() > FLUSH_INTERVAL);
        if is_due { self.flush() } else { Ok(()) }
    }

    pub fn flush(&self) -> Result<()> {
        let mut flushing = locked(&self.flushing);
        flushing.last_try = Some(Instant::now());
        let new = std::mem::take(&mut *locked(&self.new));
        flushing.buffer.add(new);
        Ok(flushing.buffer.flush(self.huey.client())?)
    }
}
