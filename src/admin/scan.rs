//! Goes through everything that an instance has stored, for copying it or signing it again. It reads
//! a page at a time, so its memory does not grow with the storage.

use std::time::Duration;

use huey_storage::{Op, Part, State, Stored};

use crate::client::Client;
use crate::types::error::Result;

pub(super) const PAGE_SIZE: usize = 1000;
const PAGE_BYTES: usize = 4 << 20;

/// Hears what is being done, how much of it is done, and how much there is if that is known.
pub type Observer<'a> = &'a mut dyn FnMut(&str, u64, Option<u64>);

/// Claimed tasks were ahead of those that still wait.
const STATES: [State; 4] = [State::Claimed, State::Ready, State::Parked, State::Scheduled];

pub(super) fn count_tasks(client: &Client) -> Result<u64> {
    let mut all = 0;
    for state in STATES {
        all += client.read(|storage| storage.counts(state))?.iter().map(|it| it.1).sum::<u64>();
    }
    Ok(all)
}

/// Shows `visit` every task, each place's in order.
pub(super) fn each_task(
    client: &Client,
    mut visit: impl FnMut(&[Stored]) -> Result<()>,
) -> Result<()> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for state in STATES {
        let places = match state {
            State::Scheduled => vec![(String::new(), 0)],
            _ => client.read(|storage| storage.counts(state))?,
        };
        for (place, _) in places {
            let (mut after, mut stride) = (None, 8);
            loop {
                let read =
                    client.read(|storage| storage.list(state, &place, after.as_ref(), stride))?;
                let size: usize = read.iter().map(|stored| stored.task.body.len()).sum();
                after = read.get(stride - 1).map(Stored::cursor);
                stride = (stride * PAGE_BYTES / size.max(1)).clamp(1, PAGE_SIZE.min(8 * stride));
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

/// Shows `visit` every live key with a prefix.
pub(super) fn each_key(
    client: &Client,
    prefix: &str,
    mut visit: impl FnMut(Vec<StoredKey>) -> Result<()>,
) -> Result<()> {
    let mut after = String::new();
    loop {
        let puts =
            client.read(|it| it.export(Part::Keys { prefix, after: &after, limit: PAGE_SIZE }))?;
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
