//! Work on everything that an instance has stored: copying it, and signing it again.
//! It goes a page at a time, so its memory does not grow with the storage.

mod copy;
mod resign;

use std::time::Duration;

use huey_storage::{Op, Part, State, Stored};

pub use self::copy::Copied;
pub use self::resign::Resigned;
use crate::Result;
use crate::link::Link;

/// The most items on a page, and about the most bytes.
const PAGE: (usize, usize) = (1000, 4 << 20);

/// Hears what is being done, how much of it is done, and how much there is if that is known.
pub type Observer<'a> = &'a mut dyn FnMut(&str, u64, Option<u64>);

/// Claimed tasks were ahead of those that still wait.
const STATES: [State; 4] = [State::Claimed, State::Ready, State::Parked, State::Scheduled];

fn count_tasks(link: &Link) -> Result<u64> {
    let mut all = 0;
    for state in STATES {
        all += link.read(|storage| storage.counts(state))?.iter().map(|it| it.1).sum::<u64>();
    }
    Ok(all)
}

/// Shows `visit` every task, each place's in order.
fn each_task(link: &Link, mut visit: impl FnMut(&[Stored]) -> Result<()>) -> Result<()> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    for state in STATES {
        let places = match state {
            State::Scheduled => vec![(String::new(), 0)],
            _ => link.read(|storage| storage.counts(state))?,
        };
        for (place, _) in places {
            let (mut after, mut stride) = (None, 8);
            loop {
                let read =
                    link.read(|storage| storage.list(state, &place, after.as_ref(), stride))?;
                let size: usize = read.iter().map(|stored| stored.task.body.len()).sum();
                after = read.get(stride - 1).map(Stored::cursor);
                stride = (stride * PAGE.1 / size.max(1)).clamp(1, PAGE.0.min(8 * stride));
                bytes += size;
                page.extend(read);
                if page.len() >= PAGE.0 || bytes >= PAGE.1 {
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

struct Entry {
    key: String,
    value: Vec<u8>,
    ttl: Option<Duration>,
}

/// Shows `visit` every live key with a prefix.
fn each_key(
    link: &Link,
    prefix: &str,
    mut visit: impl FnMut(Vec<Entry>) -> Result<()>,
) -> Result<()> {
    let mut after = String::new();
    loop {
        let puts =
            link.read(|it| it.export(Part::Keys { prefix, after: &after, limit: PAGE.0 }))?;
        let Some(Op::Put { key, .. }) = puts.last() else { return Ok(()) };
        after = key.clone();
        let live = puts.into_iter().filter_map(|op| match op {
            Op::Put { key, value, ttl } if ttl != Some(Duration::ZERO) => {
                Some(Entry { key, value, ttl })
            }
            _ => None,
        });
        visit(live.collect())?;
    }
}
