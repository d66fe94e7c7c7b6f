//! The export of the local backends, which reads keys, permits and lines as the operations that
//! would recreate them.

use super::tables::Tables;
use crate::export::{MAX_PAGE_BYTES, time_left};
use crate::{Op, Part, Result, Time};

pub(super) fn export(tables: &dyn Tables, now: Time, part: Part<'_>) -> Result<Vec<Op>> {
    let mut page = Vec::new();
    match part {
        Part::Keys { prefix, after, limit } => {
            let mut bytes = 0;
            tables.entries(prefix.max(after), now, &mut |key, value, expires| {
                let wanted =
                    page.len() < limit && bytes < MAX_PAGE_BYTES && key.starts_with(prefix);
                if wanted && key != after {
                    bytes += value.len();
                    let ttl = time_left(expires, now);
                    page.push(Op::Put { key: key.into(), value: value.into(), ttl });
                }
                wanted
            })?;
        }
        Part::Permits { after, limit } => {
            for (holder, line, expires) in tables.all_permits(after, limit)? {
                page.push(Op::Take { line, holder, ttl: time_left(expires, now) });
            }
        }
        Part::Lines(names) => {
            for &name in names {
                let capacity = tables.line(name)?.map(|line| line.capacity);
                page.extend(capacity.map(|capacity| Op::Resize { line: name.into(), capacity }));
            }
        }
    }
    Ok(page)
}
