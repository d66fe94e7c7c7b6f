//! What is in the storage when a round is over.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use huey::internal::Core;
use huey::storage::{Op, Part, State, Storage};
use huey::{Huey, Query, Record, TaskState};

/// Keys of which there is a fixed number, and that are never deleted.
const LASTING: [&str; 3] = ["count/", "entries", "notices"];
/// Keys that belong to no task, and expire.
const PASSING: [&str; 3] = ["awaited", "lease/", "statistics/"];

/// How many tasks have ended since the start.
pub fn ended(huey: &Huey) -> Result<u64> {
    let stats = huey.stats()?;
    Ok(stats.completed + stats.failed + stats.rejected + stats.cancelled + stats.expired)
}

/// Fails if any task is stored. The states are not read at one moment, so it looks several times.
pub fn no_task(huey: &Huey, storage: &dyn Storage) -> Result<()> {
    let before = ended(huey)?;
    for state in State::ALL.into_iter().cycle().take(3 * State::ALL.len()) {
        if let [(place, count), ..] = &storage.counts(state)?[..] {
            let first = storage.list(state, place, None, 1)?;
            let first = first.first().map(|it| (&it.task.name, &it.task.id, it.strikes));
            bail!("1: {count} tasks stay {state:?} in {place:?}, such as {first:?}");
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    if ended(huey)? == before { Ok(()) } else { bail!("1: tasks are still ending") }
}

/// Reads every record. It then deletes them, and the workflows that have finished.
pub fn take_records(huey: &Huey) -> Result<HashMap<String, Record>> {
    let mut records = HashMap::new();
    for &state in TaskState::ALL.iter().filter(|state| state.is_finished()) {
        let mut query = Some(Query::new(state).limit(1000));
        while let Some(asked) = query {
            let page = huey.list(&asked)?;
            records.extend(page.items.into_iter().map(|record| (record.id.to_string(), record)));
            query = page.next.map(|next| asked.after(next));
        }
    }
    check_tags(huey, &records)?;
    huey.flush()?;
    Ok(records)
}

/// Fails unless the index of tags has exactly one key for each tag of each record.
fn check_tags(huey: &Huey, records: &HashMap<String, Record>) -> Result<()> {
    let keys_of = |it: &Record| {
        Vec::from_iter(it.tags.iter().map(|tag| format!("{tag}\u{1f}/{}/{}", it.state, it.id)))
    };
    let expected = BTreeSet::from_iter(records.values().flat_map(keys_of));
    let stored =
        BTreeSet::from_iter(huey.client().scan_all("tag/")?.into_iter().map(|(key, _)| key));
    let wrong = Vec::from_iter(stored.symmetric_difference(&expected).take(5));
    ensure!(
        wrong.is_empty() && !stored.is_empty(),
        "9: the index of tags is wrong about {wrong:?}"
    );
    Ok(())
}

/// Fails if a key, a lock or any other permit of a task is left.
pub fn nothing_else(storage: &dyn Storage) -> Result<()> {
    let keys = storage.export(Part::Keys { prefix: "", after: "", limit: 1000 })?;
    let permits = storage.export(Part::Permits { after: ("", ""), limit: 1000 })?;
    let is_any = |key: &str, prefixes: &[&str]| prefixes.iter().any(|it| key.starts_with(it));
    for op in keys.into_iter().chain(permits) {
        match op {
            Op::Put { ttl: Some(Duration::ZERO), .. } => {}
            Op::Take { ttl: Some(Duration::ZERO), .. } => {}
            Op::Put { key, ttl: None, .. } if is_any(&key, &LASTING) => {}
            Op::Put { key, ttl: Some(_), .. } if is_any(&key, &PASSING) => {}
            Op::Put { key, ttl, .. } => bail!("9: the key {key} is left, for {ttl:?}"),
            permit => bail!("9: this permit is left: {permit:?}"),
        }
    }
    Ok(())
}
