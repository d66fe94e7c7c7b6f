//! The `enqueue` command.

use std::path::{Path, PathBuf};
use std::time::Duration;

use huey::Huey;
use serde::Deserialize;

use super::output::{print_line, with_progress};
use super::{json_lines, show, values};
use crate::ops::enqueue::{self, Json, NewTask};
use crate::ops::progress::OnProgress;
use crate::{Error, Result};

#[derive(Debug, clap::Args)]
pub(super) struct Enqueue {
    /// The task's name. A unique suffix is enough, such as send for mail::send
    #[arg(required_unless_present = "from")]
    task: Option<String>,

    /// Its arguments: an array by position, or an object by name
    #[arg(value_name = "JSON")]
    arguments: Option<String>,

    /// Enqueue a task for each line of FILE (- for standard input): {"task": .., "args": ..}.
    /// If any line is invalid, nothing is enqueued
    #[arg(long, value_name = "FILE", conflicts_with_all = ["task", "wait"])]
    from: Option<PathBuf>,

    /// Choose the task's id. While a task or a record has that id, nothing is enqueued
    #[arg(long, conflicts_with = "from")]
    id: Option<String>,

    /// Do not start the task until this much time has passed
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    delay: Option<Duration>,

    #[command(flatten)]
    routing: Routing,

    /// Give the task a tag, by which it can be found. This can be repeated
    #[arg(long = "tag", value_name = "TEXT", value_parser = values::non_empty)]
    tags: Vec<String>,

    /// Give the task a header, which it reads from its context. This can be repeated
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = parse_header)]
    headers: Vec<(String, String)>,

    /// Wait up to this long for the result, and print it instead of the id
    #[arg(long, value_name = "SECONDS", value_parser = values::duration)]
    wait: Option<Duration>,
}

#[derive(Debug, clap::Args)]
pub(super) struct Routing {
    /// The task's priority. A higher one runs first, and it may be negative
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub priority: Option<i32>,
    /// Use this queue instead of the task's own
    #[arg(short = 'Q', long)]
    pub queue: Option<String>,
}

/// One line of the file that `--from` names.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"task\": .., \"args\": ..}")]
struct Line {
    task: String,
    args: Option<Json>,
    queue: Option<String>,
    priority: Option<i32>,
    #[serde(default)]
    tags: Vec<String>,
}

impl Enqueue {
    pub fn run(self, huey: &Huey) -> Result<()> {
        if let Some(path) = &self.from {
            let count = with_progress(|progress| self.enqueue_file(huey, path, progress))?;
            return print_line(format!("enqueued {count}"));
        }
        let task = self.task.clone().unwrap_or_default();
        let args = parse_arguments(self.arguments.as_deref())?;
        let task =
            self.new_task(Line { task, args, queue: None, priority: None, tags: Vec::new() });
        let handle = enqueue::enqueue(huey, task)?;
        match self.wait {
            Some(timeout) => show::print_result(&handle, timeout),
            None => print_line(handle.id()),
        }
    }

    fn enqueue_file(&self, huey: &Huey, path: &Path, progress: OnProgress<'_>) -> Result<usize> {
        let mut total = 0;
        let mut validate = |line| {
            total += 1;
            progress("checking", total, None);
            Ok(enqueue::validate(huey, self.new_task(line))?)
        };
        let lines = json_lines::read_validated(path, &mut validate)
            .map_err(|error| Error::new(format!("{error}; nothing was enqueued")))?;
        let tasks = lines.zip(1..).map(|(line, done)| {
            progress("enqueueing", done, Some(total));
            Ok(self.new_task(line?))
        });
        enqueue::enqueue_all(huey, tasks)
    }

    /// Combines a line with the flags. A setting on the line overrides the flag, and tags add up.
    fn new_task(&self, line: Line) -> NewTask {
        NewTask {
            id: self.id.clone(),
            task: line.task,
            arguments: line.args,
            queue: line.queue.or_else(|| self.routing.queue.clone()),
            priority: line.priority.or(self.routing.priority),
            delay: self.delay,
            headers: self.headers.clone(),
            tags: [line.tags, self.tags.clone()].concat(),
        }
    }
}

fn parse_header(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it like tenant=acme")?;
    Ok((name.trim().into(), value.into()))
}

/// Parses a task's arguments as they were given on the command line.
pub(super) fn parse_arguments(text: Option<&str>) -> Result<Option<Json>> {
    text.map(serde_json::from_str).transpose().map_err(|error| {
        Error::new(format!("the arguments are not JSON such as '[1, \"two\"]': {error}"))
    })
}
