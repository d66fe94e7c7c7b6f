//! The `enqueue` command.

use std::path::PathBuf;
use std::time::Duration;

use huey::{Call, Handle, Huey};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::output::{self, say, with_progress};
use super::{lines, values};
use crate::{Error, Result};

/// JSON is passed on as it was written, so that no number is rounded on the way.
type Json = Box<RawValue>;

/// How many tasks of a file are held in memory at once, and how many bytes of arguments.
const CHUNK: (usize, usize) = (10_000, 4 << 20);

#[derive(Debug, clap::Args)]
pub(super) struct Enqueue {
    /// The task's name, or an ending of it that no other has
    #[arg(required_unless_present = "from")]
    task: Option<String>,

    /// Its arguments: an array by position, or an object by name
    #[arg(value_name = "JSON")]
    arguments: Option<String>,

    /// Enqueue each line of FILE, or of standard input for -: {"task": .., "args": ..}.
    /// If any line is wrong, none is enqueued
    #[arg(long, value_name = "FILE", conflicts_with_all = ["task", "wait"])]
    from: Option<PathBuf>,

    /// Start no sooner than this from now
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    delay: Option<Duration>,

    #[command(flatten)]
    placing: Placing,
    /// Wait this long for the result, and print that in place of the id
    #[arg(long, value_name = "SECONDS", value_parser = values::duration)]
    wait: Option<Duration>,
}

#[derive(Debug, Default, clap::Args)]
pub(super) struct Placing {
    /// Higher runs first; it may be negative
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// The queue, in place of the task's own
    #[arg(short = 'Q', long)]
    queue: Option<String>,
}

/// One task to enqueue. What a line sets wins over the flags.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"task\": .., \"args\": ..}")]
struct Line {
    task: String,
    args: Option<Json>,
    queue: Option<String>,
    priority: Option<i32>,
}

impl Enqueue {
    pub fn run(self, huey: &Huey) -> Result<()> {
        if let Some(path) = &self.from {
            let enqueued = with_progress(|observer| {
                let mut all = 0;
                let mut check = |line| {
                    all += 1;
                    observer("checking", all, None);
                    Ok(huey.check(self.call(huey, line)?).map(drop)?)
                };
                let lines = lines::checked(path, &mut check)
                    .map_err(|error| Error::new(format!("{error}; nothing was enqueued")))?;
                let lines = lines.zip(1..).map(|(line, done)| {
                    observer("enqueueing", done, Some(all));
                    line
                });
                self.enqueue_lines(huey, lines)
            });
            return say(format!("enqueued {}", enqueued?));
        }
        let args = arguments(self.arguments.as_deref())?;
        let task = self.task.clone().unwrap_or_default();
        let handle =
            huey.enqueue(self.call(huey, Line { task, args, queue: None, priority: None })?)?;
        self.wait.map_or_else(|| say(handle.id()), |timeout| say_result(&handle, timeout))
    }

    fn enqueue_lines(
        &self,
        huey: &Huey,
        mut lines: impl Iterator<Item = Result<Line>>,
    ) -> Result<usize> {
        let mut enqueued = 0;
        loop {
            let (mut calls, mut bytes) = (Vec::new(), 0);
            while calls.len() < CHUNK.0
                && bytes < CHUNK.1
                && let Some(line) = lines.next().transpose()?
            {
                bytes += line.args.as_ref().map_or(0, |args| args.get().len());
                calls.push(self.call(huey, line)?);
            }
            let (more, cause) = match huey.enqueue_all(calls) {
                Ok(handles) if handles.is_empty() => return Ok(enqueued),
                Ok(handles) => (handles.len(), None),
                Err(huey::Error::Partial { enqueued, cause, .. }) => (enqueued.len(), Some(*cause)),
                Err(cause) => (0, Some(cause)),
            };
            enqueued += more;
            if let Some(cause) = cause {
                return Err(Error::new(format!(
                    "{cause}; the first {enqueued} tasks were enqueued"
                )));
            }
        }
    }

    fn call(&self, huey: &Huey, line: Line) -> Result<Call<Json>> {
        let queue = line.queue.or_else(|| self.placing.queue.clone());
        let placing = Placing { queue, priority: line.priority.or(self.placing.priority) };
        Ok(self.delay.into_iter().fold(call(huey, &line.task, line.args, &placing)?, Call::delay))
    }
}

pub(super) fn say_result(handle: &Handle<Json>, timeout: Duration) -> Result<()> {
    match handle.wait(timeout) {
        Ok(result) => output::json(&result),
        Err(huey::Error::Failed(failure)) => {
            Err(Error::new(format!("task {} failed: {failure:#}", handle.id())))
        }
        // Another codec wrote it, and the record has it as JSON.
        Err(huey::Error::Invalid(_)) if let Some(result) = handle.record()?.result => {
            output::json(&result)
        }
        Err(error) => Err(error.into()),
    }
}

pub(super) fn arguments(typed: Option<&str>) -> Result<Option<Json>> {
    let wrong =
        |why| Error::new(format!("the arguments are not JSON such as '[1, \"two\"]': {why}"));
    typed.map(serde_json::from_str).transpose().map_err(wrong)
}

pub(super) fn call(
    huey: &Huey,
    task: &str,
    arguments: Option<Json>,
    placing: &Placing,
) -> Result<Call<Json>> {
    let call = Call::named(huey.registry().resolve(task.trim())?.name, arguments);
    let call = placing.queue.iter().cloned().fold(call, Call::queue);
    Ok(placing.priority.into_iter().fold(call, Call::priority))
}
