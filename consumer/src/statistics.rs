//! Where the completer leaves its samples: for the storage, and for Prometheus.

use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use huey::Huey;
use huey::internal::{Sample, Tally};

use crate::Result;
use crate::metrics::Meters;
use crate::shared::locked;

const FLUSH_EVERY: Duration = Duration::from_millis(1900);

#[derive(Default)]
pub(crate) struct Statistics {
    fresh: Mutex<Tally>,
    /// Apart, so that the completer never waits for a flush; and when that was last tried.
    flushing: Mutex<(Tally, Option<Instant>)>,
    pub meters: OnceLock<Meters>,
}

impl Statistics {
    pub fn count(&self, huey: &Huey, samples: Vec<Sample>) {
        self.meters.get().inspect(|meters| meters.observe(huey, &samples));
        locked(&self.fresh).count(samples);
    }

    pub fn flush_when_due(&self, huey: &Huey) -> Result<()> {
        let is_due = locked(&self.flushing).1.is_none_or(|at| at.elapsed() > FLUSH_EVERY);
        if is_due { self.flush(huey) } else { Ok(()) }
    }

    pub fn flush(&self, huey: &Huey) -> Result<()> {
        let (tally, tried) = &mut *locked(&self.flushing);
        *tried = Some(Instant::now());
        let fresh = std::mem::take(&mut *locked(&self.fresh));
        tally.add(fresh);
        Ok(tally.flush(huey)?)
    }
}
