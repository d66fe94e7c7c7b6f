//! Returning claimed tasks from outside the consumer that holds them.

use huey::Huey;
use huey::internal::{Strikes, hand_back, mark_key, recover};
use huey::storage::{Claim, State, Stored, Txn, Verdict};

use crate::Result;
use crate::lease::Holder;

/// Given the counts of claimed tasks by lease, returns those of the dead, and says how many.
/// `believes_expiry` is asked after the leases are read: a stall in that read lets them all expire.
pub(crate) fn recover_the_dead(
    huey: &Huey,
    counts: Vec<(String, u64)>,
    believes_expiry: impl Fn() -> bool,
) -> Result<usize> {
    let (leases, mut count): (Vec<_>, _) =
        (counts.into_iter().map(|(lease, _)| lease).collect(), 0);
    for (lease, value) in leases.iter().zip(huey.link().get(&leases)?) {
        if has_ended(huey, lease, value, believes_expiry())? {
            for_each_page(huey, lease, |held| {
                count += take_back(huey, lease, held)?;
                Ok(true)
            })?;
        }
    }
    Ok(count)
}

/// Whether a lease with this value is a dead consumer's. If that can be proved, it is deleted.
pub(crate) fn has_ended(
    huey: &Huey,
    lease: &str,
    value: Option<Vec<u8>>,
    believes_expiry: bool,
) -> Result<bool> {
    let Some(value) = value else { return Ok(believes_expiry) };
    let process = serde_json::from_slice::<Holder>(&value).ok().and_then(|holder| holder.process);
    Ok(process.is_some_and(|it| it.has_died()) && huey.link().apply(Txn::new().delete(lease))?)
}

pub(crate) fn take_back(huey: &Huey, lease: &str, held: &[Stored]) -> Result<usize> {
    let (suspects, others): (Vec<_>, Vec<_>) =
        held.iter().partition(|stored| Strikes::from(stored.strikes).is_suspect());
    let marks = huey.link().get(&suspects.iter().map(|it| mark_key(it)).collect::<Vec<_>>())?;
    let marked = suspects.iter().zip(&marks).map(|(stored, mark)| recover(stored, mark.as_deref()));
    let tasks = applied(huey, marked.chain(others.iter().map(|stored| recover(stored, None))))?;
    if tasks > 0 {
        tracing::warn!(lease, tasks, "recovered the tasks of a dead consumer");
    }
    Ok(tasks)
}

/// Returns every claimed task, also from live consumers, whose outcomes are then refused.
pub(crate) fn take_from_all(huey: &Huey) -> Result<usize> {
    let mut count = 0;
    for (lease, _) in huey.link().read(|storage| storage.counts(State::Claimed))? {
        // Read whole first, or a live consumer would claim them again as fast as they are returned.
        let mut txns = Vec::new();
        for_each_page(huey, &lease, |held| {
            txns.extend(held.iter().map(|stored| hand_back(stored).txn));
            Ok(true)
        })?;
        count += applied(huey, txns.into_iter())?;
    }
    Ok(count)
}

fn applied(huey: &Huey, txns: impl Iterator<Item = Txn>) -> Result<usize> {
    let verdicts = huey.link().commit_all(&txns.collect::<Vec<_>>())?;
    Ok(verdicts.iter().filter(|verdict| **verdict == Verdict::Applied).count())
}

/// Shows `visit` the tasks claimed under a lease, a page at a time, until it returns false.
pub(crate) fn for_each_page(
    huey: &Huey,
    lease: &str,
    mut visit: impl FnMut(&[Stored]) -> Result<bool>,
) -> Result<()> {
    let mut after = None;
    loop {
        let page =
            huey.link().read(|it| it.list(State::Claimed, lease, after.as_ref(), Claim::MAX))?;
        after = page.last().map(Stored::cursor);
        if page.is_empty() || !visit(&page)? || page.len() < Claim::MAX {
            return Ok(());
        }
    }
}
