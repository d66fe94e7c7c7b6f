//! Reads the sums that consumers have stored.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use huey_storage::Time;
use serde::Serialize;

use crate::client::Client;
use crate::format::json::from_json_or_default;
use crate::statistics::buffer::{HOURS, MINUTES, RECENT, Sum, Sums};
use crate::statistics::histogram::{Percentiles, add_counts};
use crate::statistics::sample::{Outcome, Sample};
use crate::types::error::Result;
use crate::types::id::TaskId;
use crate::types::moment::rfc3339;

/// What consumers have done lately.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Activity {
    /// Of all tasks together.
    pub total: Figures,
    /// Of each task, by name. Past 300 names, the rest are under `(others)`.
    pub tasks: BTreeMap<String, Figures>,
    /// The length of each period: 60 or 3,600.
    pub period_seconds: u64,
    /// The oldest first. The last is still going on.
    pub periods: Vec<Period>,
}

/// What became of some tasks in a stretch of time.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Figures {
    /// How often each outcome came, without zeros.
    pub outcomes: BTreeMap<Outcome, u64>,
    /// Outcomes a minute, on average since the first outcome of any task. Less than a minute counts as one.
    pub per_minute: f64,
    /// The share of runs that failed, from 0 to 1. A rejected message counts as a failed run. Tasks
    /// that were revoked, cancelled or expired do not count.
    pub error_rate: f64,
    /// From when a task was due until it started.
    pub wait: Option<Percentiles>,
    /// How long an attempt took.
    pub run: Option<Percentiles>,
}

/// A minute or an hour.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Period {
    /// When it began.
    #[serde(with = "rfc3339")]
    pub start: SystemTime,
    /// How often each outcome came, without zeros.
    pub outcomes: BTreeMap<Outcome, u64>,
}

/// One outcome.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Recent {
    /// When, by its consumer's clock.
    #[serde(with = "rfc3339")]
    pub at: SystemTime,
    /// The task's id.
    pub id: TaskId,
    /// The task's name.
    pub task: String,
    /// What became of it.
    pub outcome: Outcome,
    /// How long it ran, if it did.
    pub seconds: Option<f64>,
}

impl Figures {
    fn of(sum: &Sum, time: Duration) -> Self {
        let figures = Self { outcomes: sum.outcomes.clone(), ..Self::default() };
        let all: u64 = sum.outcomes.values().sum();
        let count = |outcome| figures.count(outcome);
        let failed_runs = count(Outcome::Failed).saturating_sub(sum.failed_without_run);
        let errors = failed_runs + count(Outcome::Retried) + count(Outcome::Rejected);
        let runs = errors + count(Outcome::Completed) + count(Outcome::Postponed);
        Self {
            per_minute: all as f64 * 60.0 / time.as_secs_f64().max(60.0),
            error_rate: errors as f64 / runs.max(1) as f64,
            wait: sum.wait.percentiles(),
            run: sum.run.percentiles(),
            ..figures
        }
    }

    /// How often an outcome came.
    pub fn count(&self, outcome: Outcome) -> u64 {
        self.outcomes.get(&outcome).copied().unwrap_or(0)
    }
}

/// What consumers have done in the `last` while: by the minute up to two hours, and by the hour
/// up to a week. It goes back to the start of a period.
pub(crate) fn activity(client: &Client, last: Duration) -> Result<Activity> {
    let (scale, now) = (if last <= MINUTES.life() { MINUTES } else { HOURS }, client.time()?);
    let count = last.as_secs().div_ceil(scale.seconds).min(scale.periods);
    let numbers = scale.number(now).saturating_sub(count)..=scale.number(now);
    let start = |number: u64| Time::ZERO + Duration::from_secs(number * scale.seconds);
    let keys: Vec<_> = numbers.clone().map(|number| scale.key(number)).collect();

    let (mut all, mut total, mut periods) = (Sums::default(), Sum::default(), Vec::new());
    for (number, value) in numbers.zip(client.get(&keys)?) {
        let (sums, mut outcomes): (Sums, _) =
            (from_json_or_default(value.as_deref()), BTreeMap::new());
        sums.0.values().for_each(|sum| add_counts(&mut outcomes, &sum.outcomes));
        periods.push(Period { start: start(number).into(), outcomes });
        all.add(&sums);
    }
    let first = periods.iter().find(|period| !period.outcomes.is_empty());
    all.0.values().for_each(|sum| total.add(sum));
    let time = first.map_or(Duration::ZERO, |period| {
        now.since(total.first.unwrap_or(Time::ZERO).max(period.start.into()))
    });
    let tasks = all.0.into_iter().map(|(task, sum)| (task, Figures::of(&sum, time))).collect();
    Ok(Activity { total: Figures::of(&total, time), tasks, period_seconds: scale.seconds, periods })
}

/// The latest 50 completions and the latest 50 other outcomes, the newest first.
pub(crate) fn recent(client: &Client) -> Result<Vec<Recent>> {
    let recent = |Sample { id, task, outcome, at, times }| {
        let seconds = times.map(|(_, run): (_, Duration)| run.as_secs_f64());
        Recent {
            at: Time::into(at),
            id: String::into(id),
            task: Cow::into_owned(task),
            outcome,
            seconds,
        }
    };
    let samples: Vec<Sample> = from_json_or_default(client.value(RECENT)?.as_deref());
    Ok(samples.into_iter().map(recent).collect())
}
