//! A histogram of durations, with eight buckets for each doubling. The buckets are fixed, so the
//! histograms of different consumers can be added together.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const BUCKETS_PER_DOUBLING: f64 = 8.0;

/// Percentiles of a duration, in seconds. Each is accurate to 5%, or to a microsecond.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Percentiles {
    /// The median.
    pub p50: f64,
    /// The 95th percentile.
    pub p95: f64,
    /// The 99th percentile.
    pub p99: f64,
}

/// Bucket `n` counts the durations that are nearest to 2^(n/8) microseconds.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Histogram(BTreeMap<u16, u64>);

impl Histogram {
    pub fn count(&mut self, time: Duration) {
        let bucket = ((time.as_secs_f64() * 1e6).log2() * BUCKETS_PER_DOUBLING).round();
        *self.0.entry(bucket as u16).or_default() += 1;
    }

    pub fn add(&mut self, other: &Self) {
        add_counts(&mut self.0, &other.0);
    }

    pub fn percentiles(&self) -> Option<Percentiles> {
        let all: f64 = self.0.values().map(|count| *count as f64).sum();
        let at = |share: f64| {
            let mut seen = 0.0;
            for (bucket, count) in &self.0 {
                seen += *count as f64;
                if seen >= all * share {
                    return Some((f64::from(*bucket) / BUCKETS_PER_DOUBLING).exp2().round() / 1e6);
                }
            }
            None
        };
        Some(Percentiles { p50: at(0.5)?, p95: at(0.95)?, p99: at(0.99)? })
    }
}

pub(super) fn add_counts<K: Ord + Copy>(to: &mut BTreeMap<K, u64>, more: &BTreeMap<K, u64>) {
    for (key, count) in more {
        let sum = to.entry(*key).or_default();
        *sum = sum.saturating_add(*count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_of_a_sum_are_right_to_five_percent() {
        let [mut even, mut odd] = [(); 2].map(|()| Histogram::default());
        assert_eq!(even.percentiles(), None);
        for millis in 1..=1000 {
            if millis % 2 == 0 { &mut even } else { &mut odd }.count(Duration::from_millis(millis));
        }
        even.add(&odd);
        let Percentiles { p50, p95, p99 } = even.percentiles().unwrap();
        for (found, right) in [(p50, 0.5), (p95, 0.95), (p99, 0.99)] {
            assert!((found / right - 1.0).abs() < 0.05, "{found} is not {right}");
        }
    }
}
