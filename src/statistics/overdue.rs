//! Counts the scheduled tasks that have come due, by queue.
//!
//! Only a claim moves such tasks to their queues, so they stay among the scheduled ones while no
//! consumer runs. A storage counts them only as a whole, so they have to be read.

use std::collections::BTreeMap;

use huey_storage::{DUE, State, Time};

use crate::client::Client;
use crate::types::error::Result;

const MAX_READ_TASKS: u64 = 20_000;
const MAX_READ_BYTES: usize = 64 << 20;
const MIN_PAGE_SIZE: usize = 8;
const MAX_PAGE_SIZE: usize = 1000;
/// Pages grow only while they are smaller than this, since the size of a task is not known beforehand.
const SMALL_PAGE_BYTES: usize = 1 << 20;

pub(super) struct Overdue {
    pub count: u64,
    pub earliest: Time,
}

/// The overdue tasks of each queue or subqueue. If there are too many to read, the rest are divided
/// among the queues in the same proportions.
pub(super) fn by_queue(client: &Client) -> Result<BTreeMap<String, Overdue>> {
    let counts = client.counts(State::Scheduled)?;
    let total = counts.iter().find(|(place, _)| place == DUE).map_or(0, |(_, count)| *count);
    let mut queues = BTreeMap::new();
    if total == 0 {
        return Ok(queues);
    }
    let now = client.time()?;
    let mut after = None;
    let mut page_size = MIN_PAGE_SIZE;
    let (mut read, mut read_bytes) = (0, 0);
    while read < MAX_READ_TASKS && read_bytes < MAX_READ_BYTES {
        let mut page =
            client.read(|storage| storage.list(State::Scheduled, "", after.as_ref(), page_size))?;
        page.retain(|stored| stored.due <= now);
        for stored in &page {
            queues
                .entry(stored.task.queue.clone())
                .or_insert(Overdue { count: 0, earliest: stored.due })
                .count += 1;
        }
        let Some(last) = page.get(page_size - 1) else { return Ok(queues) };
        after = Some(last.cursor());
        let page_bytes: usize = page.iter().map(|stored| stored.task.body.len()).sum();
        read += page_size as u64;
        read_bytes += page_bytes;
        if page_bytes < SMALL_PAGE_BYTES {
            page_size = MAX_PAGE_SIZE.min(4 * page_size);
        }
    }
    // Each queue takes its share of what is left, so that rounding loses no task.
    let mut unread = total.saturating_sub(read);
    for overdue in queues.values_mut() {
        let share = unread * overdue.count / read;
        unread -= share;
        read -= overdue.count;
        overdue.count += share;
    }
    Ok(queues)
}
