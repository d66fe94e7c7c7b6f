//! The `stats` and `tasks` commands.

use std::collections::BTreeSet;
use std::time::Duration;

use huey::statistics::{Figures, Outcome, Percentiles, Queue};
use huey::{Huey, Options, Record, Stats, TaskState};
use serde::Serialize;

use super::output::{Format, json, say, table};
use super::values;
use crate::Result;
use crate::human::{figure, number, percent, relative, span};

const MOST_RUNNING: usize = 10;

#[derive(Debug, clap::Args)]
pub(super) struct Flags {
    /// How far back the figures go, up to a week
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = values::positive_duration)]
    last: Duration,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    stats: &'a Stats,
    by_queue: &'a [Queue],
    activity: &'a Figures,
}

#[derive(Serialize)]
struct Task<'a> {
    name: &'a str,
    /// None if it has run, but is not in this program.
    parameters: Option<&'a [&'a str]>,
    options: Option<Options>,
    revoked: bool,
    #[serde(flatten)]
    figures: Figures,
}

fn times(times: Option<Percentiles>) -> String {
    times.map(|it| [it.p50, it.p95, it.p99].map(span).join(" / ")).unwrap_or_default()
}

impl Flags {
    pub fn stats(&self, huey: &Huey) -> Result<()> {
        let (stats, queues, total) =
            (huey.stats()?, huey.queues()?, huey.activity(self.last)?.total);
        if self.format.json {
            return json(&Report { stats: &stats, by_queue: &queues, activity: &total });
        }
        let state = |it: &TaskState| {
            let ever = if it.is_finished() { "  ever" } else { "" };
            say(format_args!("{it:<10} {:>13}{ever}", number(stats.count(*it))))
        };
        TaskState::ALL.iter().try_for_each(state)?;

        say("")?;
        let queue = |it: &Queue| {
            let aside = it.set_aside.values().sum::<u64>();
            let notes = [
                it.paused.then(|| "paused".into()),
                (aside > 0).then(|| format!("{aside} set aside")),
            ];
            let (oldest, notes) =
                (it.oldest.map(span).unwrap_or_default(), notes.into_iter().flatten());
            [
                it.name.clone(),
                number(it.pending),
                oldest,
                it.consumers.to_string(),
                notes.collect::<Vec<_>>().join(", "),
            ]
        };
        table(["QUEUE", "PENDING", "OLDEST", "CONSUMERS", ""], queues.iter().map(queue))?;

        say("")?;
        let last = span(self.last.as_secs_f64());
        let row = [
            last,
            figure(total.per_minute),
            percent(total.error_rate),
            times(total.wait),
            times(total.run),
        ];
        table(
            ["LAST", "A MINUTE", "ERRORS", "WAIT p50/95/99", "RUN p50/95/99"],
            [row].into_iter(),
        )?;

        let running = huey.running(MOST_RUNNING)?;
        if running.is_empty() {
            return Ok(());
        }
        say("")?;
        let row = |it: &Record| {
            let started = it.started.map(relative).unwrap_or_default();
            [it.id.to_string(), it.task.clone(), started, it.consumer.clone().unwrap_or_default()]
        };
        table(["RUNNING LONGEST", "TASK", "STARTED", "CONSUMER"], running.iter().map(row))
    }

    pub fn tasks(&self, huey: &Huey) -> Result<()> {
        let (figures, revoked) = (huey.activity(self.last)?.tasks, huey.revoked_tasks()?);
        let known = huey.registry().tasks().iter().map(|task| task.name);
        let names: BTreeSet<&str> =
            known.chain(figures.keys().chain(&revoked).map(|it| &**it)).collect();
        let task = |name| Task {
            name,
            parameters: huey.registry().get(name).map(|task| task.parameters),
            options: huey
                .registry()
                .get(name)
                .map(|task| huey.options(Some(task), &Options::new())),
            revoked: revoked.iter().any(|it| it == name),
            figures: figures.get(name).cloned().unwrap_or_default(),
        };
        let row = |Task { name, parameters, options, revoked, figures }: &Task<'_>| {
            let parameters =
                parameters.map(|it| format!("({})", it.join(", "))).unwrap_or_default();
            let count = |outcome| number(figures.count(outcome));
            [
                format!("{name}{parameters}{}", if *revoked { " REVOKED" } else { "" }),
                options.as_ref().map_or("", Options::queue_name).into(),
                count(Outcome::Completed),
                count(Outcome::Retried),
                count(Outcome::Failed),
                percent(figures.error_rate),
                times(figures.wait),
                times(figures.run),
            ]
        };
        let head = [
            "TASK",
            "QUEUE",
            "COMPLETED",
            "RETRIED",
            "FAILED",
            "ERRORS",
            "WAIT p50/95/99",
            "RUN p50/95/99",
        ];
        self.format.rows(
            &Vec::from_iter(names.into_iter().map(task)),
            "this program has no tasks",
            head,
            row,
        )
    }
}
