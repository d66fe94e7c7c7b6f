//! Every key and line that the queue keeps in a storage. These names are part of the stored format.

use crate::types::task_state::TaskState;

/// A live consumer, described as JSON. It expires unless renewed.
pub(crate) const LEASES: &str = "lease/";
/// The record of a task that completed.
pub(crate) const DONE: &str = "done/";
/// The record of a task that failed or was rejected; apart, so that these are quick to list.
pub(crate) const FAILED: &str = "failed/";
/// The record of a task that was revoked or cancelled, or expired.
pub(crate) const DROPPED: &str = "dropped/";
/// A result, in the storage for results, under the token of the claim that made it.
pub(crate) const RESULTS: &str = "result/";
/// Says that a task with a chosen id is unfinished.
pub(crate) const CHOSEN: &str = "chosen/";
/// Says that a suspect task has started, and under which claim.
pub(crate) const STARTED: &str = "started/";
/// What a running task last reported.
pub(crate) const PROGRESS: &str = "progress/";
/// The application's own values.
pub(crate) const VALUES: &str = "value/";
/// The id of the task that has a unique key.
pub(crate) const UNIQUE: &str = "unique/";
/// Says that an at-most-once task has been started.
pub(crate) const ONCE: &str = "once/";
/// The state of a schedule entry that comes from the code.
pub(crate) const TICKS: &str = "tick/";
/// A dynamic schedule entry; its place in the order of next ticks; and how many there are.
pub(crate) const ENTRIES: &str = "entry/";
pub(crate) const DUE: &str = "due/";
pub(crate) const ENTRY_COUNT: &str = "entries";
/// When an entry's task last completed. It expires with the entry's interval.
pub(crate) const RESTING: &str = "resting/";
/// The last tick of one of RedBeat's entries.
#[cfg(feature = "redis")]
pub(crate) const REDBEAT: &str = "redbeat/";
/// How many tasks have ended in each state.
pub(crate) const COUNTS: &str = "count/";
/// Sums of outcomes for each minute and hour, and the latest outcomes.
pub(crate) const STATISTICS: &str = "statistics/";
/// What every consumer must know, and a number that rises whenever that changes.
pub(crate) const NOTICES: &str = "notice/";
pub(crate) const NOTICE_COUNT: &str = "notices";
/// Says that this storage is an unfinished copy, and of which other.
pub(crate) const COPYING: &str = "copying";

/// The line on which a step waits. Each step before it has a permit there until it ends.
pub(crate) const GATES: &str = "gate/";
/// The outcomes that such a step waits for.
pub(crate) const INPUTS: &str = "input/";
/// Says that the inputs of a gate are no longer needed.
pub(crate) const SPENT: &str = "spent/";

/// The lines of a rate, a concurrency, a lock and a resource group.
pub(crate) const RATES: &str = "rate/";
pub(crate) const LIMITS: &str = "limit/";
pub(crate) const LOCKS: &str = "lock/";
pub(crate) const GROUPS: &str = "group/";
/// The line on which a task waits for another with the same unique key.
pub(crate) const DUPLICATES: &str = "twin/";

/// The line on which a large workflow is parked until it is whole, and a key that says so.
pub(crate) const STAGES: &str = "stage/";
/// Says that someone is still adding to a stage. It expires unless renewed.
pub(crate) const STAGING: &str = "staging/";

/// The prefix of the records of tasks that have ended in `state`.
pub(crate) fn record_prefix(state: TaskState) -> &'static str {
    match state {
        TaskState::Completed => DONE,
        TaskState::Failed | TaskState::Rejected => FAILED,
        _ => DROPPED,
    }
}

/// The places where a task's record may be.
pub(crate) fn records(id: &str) -> [String; 3] {
    [DONE, FAILED, DROPPED].map(|prefix| [prefix, id].concat())
}

/// The first name after all the keys that start with `prefix`, which ends in a slash. It is ASCII,
/// so that a database in any encoding can compare with it.
pub(crate) fn end_of(prefix: &str) -> String {
    format!("{}0", prefix.trim_end_matches('/'))
}
