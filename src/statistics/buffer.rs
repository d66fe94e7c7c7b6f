//! Sums outcomes in a consumer's memory, and adds the sums to the storage. All consumers add to the
//! same keys, one for each minute and each hour, so the stored size does not grow with the number
//! of consumers.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use huey_storage::{Time, Txn, Verdict};
use serde::{Deserialize, Serialize};

use crate::client::Client;
use crate::format::json::{from_json_or_default, is_default, to_json};
use crate::format::keys;
use crate::statistics::histogram::{Histogram, add_counts};
use crate::statistics::sample::{Outcome, Sample};
use crate::types::error::Result;

/// The most task names in one period. Further names are summed under [`OTHERS`]. A limit is needed
/// because a forged message can have any name.
const MAX_NAMES: usize = 300;
const OTHERS: &str = "(others)";
/// How many recent completions are stored, and also how many recent outcomes of other kinds. The
/// two are limited separately, so that many completions do not push out the failures.
pub(crate) const MAX_RECENT: usize = 50;
pub(super) const RECENT: &str = "statistics/recent";
const MAX_TRIES: usize = 20;

/// A resolution of the statistics: the length of a period in seconds, and how many periods are
/// stored.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    pub seconds: u64,
    pub periods: u64,
}

pub(super) const MINUTES: Scale = Scale { seconds: 60, periods: 120 };
pub(super) const HOURS: Scale = Scale { seconds: 3600, periods: 7 * 24 };

impl Scale {
    /// The number of the period that contains `time`, counted from 1970.
    pub fn number(self, time: Time) -> u64 {
        time.since(Time::ZERO).as_secs() / self.seconds
    }

    pub fn key(self, number: u64) -> String {
        format!("{}{}/{number}", keys::STATISTICS, self.seconds)
    }

    /// How long a period's key is stored.
    pub fn life(self) -> Duration {
        Duration::from_secs(self.seconds * self.periods)
    }
}

/// The outcomes and timings of one task name in one period.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Sum {
    pub outcomes: BTreeMap<Outcome, u64>,
    pub wait: Histogram,
    pub run: Histogram,
    /// How many of the failed tasks did not run, such as the steps after one that failed.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_without_run: u64,
    /// When the first outcome came. A consumer of the first release does not record this.
    #[serde(skip_serializing_if = "is_default")]
    pub first: Option<Time>,
}

impl Sum {
    pub fn add(&mut self, other: &Self) {
        if !other.outcomes.is_empty() {
            // `None` is the lesser, so a first time that is unknown stays unknown.
            self.first =
                if self.outcomes.is_empty() { other.first } else { self.first.min(other.first) };
        }
        self.failed_without_run += other.failed_without_run;
        add_counts(&mut self.outcomes, &other.outcomes);
        self.wait.add(&other.wait);
        self.run.add(&other.run);
    }
}

/// The sums of one period, by task name.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Sums(pub BTreeMap<String, Sum>);

impl Sums {
    fn of(&mut self, task: &str) -> &mut Sum {
        let has_room = self.0.len() < MAX_NAMES || self.0.contains_key(task);
        self.0.entry(if has_room { task } else { OTHERS }.into()).or_default()
    }

    pub fn add(&mut self, other: &Self) {
        for (task, sum) in &other.0 {
            self.of(task).add(sum);
        }
    }
}

/// The statistics that a consumer has not yet added to the storage.
#[derive(Default)]
pub struct StatisticsBuffer {
    sums: Sums,
    completions: VecDeque<Sample>,
    other_outcomes: VecDeque<Sample>,
}

impl StatisticsBuffer {
    /// Adds samples to the sums.
    pub fn count(&mut self, samples: Vec<Sample>) {
        for run in samples.chunk_by(|a, b| a.task == b.task) {
            let sum = self.sums.of(&run[0].task);
            for sample in run {
                sum.first = Some(sum.first.map_or(sample.at, |first| first.min(sample.at)));
                sum.failed_without_run +=
                    u64::from(sample.outcome == Outcome::Failed && sample.times.is_none());
                *sum.outcomes.entry(sample.outcome).or_default() += 1;
                if let Some((wait, run)) = sample.times {
                    sum.wait.count(wait);
                    sum.run.count(run);
                }
            }
        }
        let named = samples.into_iter().filter(|sample| !sample.id.is_empty());
        named.for_each(|sample| self.remember(sample));
    }

    fn remember(&mut self, sample: Sample) {
        let recent = match sample.outcome {
            Outcome::Completed => &mut self.completions,
            _ => &mut self.other_outcomes,
        };
        if recent.len() == MAX_RECENT {
            recent.pop_front();
        }
        recent.push_back(sample);
    }

    /// Adds everything in another buffer.
    pub fn add(&mut self, other: Self) {
        self.sums.add(&other.sums);
        for sample in other.other_outcomes.into_iter().chain(other.completions) {
            self.remember(sample);
        }
    }

    /// Adds the buffer to the storage and empties it. If other consumers win every try, the buffer
    /// stays as it is until the next flush.
    pub fn flush(&mut self, client: &Client) -> Result<()> {
        if self.sums.0.is_empty() {
            return Ok(());
        }
        let now = client.time()?;
        let keys = [MINUTES.key(MINUTES.number(now)), HOURS.key(HOURS.number(now)), RECENT.into()];
        for _ in 0..MAX_TRIES {
            let mut txn = Txn::new();
            for ((key, old), scale) in
                keys.iter().zip(client.get(&keys)?).zip([MINUTES, HOURS, HOURS])
            {
                let new = if key == RECENT {
                    self.recent_after(old.as_deref())
                } else {
                    self.sums_with(old.as_deref())
                };
                txn = txn.if_key(key, old).put(key, new, Some(scale.life()));
            }
            if client.commit(&[txn])? == [Verdict::Applied] {
                *self = Self::default();
                break;
            }
        }
        Ok(())
    }

    fn sums_with(&self, stored: Option<&[u8]>) -> Vec<u8> {
        let mut sums: Sums = from_json_or_default(stored);
        sums.add(&self.sums);
        to_json(&sums)
    }

    fn recent_after(&self, stored: Option<&[u8]>) -> Vec<u8> {
        let mut all: Vec<Sample> = from_json_or_default(stored);
        let mut completions = 0;
        let mut others = 0;
        all.extend(self.other_outcomes.iter().chain(&self.completions).cloned());
        all.sort_by_key(|sample| std::cmp::Reverse(sample.at));
        all.retain(|sample| {
            let count =
                if sample.outcome == Outcome::Completed { &mut completions } else { &mut others };
            *count += 1;
            *count <= MAX_RECENT
        });
        to_json(&all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_names_and_outcomes_takes_bounded_room() {
        let huey = crate::Huey::builder("buffer").storage("memory://").build().unwrap();
        let sample = |n: i64| {
            let outcome = if n < 70 { Outcome::Failed } else { Outcome::Completed };
            Sample {
                id: n.to_string(),
                task: n.to_string().into(),
                outcome,
                at: n.into(),
                times: None,
            }
        };
        for half in [0..1000, 1000..2000] {
            let mut buffer = StatisticsBuffer::default();
            buffer.count(half.map(sample).collect());
            buffer.flush(&huey.store.client).unwrap();
        }
        let activity = huey.activity(Duration::from_secs(600)).unwrap();
        assert!(activity.tasks.len() <= MAX_NAMES + 1);
        assert_eq!(
            [Outcome::Completed, Outcome::Failed].map(|outcome| activity.total.count(outcome)),
            [1930, 70]
        );
        let ids: Vec<i64> = huey
            .recent()
            .unwrap()
            .iter()
            .map(|recent| recent.id.as_str().parse().unwrap())
            .collect();
        assert_eq!(ids, Vec::from_iter((20..70).chain(1950..2000).rev()));
    }
}
