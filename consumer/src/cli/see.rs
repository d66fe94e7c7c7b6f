//! The commands that only look: `list`, `show`, `result`, `tasks`, `workers`, `events` and `stats`.

use std::time::Duration;

use huey::statistics::Consumer;
use huey::{Huey, Record, TaskState};
use serde_json::value::RawValue;

use super::filter::Filter;
use super::output::{self, Format, remark, say};
use super::values::{self, word};
use super::{enqueue, show, stats};
use crate::human::{clip, relative, span};
use crate::{Error, Result};

/// The rows of a table, and the records that a longer listing holds at once.
const PAGE: (u64, u64) = (50, 1000);

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// List tasks: unfinished ones in the order of their turn, then finished ones newest first
    #[command(after_help = "Examples:\n  \
        consumer my_app::huey list --state failed --task send\n  \
        consumer my_app::huey list --queue mail --json | jq .id")]
    List {
        #[command(flatten)]
        filter: Filter,
        /// At most this many [default: 50, or all with --json]
        #[arg(short = 'n', long, value_name = "N", value_parser = values::count())]
        limit: Option<u64>,
        /// Go on where a page ended
        #[arg(long, value_name = "MARK")]
        after: Option<String>,
        #[command(flatten)]
        format: Format,
    },

    /// Show all that is known of a task
    #[command(after_help = "Example:\n  consumer my_app::huey show ID")]
    Show {
        #[arg(value_parser = word)]
        id: String,
        #[command(flatten)]
        format: Format,
    },

    /// Print a task's result as JSON, or fail with its error
    #[command(after_help = "Example:\n  consumer my_app::huey result ID --wait 30")]
    Result {
        #[arg(value_parser = word)]
        id: String,
        /// Wait this long for it to end
        #[arg(long, value_name = "SECONDS", value_parser = values::duration)]
        wait: Option<Duration>,
        #[command(flatten)]
        format: Format,
    },

    /// List this program's tasks, with their figures
    #[command(after_help = "Example:\n  consumer my_app::huey tasks --last 24h")]
    Tasks(stats::Flags),

    /// List the live consumers
    #[command(
        visible_alias = "consumers",
        after_help = "Example:\n  consumer my_app::huey workers"
    )]
    Workers(Format),

    /// List the latest outcomes
    #[command(after_help = "Example:\n  consumer my_app::huey events")]
    Events(Format),

    /// Show the tasks in each state and queue, the throughput, and what is running
    #[command(after_help = "Example:\n  consumer my_app::huey stats --json")]
    Stats(stats::Flags),
}

impl Command {
    pub fn run(self, huey: &Huey) -> Result<()> {
        match self {
            Self::List { filter, limit, after, format } => list(huey, filter, limit, after, format),
            Self::Show { id, format } => match huey.handle::<()>(id).record()? {
                record if format.json => output::json(&record),
                record => show::run(huey, &record),
            },
            Self::Result { id, wait, .. } => {
                let handle = huey.handle::<Box<RawValue>>(id);
                match handle.record()?.state {
                    state if wait.is_none() && !state.is_finished() => Err(Error::new(format!(
                        "task {} is {state}; --wait SECONDS waits for it",
                        handle.id()
                    ))),
                    _ => enqueue::say_result(&handle, wait.unwrap_or_default()),
                }
            }
            Self::Tasks(flags) => flags.tasks(huey),
            Self::Stats(flags) => flags.stats(huey),
            Self::Workers(format) => {
                let head = [
                    "CONSUMER",
                    "BUSY",
                    "KIND",
                    "QUEUES",
                    "SCHEDULES",
                    "STARTED",
                    "SEEN",
                    "VERSION",
                ];
                format.rows(&huey.consumers()?, "no consumer is running", head, consumer)
            }
            Self::Events(format) => {
                let head = ["WHEN", "OUTCOME", "TASK", "TOOK", "ID"];
                format.rows(&huey.recent()?, "nothing has run lately", head, |it| {
                    let took = it.seconds.map(span).unwrap_or_default();
                    [
                        relative(it.at),
                        it.outcome.name().into(),
                        it.task.clone(),
                        took,
                        it.id.to_string(),
                    ]
                })
            }
        }
    }
}

fn list(
    huey: &Huey,
    filter: Filter,
    limit: Option<u64>,
    mut after: Option<String>,
    format: Format,
) -> Result<()> {
    let selection = filter.selection(TaskState::ALL);
    let (mut left, mut is_first) =
        (limit.unwrap_or(if format.json { u64::MAX } else { PAGE.0 }), true);
    while left > 0 && !output::is_closed() {
        let records;
        (records, after) =
            selection.page(huey, after.as_deref(), left.min(PAGE.1) as usize, None)?;
        if is_first || !records.is_empty() {
            let head = ["ID", "STATE", "TASK", "QUEUE", "WHEN", "DETAIL"];
            format.rows(&records, "no task matches", head, row)?;
        }
        (left, is_first) = (after.as_ref().map_or(0, |_| left - records.len() as u64), false);
    }
    match after.filter(|_| !output::is_closed()) {
        Some(after) if format.json => remark(format!("more with --after {after}")),
        Some(after) => say(format!("more with --after {after}"))?,
        None => {}
    }
    Ok(())
}

fn row(record: &Record) -> [String; 6] {
    let Record { id, state, task, queue, .. } = record;
    let (when, detail) =
        (relative(crate::human::moment(record)), clip(&crate::human::gist(record), 60));
    [id.to_string(), state.to_string(), task.clone(), queue.clone(), when, detail]
}

fn consumer(it: &Consumer) -> [String; 8] {
    [
        it.name.clone(),
        format!("{}/{}", it.busy, it.workers),
        it.kind.clone(),
        if it.queues.is_empty() { "all".into() } else { it.queues.join(",") },
        if it.periodic { "yes" } else { "no" }.into(),
        relative(it.started),
        relative(it.seen),
        it.version.clone(),
    ]
}
