//! The statistics of each task name.

use std::collections::BTreeSet;
use std::time::Duration;

use huey::statistics::Figures;
use huey::{Huey, Result};

use super::registry::{self, Declaration};

pub(crate) struct TaskSummary {
    pub name: String,
    /// `None` if this program does not have the task.
    pub declaration: Option<Declaration>,
    pub is_revoked: bool,
    pub figures: Figures,
}

/// Summarises each task that this program has, that ran within `window`, or that is revoked by
/// name. The result is sorted by name.
pub(crate) fn task_summaries(huey: &Huey, window: Duration) -> Result<Vec<TaskSummary>> {
    let mut figures = huey.activity(window)?.tasks;
    let revoked = huey.revoked_tasks()?;

    let mut names: BTreeSet<String> = figures.keys().chain(&revoked).cloned().collect();
    names.extend(registry::names(huey).into_iter().map(String::from));

    let summaries = names.into_iter().map(|name| TaskSummary {
        declaration: registry::declaration(huey, &name),
        is_revoked: revoked.contains(&name),
        figures: figures.remove(&name).unwrap_or_default(),
        name,
    });
    Ok(summaries.collect())
}
