//! Finishing the tasks of a large claim by the addresses of their rows, in place of their ids.

use super::wire::{Arg, RowAddress};
use crate::recent_claims::{Located, Series};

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
    let series = Series::all(locations.iter().map(|(token, it)| (*token, it.arrival)));
    [
        Vec::from_iter(locations.iter().map(|(_, location)| location.address)).into(),
        Vec::from_iter(series.iter().map(|it| it.token)).into(),
        Vec::from_iter(series.iter().map(|it| it.first)).into(),
        Vec::from_iter(series.iter().map(|it| it.last)).into(),
        ids.iter().copied().min().into(),
        ids.iter().copied().max().into(),
    ]
}
