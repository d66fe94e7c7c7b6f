//! The scheduler: enqueues each periodic task at its ticks, by the storage's clock.

use std::time::{Duration, Instant};

use huey::internal::Entry;
use huey::storage::{Time, Verdict};

use crate::Result;
use crate::shared::{Outage, Shared};

pub(crate) fn run(shared: &Shared, entries: &[Entry]) {
    let (mut outage, longest) = (Outage::of("schedule"), shared.settings.scheduler_interval);
    while shared
        .stopping
        .sleep(outage.note(tick(&shared.huey, entries)).map_or(longest, |it| it.0.min(longest)))
    {
    }
}

/// Enqueues what is due, and returns the time until the next tick.
pub(crate) fn tick(huey: &huey::Huey, entries: &[Entry]) -> Result<(Duration, Time)> {
    let link = huey.link();
    let keys: Vec<_> = entries.iter().map(|entry| entry.key.as_str()).collect();
    let (seen, read) = (link.read(|storage| storage.get(&keys))?, Instant::now());
    let (mut names, mut txns, mut next) = (Vec::new(), Vec::new(), Time::MAX);
    for (entry, value) in entries.iter().zip(seen.values) {
        let is_new = value.is_none();
        let (txn, tick) = entry.advance(huey, value, seen.now)?;
        names.extend(txn.as_ref().map(|_| (!is_new).then_some(entry.task)));
        txns.extend(txn);
        next = next.min(tick);
    }
    for (task, verdict) in names.into_iter().zip(link.commit_all(&txns)?) {
        if let (Some(task), Verdict::Applied) = (task, verdict) {
            tracing::info!(task, "enqueued on schedule");
        }
    }
    Ok((next.since(seen.now).saturating_sub(read.elapsed()), next))
}
