//! The commands that cannot be undone: `purge`, `prune`, `rebuild` and `revive`.
//!
//! Unless `--yes` is given, a command that deletes tasks first counts them and asks.

use std::time::Duration;

use huey::{Huey, TaskState};
use serde_json::json;

use super::enqueue::parse_arguments;
use super::filter::Filter;
use super::output::{Format, ask_to_proceed, with_progress};
use super::values;
use crate::human::counted;
use crate::ops::bulk::{self, BulkAction};
use crate::ops::consumers;
use crate::ops::enqueue::{self, NewTask};
use crate::ops::selection::{Selection, finished_states};
use crate::{Error, Result};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Delete tasks: by default all that are pending, scheduled or waiting
    #[command(after_help = "Examples:\n  \
        consumer my_app::huey purge --queue mail\n  \
        consumer my_app::huey purge --state failed --task send --yes")]
    Purge {
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        flags: DeleteFlags,
    },

    /// Delete old records of finished tasks
    #[command(after_help = "Example:\n  consumer my_app::huey prune --older-than 12h --yes")]
    Prune {
        /// Only tasks that finished longer ago than this
        #[arg(long, value_name = "AGE", default_value = "7d", value_parser = values::duration)]
        older_than: Duration,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        flags: DeleteFlags,
    },

    /// Delete the pending tasks, and enqueue a task that fills the queue again
    #[command(after_help = "Example:\n  consumer my_app::huey rebuild plan_all --scheduled")]
    Rebuild {
        /// The task to enqueue afterwards
        task: Option<String>,
        /// Its arguments: an array by position, or an object by name
        #[arg(value_name = "JSON")]
        arguments: Option<String>,
        /// Also delete the tasks that are scheduled for later
        #[arg(long)]
        scheduled: bool,
        #[command(flatten)]
        flags: DeleteFlags,
    },

    /// Return the tasks that dead consumers had started to their queues
    #[command(after_help = "Example:\n  consumer my_app::huey revive")]
    Revive {
        /// Also return the tasks of live consumers. Such a task may then run twice at the same time
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Debug, Clone, Copy, clap::Args)]
pub(super) struct DeleteFlags {
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub fn run(self, huey: &Huey) -> Result<()> {
        match self {
            Self::Purge { filter, flags } => purge(huey, filter, flags),
            Self::Prune { older_than, filter, flags } => prune(huey, older_than, filter, flags),
            Self::Rebuild { task, arguments, scheduled, flags } => {
                let arguments = parse_arguments(arguments.as_deref())?;
                let refill = task.map(|task| NewTask { task, arguments, ..NewTask::default() });
                rebuild(huey, refill, scheduled, flags)
            }
            Self::Revive { force, format } => {
                let count = if force {
                    consumers::recover_from_all(huey)?
                } else {
                    consumers::recover_from_dead(huey)?
                };
                format.print_count("revived", count)
            }
        }
    }
}

fn purge(huey: &Huey, filter: Filter, flags: DeleteFlags) -> Result<()> {
    if filter.state.contains(&TaskState::Running) {
        return Err(Error::new("running tasks cannot be deleted; revoke them"));
    }
    let has_state = !filter.state.is_empty();
    let selection = filter.into_selection(BulkAction::Delete.default_states());
    if !has_state && !selection.tags.is_empty() {
        tracing::warn!("finished tasks are left; `prune --older-than 0` deletes those with a tag");
    }
    flags.format.print_count("deleted", delete(huey, &selection, flags)?)
}

fn prune(huey: &Huey, older_than: Duration, filter: Filter, flags: DeleteFlags) -> Result<()> {
    if filter.state.iter().any(|state| !state.is_finished()) {
        return Err(Error::new("prune deletes only finished tasks; use purge for the others"));
    }
    let selection = filter.into_selection(&finished_states()).older_than(huey, older_than)?;
    flags.format.print_count("deleted", delete(huey, &selection, flags)?)
}

fn rebuild(
    huey: &Huey,
    refill: Option<NewTask>,
    include_scheduled: bool,
    flags: DeleteFlags,
) -> Result<()> {
    // The task is checked first, so that a mistake in it does not leave the queue empty.
    if let Some(refill) = &refill {
        enqueue::validate(huey, refill.clone())?;
    }
    let mut states = vec![TaskState::Pending];
    if include_scheduled {
        states.push(TaskState::Scheduled);
    }
    let deleted = delete(huey, &Selection { states, ..Selection::default() }, flags)?;

    let Some(refill) = refill else { return flags.format.print_count("deleted", deleted) };
    let name = refill.task.clone();
    let id = enqueue::enqueue(huey, refill)?.id().clone();
    let text = format!("deleted {}, and enqueued {name} as {id}", counted(deleted, "task"));
    flags.format.print(&json!({"deleted": deleted, "id": id}), text)
}

/// Deletes the selected tasks once the user has agreed, and returns how many.
fn delete(huey: &Huey, selection: &Selection, flags: DeleteFlags) -> Result<u64> {
    let mut selection = selection.clone();
    let mut agreed = None;
    if !flags.yes {
        selection = selection.frozen(huey)?;
        let count = with_progress(|progress| {
            bulk::count(huey, &selection, None, None, |done| progress("counting", done, None))
        })?
        .total;
        if count == 0 {
            return Ok(0);
        }
        let states: Vec<_> = selection.states.iter().map(|state| state.name()).collect();
        ask_to_proceed(format!("delete {} ({})", counted(count, "task"), states.join(", ")))?;
        agreed = Some(count);
    }
    let deleted = with_progress(|progress| {
        bulk::apply(huey, &selection, BulkAction::Delete, agreed, |done| {
            progress("deleting", done, agreed)
        })
    })?;
    Ok(deleted)
}
