//! Finishing the tasks of a large claim by the addresses of their rows, in place of their ids.

use super::wire::{Arg, RowAddress};
use crate::recent_claims::Located;

/// Where a claimed task is: its arrival finds it in its claim, and the address is that of its row in
/// the table `message`.
#[derive(Clone, Copy)]
pub(super) struct Location {
    pub arrival: i64,
    pub address: RowAddress,
}

/// The last arguments of `huey.finish`: the addresses, each series of consecutive arrivals in one claim as
/// its token, its first and its last, and then the least and the greatest id.
pub(super) fn args<'a>(located: &Located<'a, Location>) -> [Arg<'a>; 6] {
    let Located { ids, locations, .. } = located;
    let mut arrivals = Vec::from_iter(locations.iter().map(|(token, it)| (*token, it.arrival)));
    arrivals.sort_unstable();
    let series = arrivals.chunk_by(|a, b| (a.0, a.1 + 1) == *b);
    [
        Vec::from_iter(locations.iter().map(|(_, location)| location.address)).into(),
        Vec::from_iter(series.clone().map(|it| it[0].0)).into(),
        Vec::from_iter(series.clone().map(|it| it[0].1)).into(),
        Vec::from_iter(series.map(|it| it[it.len() - 1].1)).into(),
        ids.iter().copied().min().into(),
        ids.iter().copied().max().into(),
    ]
}
