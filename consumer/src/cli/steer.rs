//! The commands that can be undone: `retry`, `revoke`, `restore`, `pause` and `resume`.

use std::time::{Duration, SystemTime};

use huey::internal::Action;
use huey::{Handle, Huey, Revocation, Revoked, TaskState};
use serde_json::json;

use super::filter::{Filter, act};
use super::output::{Format, complain};
use super::values::{self, word};
use crate::listing::UNFINISHED;
use crate::{Error, Result};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Enqueue failed tasks again, with all their retries
    #[command(after_help = "Examples:\n  \
        consumer my_app::huey retry ID\n  \
        consumer my_app::huey retry --all --task send --error 'timed out'")]
    Retry(Targets),

    /// Keep tasks from running, and ask running ones to stop
    #[command(after_help = "Examples:\n  \
        consumer my_app::huey revoke ID\n  \
        consumer my_app::huey revoke --all --queue mail    # those that are there now\n  \
        consumer my_app::huey revoke --task send --for 1h  # also those that come")]
    Revoke {
        #[command(flatten)]
        targets: Targets,
        /// With --task alone: only for this long
        #[arg(long = "for", value_name = "DURATION", value_parser = values::positive_duration, conflicts_with_all = ["ids", "all"])]
        time: Option<Duration>,
        /// With --task alone: only the next one
        #[arg(long, conflicts_with_all = ["ids", "all", "time"])]
        once: bool,
    },

    /// Undo a revocation
    #[command(after_help = "Examples:\n  \
        consumer my_app::huey restore ID\n  \
        consumer my_app::huey restore --task send          # those that come may run again\n  \
        consumer my_app::huey restore --all --task send    # enqueue those that ended as revoked")]
    Restore(Targets),

    /// Keep consumers from taking a queue's tasks
    #[command(after_help = "Example:\n  consumer my_app::huey pause mail")]
    Pause(Queue),

    /// Undo a pause
    #[command(after_help = "Example:\n  consumer my_app::huey resume mail")]
    Resume(Queue),
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("target").args(["ids", "all", "task"]).required(true).multiple(true))]
pub(super) struct Targets {
    #[arg(value_name = "ID", value_parser = word, conflicts_with_all = ["all", "state", "queue", "task", "group", "error"])]
    ids: Vec<String>,
    /// Every task that the filters match
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, clap::Args)]
pub(super) struct Queue {
    #[arg(value_parser = word)]
    queue: String,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub fn run(self, huey: &Huey) -> Result<()> {
        match self {
            Self::Retry(targets) => {
                targets.run(huey, "retried", Action::Retry, &[TaskState::Failed], Handle::retry)
            }
            Self::Revoke { targets, time, once } if let Some(name) = targets.name(huey)? => {
                let (how_long, words) = match time {
                    Some(time) => (
                        Revocation::Until(SystemTime::now() + time),
                        format!("for {}", crate::human::span(time.as_secs_f64())),
                    ),
                    None if once => (Revocation::Once, "once".into()),
                    None => (Revocation::UntilRestored, "until it is restored".into()),
                };
                huey.revoke(&name, how_long)?;
                targets.format.either(
                    &json!({"task": name, "revoked": true}),
                    format!("revoked {name} {words}"),
                )
            }
            Self::Revoke { targets, .. } => {
                let revoke = |handle: &Handle<()>| Ok(handle.revoke()? != Revoked::Unaffected);
                targets.run(huey, "revoked", Action::Revoke, UNFINISHED, revoke)
            }
            Self::Restore(targets) if let Some(name) = targets.name(huey)? => {
                let words = if huey.restore(&name)? { "may run again" } else { "was not revoked" };
                targets
                    .format
                    .either(&json!({"task": name, "revoked": false}), format!("{name} {words}"))
            }
            Self::Restore(targets) => {
                targets.run(huey, "restored", Action::Retry, &[TaskState::Revoked], Handle::restore)
            }
            Self::Pause(Queue { queue, format }) => {
                let is_known = huey.queues()?.iter().any(|known| known.name == queue);
                huey.pause(&queue)?;
                let doubt = if is_known {
                    ""
                } else {
                    ", which is empty and which no task of this program names"
                };
                format.either(
                    &json!({"queue": queue, "paused": true}),
                    format!("paused {queue}{doubt}"),
                )
            }
            Self::Resume(Queue { queue, format }) => {
                let line = if huey.resume(&queue)? {
                    format!("resumed {queue}")
                } else {
                    format!("{queue} was not paused")
                };
                format.either(&json!({"queue": queue, "paused": false}), line)
            }
        }
    }
}

impl Targets {
    /// The task's full name, if the command is about that and not about stored tasks.
    fn name(&self, huey: &Huey) -> Result<Option<String>> {
        let Some(task) = self.filter.task.as_ref().filter(|_| !self.all) else { return Ok(None) };
        if !self.filter.is_only_task() {
            return Err(Error::new(
                "without --all, this is about every task of a name, and takes no other filter",
            ));
        }
        if huey.is_revoked(task)? {
            return Ok(Some(task.clone()));
        }
        Ok(Some(huey.registry().resolve(task)?.name.into()))
    }

    fn run(
        self,
        huey: &Huey,
        verb: &str,
        action: Action,
        usual: &[TaskState],
        one: fn(&Handle<()>) -> huey::Result<bool>,
    ) -> Result<()> {
        if self.ids.is_empty() {
            return self
                .format
                .report(verb, act(huey, &self.filter.selection(usual), action, None)?);
        }
        let mut missed = 0;
        for handle in self.ids.iter().map(|id| huey.handle(id.as_str())) {
            let why = match one(&handle)
                .and_then(|done| if done { Ok(None) } else { handle.record().map(Some) })
            {
                Ok(None) => continue,
                Ok(Some(record)) => {
                    format!("task {} is {}, so it cannot be {verb}", record.id, record.state)
                }
                Err(error) => error.to_string(),
            };
            if self.ids.len() == 1 {
                return Err(Error::new(why));
            }
            complain(&why);
            missed += 1;
        }
        self.format.report(verb, (self.ids.len() - missed) as u64)?;
        if missed == 0 { Ok(()) } else { Err(Error::new(format!("{missed} could not be {verb}"))) }
    }
}
