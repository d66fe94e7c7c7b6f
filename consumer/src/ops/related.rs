//! Operations on ordered keys and on tenants.

use huey::internal::Core;
use huey::internal::util::stored_key;
use huey::{BlockedKey, Error, Huey, Record, Result, TaskId, TaskState};

use super::registry;
use crate::human::relative;

/// What to do with the first task of a blocked key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unblock {
    Retry,
    Skip,
}

pub(crate) fn block_state(key: &BlockedKey) -> &'static str {
    if key.halted { "halted" } else { "retrying" }
}

/// Finds a blocked key. The sequence may be given as a unique suffix of a task's name.
pub(crate) fn find_blocked(huey: &Huey, sequence: &str, key: &str) -> Result<BlockedKey> {
    let key = stored_key(key)?;
    let mut blocked = huey.blocked_keys()?;
    blocked.retain(|it| it.key == key);
    let task = registry::resolve(huey, sequence).ok();
    let is_of_task = |it: &&BlockedKey| Some(registry::current_name(huey, &it.sequence)) == task;
    let exact = blocked.iter().find(|it| it.sequence == sequence);
    exact.or_else(|| blocked.iter().find(is_of_task)).cloned().ok_or_else(|| {
        let hint = blocked
            .first()
            .map(|it| format!(", but that of {} is", it.sequence))
            .unwrap_or_default();
        Error::Invalid(format!("the key {key:?} of {sequence} is not blocked{hint}"))
    })
}

/// Returns false if the key's first task has changed meanwhile, or is about to run anyway.
pub(crate) fn unblock(huey: &Huey, key: &BlockedKey, how: Unblock) -> Result<bool> {
    match how {
        Unblock::Retry => huey.retry_first(key),
        Unblock::Skip => huey.skip_first(key),
    }
}

pub(crate) fn set_weight(huey: &Huey, key: &str, weight: u32) -> Result<()> {
    huey.set_weight(key, weight)
}

/// For an ordered task, the task whose turn it is or which has halted its key.
pub(crate) fn first_in_sequence(huey: &Huey, record: &Record) -> Result<Option<TaskId>> {
    let (Some(name), Some(key)) = (&record.sequence, &record.ordered_key) else { return Ok(None) };
    huey.first_in_sequence(name, key)
}

/// The latest error of a blocked key's first task, and when that task runs again if that is in the future.
pub(crate) fn describe_first(huey: &Huey, key: &BlockedKey) -> Result<[String; 2]> {
    let Some(record) = huey.record(&key.first)? else { return Ok(Default::default()) };
    let failure = record.failure.as_ref().or_else(|| record.attempts.last()?.failure.as_ref());
    let next = (record.state == TaskState::Scheduled).then(|| relative(record.due));
    let error = failure.map_or("no consumer has been able to read it".into(), ToString::to_string);
    Ok([error, next.unwrap_or_default()])
}
