//! Summing outcomes in a consumer, and adding the sums to the storage. All consumers add to the
//! same keys, one for each minute and hour, so the size does not grow with their number.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use huey_storage::{Time, Txn, Verdict};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::histogram::Histogram;
use super::{Outcome, Recent};
use crate::message::header_json;
use crate::{Huey, Result, keys};

/// Further names are summed under [`OTHERS`]. A forged message can have any name.
const MOST_NAMES: usize = 300;
const OTHERS: &str = "(others)";
/// Of completions, and as many of all other outcomes, which would otherwise be drowned.
const MOST_RECENT: usize = 50;
const RECENT: &str = "statistics/recent";
const TRIES: usize = 20;

/// The length of a period in seconds, and how many are kept.
#[derive(Clone, Copy)]
pub(super) struct Scale(pub u64, pub u64);

pub(super) const MINUTES: Scale = Scale(60, 120);
pub(super) const HOURS: Scale = Scale(3600, 7 * 24);

impl Scale {
    pub fn number(self, time: Time) -> u64 {
        time.since(Time::ZERO).as_secs() / self.0
    }

    pub fn key(self, number: u64) -> String {
        format!("{}{}/{number}", keys::STATISTICS, self.0)
    }

    pub fn life(self) -> Duration {
        Duration::from_secs(self.0 * self.1)
    }
}

/// How one claim ended.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sample {
    pub id: String,
    pub task: String,
    pub outcome: Outcome,
    pub at: Time,
    /// From its due time to its start, and from there to its end.
    pub times: Option<(Duration, Duration)>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Sum {
    pub outcomes: BTreeMap<Outcome, u64>,
    pub wait: Histogram,
    pub run: Histogram,
}

impl Sum {
    pub fn add(&mut self, other: &Self) {
        add_counts(&mut self.outcomes, &other.outcomes);
        self.wait.add(&other.wait);
        self.run.add(&other.run);
    }
}

pub(super) fn add_counts<K: Ord + Copy>(to: &mut BTreeMap<K, u64>, more: &BTreeMap<K, u64>) {
    for (key, count) in more {
        let sum = to.entry(*key).or_default();
        *sum = sum.saturating_add(*count);
    }
}

/// By the task's name.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Sums(pub BTreeMap<String, Sum>);

impl Sums {
    fn of(&mut self, task: &str) -> &mut Sum {
        let has_room = self.0.len() < MOST_NAMES || self.0.contains_key(task);
        self.0.entry(if has_room { task } else { OTHERS }.into()).or_default()
    }

    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(task, sum)| self.of(task).add(sum));
    }
}

/// What cannot be read counts as nothing.
pub(super) fn read<T: DeserializeOwned + Default>(value: Option<&[u8]>) -> T {
    value.and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default()
}

/// What a consumer has not yet added to the storage.
#[derive(Default)]
pub struct Tally {
    sums: Sums,
    recent: [VecDeque<Sample>; 2],
}

fn ring(sample: &Sample) -> usize {
    usize::from(sample.outcome == Outcome::Completed)
}

impl Tally {
    pub fn count(&mut self, samples: Vec<Sample>) {
        for run in samples.chunk_by(|a, b| a.task == b.task) {
            let sum = self.sums.of(&run[0].task);
            for sample in run {
                *sum.outcomes.entry(sample.outcome).or_default() += 1;
                if let Some((wait, run)) = sample.times {
                    sum.wait.count(wait);
                    sum.run.count(run);
                }
            }
        }
        samples.into_iter().for_each(|sample| self.remember(sample));
    }

    fn remember(&mut self, sample: Sample) {
        let recent = &mut self.recent[ring(&sample)];
        if recent.len() == MOST_RECENT {
            recent.pop_front();
        }
        recent.push_back(sample);
    }

    pub fn add(&mut self, other: Self) {
        self.sums.add(&other.sums);
        other.recent.into_iter().flatten().for_each(|sample| self.remember(sample));
    }

    /// Adds this to the storage and empties it, unless other consumers keep coming between.
    pub fn flush(&mut self, huey: &Huey) -> Result<()> {
        if self.sums.0.is_empty() {
            return Ok(());
        }
        let now = huey.link().time()?;
        let keys = [MINUTES.key(MINUTES.number(now)), HOURS.key(HOURS.number(now)), RECENT.into()];
        for _ in 0..TRIES {
            let mut txn = Txn::new();
            for ((key, old), scale) in
                keys.iter().zip(huey.link().get(&keys)?).zip([MINUTES, HOURS, HOURS])
            {
                let new = if key == RECENT {
                    self.recent_after(old.as_deref())
                } else {
                    self.sums_with(old.as_deref())
                };
                txn = txn.if_key(key, old).put(key, new, Some(scale.life()));
            }
            if huey.link().commit(&[txn])? == [Verdict::Applied] {
                *self = Self::default();
                break;
            }
        }
        Ok(())
    }

    fn sums_with(&self, stored: Option<&[u8]>) -> Vec<u8> {
        let mut sums: Sums = read(stored);
        sums.add(&self.sums);
        header_json(&sums)
    }

    fn recent_after(&self, stored: Option<&[u8]>) -> Vec<u8> {
        let (mut all, mut kept): (Vec<Sample>, _) = (read(stored), [0; 2]);
        all.extend(self.recent.iter().flatten().cloned());
        all.sort_by_key(|sample| std::cmp::Reverse(sample.at));
        all.retain(|sample| {
            kept[ring(sample)] += 1;
            kept[ring(sample)] <= MOST_RECENT
        });
        header_json(&all)
    }
}

impl Huey {
    /// The latest 50 completions and the latest 50 other outcomes, the newest first.
    pub fn recent(&self) -> Result<Vec<Recent>> {
        let recent = |Sample { id, task, outcome, at, times }| {
            let seconds = times.map(|(_, run): (_, Duration)| run.as_secs_f64());
            Recent { at: Time::into(at), id: String::into(id), task, outcome, seconds }
        };
        let samples: Vec<Sample> = read(self.link().value(RECENT)?.as_deref());
        Ok(samples.into_iter().map(recent).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_names_and_outcomes_takes_bounded_room() {
        let huey = Huey::builder("tally").storage("memory://").build().unwrap();
        let sample = |n: i64| {
            let outcome = if n < 70 { Outcome::Failed } else { Outcome::Completed };
            Sample { id: n.to_string(), task: n.to_string(), outcome, at: n.into(), times: None }
        };
        for half in [0..1000, 1000..2000] {
            let mut tally = Tally::default();
            tally.count(half.map(sample).collect());
            tally.flush(&huey).unwrap();
        }
        let activity = huey.activity(Duration::from_secs(600)).unwrap();
        assert!(activity.tasks.len() <= MOST_NAMES + 1);
        assert_eq!(
            [Outcome::Completed, Outcome::Failed].map(|it| activity.total.count(it)),
            [1930, 70]
        );
        let ids: Vec<i64> =
            huey.recent().unwrap().iter().map(|it| it.id.as_str().parse().unwrap()).collect();
        assert_eq!(ids, Vec::from_iter((20..70).chain(1950..2000).rev()));
    }
}
