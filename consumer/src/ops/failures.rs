//! Grouping failed and rejected tasks by their name and error.
//!
//! Errors that differ only in numbers, addresses or quoted text are one group.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use huey::{Huey, Query, Record, Result, TaskState};

/// How many of the newest records of each state are grouped.
pub(crate) const MAX_RECORDS: usize = 5000;
const PAGE_SIZE: usize = 200;

pub(crate) struct Failures {
    /// The largest group comes first.
    pub groups: Vec<FailureGroup>,
    /// Whether older failed tasks were left out because of [`MAX_RECORDS`].
    pub is_truncated: bool,
}

/// Tasks that have the same state, name and error pattern.
pub(crate) struct FailureGroup {
    /// The error, with `…` in place of the parts that vary.
    pub pattern: String,
    pub count: u64,
    pub latest: Record,
}

pub(crate) fn grouped(huey: &Huey) -> Result<Failures> {
    let stats = huey.stats()?;
    let mut groups = BTreeMap::new();
    let mut is_truncated = false;
    for state in [TaskState::Failed, TaskState::Rejected] {
        if stats.count(state) == 0 {
            continue;
        }
        let has_more = visit_newest(huey, state, |record| {
            let pattern = record
                .failure
                .as_ref()
                .map(huey::internal::util::failure_pattern)
                .unwrap_or_default();
            let key = (state.name(), record.task.clone(), pattern.clone());
            let group = FailureGroup { pattern, count: 0, latest: record };
            groups.entry(key).or_insert(group).count += 1;
        })?;
        is_truncated |= has_more && state == TaskState::Failed;
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.count));
    Ok(Failures { groups, is_truncated })
}

/// Visits the newest records in a state, and returns whether older ones remain.
fn visit_newest(huey: &Huey, state: TaskState, mut visit: impl FnMut(Record)) -> Result<bool> {
    let mut query = Query::new(state).newest_first(true).limit(PAGE_SIZE);
    // Pages are counted and not records, because a short page costs as much as a full one.
    for _ in 0..MAX_RECORDS / PAGE_SIZE {
        let page = huey.list(&query)?;
        page.items.into_iter().for_each(&mut visit);
        let Some(next) = page.next else { return Ok(false) };
        query = query.after(next);
    }
    Ok(true)
}
