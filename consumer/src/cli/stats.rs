//! The `stats` and `tasks` commands.

use std::time::Duration;

use huey::statistics::{Figures, Outcome, Percentiles, Queue};
use huey::{Huey, Options, Record, Stats, TaskState};
use serde::Serialize;

use super::output::{Format, print_json, print_line, print_table};
use super::values;
use crate::Result;
use crate::human::{number, percent, relative, rounded, span};
use crate::ops::statistics::{self, TaskSummary};

/// How many running tasks `stats` lists.
const MAX_RUNNING: usize = 10;

#[derive(Debug, clap::Args)]
pub(super) struct Flags {
    /// The period that the statistics cover, up to a week
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = values::positive_duration)]
    last: Duration,
    #[command(flatten)]
    format: Format,
}

/// The output of `stats --json`.
#[derive(Serialize)]
struct StatsJson<'a> {
    #[serde(flatten)]
    stats: &'a Stats,
    by_queue: &'a [Queue],
    activity: &'a Figures,
}

/// One line of `tasks`. The parameters and options are `None` if this program lacks the task.
#[derive(Serialize)]
struct TaskLine<'a> {
    name: &'a str,
    parameters: Option<&'a [&'a str]>,
    options: Option<&'a Options>,
    #[serde(skip)]
    queue: &'a str,
    revoked: bool,
    #[serde(flatten)]
    figures: &'a Figures,
}

impl<'a> TaskLine<'a> {
    fn new(summary: &'a TaskSummary) -> Self {
        let declaration = summary.declaration.as_ref();
        Self {
            name: &summary.name,
            parameters: declaration.map(|it| it.parameters),
            options: declaration.map(|it| &it.options),
            queue: declaration.map_or("", |it| &it.queue),
            revoked: summary.is_revoked,
            figures: &summary.figures,
        }
    }

    fn row(&self) -> [String; 8] {
        let parameters = self.parameters.map(|names| format!("({})", names.join(", ")));
        let revoked = if self.revoked { " REVOKED" } else { "" };
        [
            format!("{}{}{revoked}", self.name, parameters.unwrap_or_default()),
            self.queue.into(),
            number(self.figures.count(Outcome::Completed)),
            number(self.figures.count(Outcome::Retried)),
            number(self.figures.count(Outcome::Failed)),
            percent(self.figures.error_rate),
            percentiles(self.figures.wait),
            percentiles(self.figures.run),
        ]
    }
}

impl Flags {
    pub fn print_stats(&self, huey: &Huey) -> Result<()> {
        let stats = huey.stats()?;
        let queues = huey.queues()?;
        let activity = huey.activity(self.last)?.total;
        if self.format.json {
            return print_json(&StatsJson {
                stats: &stats,
                by_queue: &queues,
                activity: &activity,
            });
        }
        for &state in TaskState::ALL {
            // A finished state's count is a running total, and not the number of stored records.
            let note = if state.is_finished() { "  ever" } else { "" };
            print_line(format_args!("{state:<10} {:>13}{note}", number(stats.count(state))))?;
        }

        print_line("")?;
        let header = ["QUEUE", "PENDING", "OLDEST", "CONSUMERS", ""];
        print_table(header, queues.iter().map(queue_row))?;

        print_line("")?;
        let header = ["LAST", "A MINUTE", "ERRORS", "WAIT p50/95/99", "RUN p50/95/99"];
        print_table(header, [activity_row(self.last, &activity)])?;

        let running = huey.running(MAX_RUNNING)?;
        if running.is_empty() {
            return Ok(());
        }
        print_line("")?;
        let header = ["RUNNING LONGEST", "TASK", "STARTED", "CONSUMER"];
        print_table(header, running.iter().map(running_row))
    }

    pub fn print_tasks(&self, huey: &Huey) -> Result<()> {
        let summaries = statistics::task_summaries(huey, self.last)?;
        let lines: Vec<_> = summaries.iter().map(TaskLine::new).collect();
        let header = [
            "TASK",
            "QUEUE",
            "COMPLETED",
            "RETRIED",
            "FAILED",
            "ERRORS",
            "WAIT p50/95/99",
            "RUN p50/95/99",
        ];
        self.format.print_list(&lines, "this program has no tasks", header, TaskLine::row)
    }
}

fn percentiles(times: Option<Percentiles>) -> String {
    times.map(|it| [it.p50, it.p95, it.p99].map(span).join(" / ")).unwrap_or_default()
}

fn queue_row(queue: &Queue) -> [String; 5] {
    let mut notes = Vec::new();
    if queue.paused {
        notes.push("paused".to_owned());
    }
    let set_aside: u64 = queue.set_aside.values().sum();
    if set_aside > 0 {
        notes.push(format!("{set_aside} set aside"));
    }
    [
        queue.name.clone(),
        number(queue.pending),
        queue.oldest.map(span).unwrap_or_default(),
        queue.consumers.to_string(),
        notes.join(", "),
    ]
}

fn activity_row(window: Duration, figures: &Figures) -> [String; 5] {
    [
        span(window.as_secs_f64()),
        rounded(figures.per_minute),
        percent(figures.error_rate),
        percentiles(figures.wait),
        percentiles(figures.run),
    ]
}

fn running_row(record: &Record) -> [String; 4] {
    [
        record.id.to_string(),
        record.task.clone(),
        record.started.map(relative).unwrap_or_default(),
        record.consumer.clone().unwrap_or_default(),
    ]
}
