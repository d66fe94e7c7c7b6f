//! Grouping failed and rejected tasks by their name and error.
//!
//! Errors that differ only in numbers, addresses or quoted text are one group.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use huey::internal::util::{failure_pattern, lacks_inputs};
use huey::{Huey, Record, Result, TaskId, TaskState};

use super::selection::{Cursor, Selection};
use crate::human::{error_or_arguments, listed_time, truncate};

/// How long one call reads records.
const MAX_READ_TIME: Duration = Duration::from_secs(5);
const PAGE_SIZE: usize = 200;
const MAX_ERROR_CHARS: usize = 300;

pub(crate) struct Failures {
    /// The largest group comes first.
    pub groups: Vec<FailureGroup>,
    /// Where to go on, if there was no time to read the older records.
    pub older: Option<Cursor>,
}

/// Tasks that have the same state, name and error pattern.
pub(crate) struct FailureGroup {
    pub state: TaskState,
    pub task: String,
    /// The error, with `…` in place of the parts that vary.
    pub pattern: String,
    pub count: u64,
    /// How many of them can be retried by themselves.
    pub retriable: u64,
    pub latest_id: TaskId,
    pub latest_error: String,
    pub latest_time: SystemTime,
}

/// Groups the records from `start` on, the newest first.
pub(crate) fn grouped(huey: &Huey, mut start: Option<Cursor>) -> Result<Failures> {
    let stats = huey.stats()?;
    let states = [TaskState::Failed, TaskState::Rejected]
        .into_iter()
        .filter(|state| stats.count(*state) > 0);
    let selection = Selection { states: states.collect(), ..Selection::default() };
    let deadline = Instant::now() + MAX_READ_TIME;
    let mut groups = HashMap::new();
    loop {
        let page = selection.page(huey, start.as_ref(), PAGE_SIZE, Some(deadline))?;
        page.records.iter().for_each(|record| add(&mut groups, record));
        start = page.next;
        if start.is_none() || Instant::now() > deadline {
            break;
        }
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_cached_key(|group| {
        (Reverse(group.count), group.task.clone(), group.pattern.clone())
    });
    Ok(Failures { groups, older: start })
}

fn add(groups: &mut HashMap<(TaskState, String, String), FailureGroup>, record: &Record) {
    let pattern = record.failure.as_ref().map(failure_pattern).unwrap_or_default();
    let group =
        groups.entry((record.state, record.task.clone(), pattern.clone())).or_insert_with(|| {
            FailureGroup {
                state: record.state,
                task: record.task.clone(),
                pattern,
                count: 0,
                retriable: 0,
                latest_id: record.id.clone(),
                latest_error: truncate(&error_or_arguments(record), MAX_ERROR_CHARS),
                latest_time: listed_time(record),
            }
        });
    group.count += 1;
    group.retriable += u64::from(!lacks_inputs(record));
    group.latest_time = group.latest_time.max(listed_time(record));
}
