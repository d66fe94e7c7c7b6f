//! Every key that the queue keeps in a storage. These names are part of the stored format.

/// A live consumer, described as JSON. It expires unless renewed.
pub const LEASES: &str = "lease/";
/// The record of a task that completed.
pub(crate) const DONE: &str = "done/";
/// The record of a task that failed or was rejected; apart, so that these are quick to list.
pub(crate) const FAILED: &str = "failed/";
/// Says that a suspect task has started, and under which claim.
pub(crate) const STARTED: &str = "started/";
/// The time of a periodic task's last tick, in microseconds.
pub(crate) const TICKS: &str = "tick/";

/// How many tasks have ended in each way.
pub(crate) const COUNT_COMPLETED: &str = "count/completed";
pub(crate) const COUNT_FAILED: &str = "count/failed";
pub(crate) const COUNT_REJECTED: &str = "count/rejected";

/// The two places where a task's record may be.
pub(crate) fn records(id: &str) -> [String; 2] {
    [DONE, FAILED].map(|prefix| [prefix, id].concat())
}
