//! Iterates over everything that an instance has stored, for `copy` and `resign`. It reads a page
//! at a time, so memory use does not grow with the size of the storage.

use std::time::Duration;

use huey_storage::{Op, Part, State, Stored};

use crate::client::Client;
use crate::types::error::Result;

pub(super) const PAGE_SIZE: usize = 1000;
const PAGE_BYTES: usize = 4 << 20;

/// A progress callback. It gets the name of the current phase, how many items are done, and the
/// total if that is known.
pub type Observer<'a> = &'a mut dyn FnMut(&str, u64, Option<u64>);

/// Claimed tasks come first. They were ahead of the ready tasks in their queues, and a copy must
/// keep that order.
const STATES: [State; 4] = [State::Claimed, State::Ready, State::Parked, State::Scheduled];

pub(super) fn count_tasks(client: &Client) -> Result<u64> {
    let mut all = 0;
    for state in STATES {
        all += client
            .read(|storage| storage.counts(state))?
            .iter()
            .map(|(_, count)| count)
            .sum::<u64>();
    }
    Ok(all)
}

/// Calls `visit` with every task, a page at a time. The tasks of each queue or line come in order.
pub(super) fn each_task(
    client: &Client,
    mut visit: impl FnMut(&[Stored]) -> Result<()>,
) -> Result<()> {
    let mut page = Vec::new();
    let mut bytes = 0;
    for state in STATES {
        let places = match state {
            State::Scheduled => vec![(String::new(), 0)],
            _ => client.read(|storage| storage.counts(state))?,
        };
        for (place, _) in places {
            let mut after = None;
            // The tasks' sizes are unknown, so the first read is small. Each later read aims at
            // `PAGE_BYTES`, and asks for at most eight times as many tasks as the read before.
            let mut limit = 8;
            loop {
                let read =
                    client.read(|storage| storage.list(state, &place, after.as_ref(), limit))?;
                let size: usize = read.iter().map(|stored| stored.task.body.len()).sum();
                after = read.get(limit - 1).map(Stored::cursor);
                limit = (limit * PAGE_BYTES / size.max(1)).clamp(1, PAGE_SIZE.min(8 * limit));
                bytes += size;
                page.extend(read);
                if page.len() >= PAGE_SIZE || bytes >= PAGE_BYTES {
                    visit(&std::mem::take(&mut page))?;
                    bytes = 0;
                }
                if after.is_none() {
                    break;
                }
            }
        }
    }
    visit(&page)
}

pub(super) struct StoredKey {
    pub key: String,
    pub value: Vec<u8>,
    pub ttl: Option<Duration>,
}

/// Calls `visit` with every unexpired key that starts with `prefix`, a page at a time.
pub(super) fn each_key(
    client: &Client,
    prefix: &str,
    mut visit: impl FnMut(Vec<StoredKey>) -> Result<()>,
) -> Result<()> {
    let mut after = String::new();
    loop {
        let puts = client.read(|storage| {
            storage.export(Part::Keys { prefix, after: &after, limit: PAGE_SIZE })
        })?;
        let Some(Op::Put { key, .. }) = puts.last() else { return Ok(()) };
        after = key.clone();
        let live = puts.into_iter().filter_map(|op| match op {
            Op::Put { key, value, ttl } if ttl != Some(Duration::ZERO) => {
                Some(StoredKey { key, value, ttl })
            }
            _ => None,
        });
        visit(live.collect())?;
    }
}
