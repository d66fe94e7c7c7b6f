//! The flags that choose tasks.

use huey::internal::Action;
use huey::{Huey, TaskState};

use super::output::with_progress;
use super::values::word;
use crate::Result;
use crate::listing::{self, Selection};

#[derive(Debug, Default, clap::Args)]
pub(super) struct Filter {
    /// Only tasks in these states: pending, scheduled, waiting, running, completed, failed,
    /// rejected, revoked, expired or cancelled
    #[arg(short, long, value_name = "STATE,..", value_delimiter = ',', value_parser = listing::state)]
    pub state: Vec<TaskState>,

    /// Only those in this queue
    #[arg(short = 'Q', long, value_parser = word)]
    queue: Option<String>,

    /// Only those with this name, or this ending of one
    #[arg(short, long, value_parser = word)]
    pub task: Option<String>,

    /// Only those in this resource group
    #[arg(short, long, value_parser = word)]
    group: Option<String>,

    /// Only those that ended with an error that holds this text
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
}

impl Filter {
    pub fn is_only_task(&self) -> bool {
        self.state.is_empty()
            && [&self.queue, &self.group, &self.error].iter().all(|it| it.is_none())
    }

    /// `usual` are the states that count if none is given.
    pub fn selection(self, usual: &[TaskState]) -> Selection {
        let Self { state, queue, task, group, error } = self;
        let states = if state.is_empty() { usual.into() } else { state };
        Selection { states, queue, task, group, error, ..Selection::default() }
    }
}

/// Acts on every task of a selection, with a progress bar. `all` is how many, if that is known.
pub(super) fn act(
    huey: &Huey,
    selection: &Selection,
    action: Action,
    all: Option<u64>,
) -> Result<u64> {
    let doing = ["counting", "retrying", "revoking", "deleting"][action as usize];
    Ok(with_progress(|observer| {
        selection.act(huey, action, &mut |done| observer(doing, done, all))
    })?)
}
