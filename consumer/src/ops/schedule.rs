//! Operations on schedule entries.
//!
//! A static entry is declared in the code with `#[task]`. A dynamic entry is saved at run time, and
//! only dynamic entries are exported or removed.

use std::time::SystemTime;

use huey::internal::Core;
use huey::internal::util::{rule_warnings, rule_zone};
use huey::{Entry, Error, Huey, Moved, Page, RedBeat, Result, Rule, TaskId};

use super::registry;

/// How many entries are read or saved at once.
const PAGE_SIZE: usize = 1000;

pub(super) fn not_found(name: &str) -> Error {
    Error::Invalid(format!("there is no schedule entry {name:?}"))
}

/// Expands an entry's name. A static entry is named after its task, so a unique suffix of the
/// task's name is accepted, unless another entry has exactly that name.
pub(crate) fn resolve_name(huey: &Huey, name: &str) -> Result<String> {
    match registry::resolve(huey, name) {
        Ok(task) if huey.schedule().get(name)?.is_none() => Ok(task.into()),
        _ => Ok(name.into()),
    }
}

/// Returns the entry with this name. Fails if there is none.
pub(crate) fn get(huey: &Huey, name: &str) -> Result<Entry> {
    huey.schedule().get(name)?.ok_or_else(|| not_found(name))
}

/// Lists, in order of name, up to `limit` entries whose names start with `prefix`.
pub(crate) fn page(
    huey: &Huey,
    prefix: &str,
    after: Option<&str>,
    limit: usize,
) -> Result<Page<Entry>> {
    huey.schedule().list(prefix, after, limit)
}

/// Lists the same entries as [`page`], but in batches, so that `limit` can be any size.
pub(crate) fn batches(
    huey: &Huey,
    prefix: &str,
    mut after: Option<String>,
    limit: Option<usize>,
) -> impl Iterator<Item = Result<Vec<Entry>>> {
    let mut remaining = limit.unwrap_or(usize::MAX);
    std::iter::from_fn(move || {
        if remaining == 0 {
            return None;
        }
        let result = page(huey, prefix, after.as_deref(), remaining.min(PAGE_SIZE));
        match &result {
            Ok(page) if page.next.is_some() => {
                remaining -= page.items.len();
                after.clone_from(&page.next);
            }
            _ => remaining = 0,
        }
        Some(result.map(|page| page.items))
    })
}

/// Adds an entry or replaces the one with its name, and returns it as it is now stored.
pub(crate) fn save(huey: &Huey, entry: Entry) -> Result<Entry> {
    let name = entry.name.clone();
    huey.schedule().save(entry)?;
    get(huey, &name)
}

/// Removes the entry with this name. Fails if there is none.
pub(crate) fn remove(huey: &Huey, name: &str) -> Result<()> {
    if huey.schedule().remove(name)? { Ok(()) } else { Err(not_found(name)) }
}

/// Counts the entries that [`remove_prefix`] would remove.
pub(crate) fn count_removable(huey: &Huey, prefix: &str) -> Result<u64> {
    let mut count = 0;
    for batch in batches(huey, prefix, None, None) {
        count += batch?.iter().filter(|entry| !entry.is_static).count() as u64;
    }
    Ok(count)
}

/// Removes the dynamic entries whose names start with `prefix`, and returns how many.
pub(crate) fn remove_prefix(huey: &Huey, prefix: &str) -> Result<usize> {
    huey.schedule().remove_prefix(prefix)
}

pub(crate) fn enable(huey: &Huey, name: &str) -> Result<()> {
    huey.schedule().enable(name)
}

pub(crate) fn disable(huey: &Huey, name: &str) -> Result<()> {
    huey.schedule().disable(name)
}

/// Enqueues an entry's task now, and returns the task's id.
pub(crate) fn run_now(huey: &Huey, name: &str) -> Result<TaskId> {
    Ok(huey.schedule().run_now::<()>(name)?.id().clone())
}

/// Passes each dynamic entry whose name starts with `prefix` to `write`. An entry that has an error
/// is left out, with a warning in the log.
pub(crate) fn export(
    huey: &Huey,
    prefix: &str,
    mut write: impl FnMut(&Entry) -> crate::Result<()>,
) -> crate::Result<()> {
    for batch in batches(huey, prefix, None, None) {
        for entry in batch? {
            if let Some(error) = &entry.error {
                tracing::warn!("left out {error}");
            } else if !entry.is_static {
                write(&entry)?;
            }
        }
    }
    Ok(())
}

/// Fails if [`import`] would refuse the entry. Nothing is stored.
pub(crate) fn validate(huey: &Huey, entry: Entry) -> Result<()> {
    huey.check_entry(with_full_task_name(huey, entry))
}

/// Saves any number of entries in batches, and returns how many.
pub(crate) fn import(
    huey: &Huey,
    mut entries: impl Iterator<Item = crate::Result<Entry>>,
) -> crate::Result<usize> {
    let mut count = 0;
    loop {
        let batch: Vec<Entry> = entries.by_ref().take(PAGE_SIZE).collect::<crate::Result<_>>()?;
        if batch.is_empty() {
            return Ok(count);
        }
        count += batch.len();
        let batch = batch.into_iter().map(|entry| with_full_task_name(huey, entry));
        huey.schedule().save_all(batch)?;
    }
}

fn with_full_task_name(huey: &Huey, mut entry: Entry) -> Entry {
    if let Ok(name) = registry::resolve(huey, entry.task.trim()) {
        entry.task = name.into();
    }
    entry
}

/// Moves RedBeat's entries to the built-in schedule. With `delete`, RedBeat's copies are deleted.
pub(crate) fn move_from_redbeat(huey: &Huey, redbeat: &RedBeat, delete: bool) -> Result<Moved> {
    redbeat.move_from(huey, delete)
}

/// Moves the built-in schedule's entries to RedBeat. With `delete`, the originals are deleted.
pub(crate) fn move_to_redbeat(huey: &Huey, redbeat: &RedBeat, delete: bool) -> Result<Moved> {
    redbeat.move_to(huey, delete)
}

/// Parses an RFC 3339 time. A date or a time without an offset is taken to be in `zone`.
pub(crate) fn parse_time(text: &str, zone: &str) -> Result<SystemTime> {
    huey::internal::util::parse_time(text, zone).map_err(Error::Invalid)
}

/// When a rule would fire.
pub(crate) struct Preview {
    pub times: Vec<SystemTime>,
    /// What the rule does that its author probably did not intend.
    pub warnings: Vec<String>,
    zone: String,
}

impl Preview {
    /// Formats a time as a clock time in the rule's zone.
    pub fn local_time(&self, time: SystemTime) -> String {
        huey::internal::util::local_time(time, &self.zone)
    }
}

/// The next `count` times at which a stored entry fires. There are none if it is disabled.
pub(crate) fn next_runs(entry: &Entry, count: usize) -> Vec<SystemTime> {
    let Some(next) = entry.next_run else { return Vec::new() };
    // After the next run, the times of such an entry depend on when its task completes.
    let count = if entry.from_last_success { 1 } else { count };
    let later = entry.rule.after(next).into_iter().flatten();
    [next].into_iter().chain(later).take(count).collect()
}

/// Works out the first `count` times after `after` at which a rule fires.
pub(crate) fn preview(rule: &Rule, after: SystemTime, count: usize) -> Result<Preview> {
    let times = rule.after(after)?.take(count).collect();
    Ok(Preview { times, warnings: rule_warnings(rule), zone: rule_zone(rule) })
}
