//! The commands that cannot be undone: `purge`, `prune`, `rebuild` and `revive`. One that deletes
//! says how much, and asks first.

use std::time::{Duration, SystemTime};

use huey::internal::Action;
use huey::storage::State;
use huey::{Huey, TaskState};
use serde_json::json;

use super::enqueue::{self, Placing};
use super::filter::{Filter, act};
use super::output::{Format, confirm};
use super::values;
use crate::human::counted;
use crate::listing::{Selection, UNSTARTED};
use crate::{Error, Result, recovery};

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
        common: Common,
    },

    /// Delete the records of tasks that finished a while ago
    #[command(after_help = "Example:\n  consumer my_app::huey prune --older-than 12h --yes")]
    Prune {
        /// Only those that finished longer ago than this
        #[arg(long, value_name = "AGE", default_value = "7d", value_parser = values::duration)]
        older_than: Duration,
        #[command(flatten)]
        filter: Filter,
        #[command(flatten)]
        common: Common,
    },

    /// Delete the pending tasks, and enqueue a task that fills the queue again
    #[command(after_help = "Example:\n  consumer my_app::huey rebuild plan_all --scheduled")]
    Rebuild {
        /// The task to run afterwards
        task: Option<String>,
        /// Its arguments: an array by position, or an object by name
        #[arg(value_name = "JSON")]
        arguments: Option<String>,
        /// Delete the tasks that wait for their time too
        #[arg(long)]
        scheduled: bool,
        #[command(flatten)]
        common: Common,
    },

    /// Return the started tasks of dead consumers to pending
    #[command(after_help = "Example:\n  consumer my_app::huey revive")]
    Revive {
        /// Those of live consumers too, which may then run twice at once
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Debug, Clone, Copy, clap::Args)]
pub(super) struct Common {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    format: Format,
}

impl Command {
    pub fn run(self, huey: &Huey) -> Result<()> {
        match self {
            Self::Purge { filter, .. } if filter.state.contains(&TaskState::Running) => {
                Err(Error::new("running tasks cannot be deleted; revoke them"))
            }
            Self::Purge { filter, common } => {
                common.format.report("deleted", common.delete(huey, &filter.selection(UNSTARTED))?)
            }
            Self::Prune { filter, .. } if filter.state.iter().any(|it| !it.is_finished()) => {
                Err(Error::new("prune deletes only finished tasks; use purge for the others"))
            }
            Self::Prune { older_than, filter, common } => {
                let finished: Vec<_> =
                    TaskState::ALL.iter().copied().filter(|it| it.is_finished()).collect();
                let before = SystemTime::from(huey.link().time()?) - older_than;
                let selection =
                    Selection { finished_before: Some(before), ..filter.selection(&finished) };
                common.format.report("deleted", common.delete(huey, &selection)?)
            }
            Self::Rebuild { task, arguments, scheduled, common } => {
                let arguments = || enqueue::arguments(arguments.as_deref());
                let call = |task| enqueue::call(huey, task, arguments()?, &Placing::default());
                task.iter()
                    .try_for_each(|task| Ok::<_, Error>(huey.check(call(task)?).map(drop)?))?;
                let states = [Some(TaskState::Pending), scheduled.then_some(TaskState::Scheduled)];
                let states = states.into_iter().flatten().collect();
                let deleted = common.delete(huey, &Selection { states, ..Selection::default() })?;
                let Some(task) = &task else { return common.format.report("deleted", deleted) };
                let id = huey.enqueue(call(task)?)?.id().clone();
                let line =
                    format!("deleted {}, and enqueued {task} as {id}", counted(deleted, "task"));
                common.format.either(&json!({"deleted": deleted, "id": id}), line)
            }
            Self::Revive { force: true, format } => {
                format.report("revived", recovery::take_from_all(huey)? as u64)
            }
            Self::Revive { force: false, format } => {
                let claimed = huey.link().read(|storage| storage.counts(State::Claimed))?;
                format.report("revived", recovery::recover_the_dead(huey, claimed, || true)? as u64)
            }
        }
    }
}

impl Common {
    fn delete(self, huey: &Huey, selection: &Selection) -> Result<u64> {
        if self.yes {
            return act(huey, selection, Action::Purge, None);
        }
        let count = act(huey, selection, Action::Count, None)?;
        if count == 0 {
            return Ok(0);
        }
        let states: Vec<_> = selection.states.iter().map(|state| state.name()).collect();
        confirm(format!("delete {} ({})", counted(count, "task"), states.join(", ")), false)?;
        act(huey, selection, Action::Purge, Some(count))
    }
}
