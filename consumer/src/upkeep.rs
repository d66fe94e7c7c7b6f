//! Every consumer's share of the housework: returning the tasks of dead consumers and its own
//! strays, and sweeping what has expired. Any number may do it at once.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use huey::internal::{Strikes, hand_back, mark_key, recover};
use huey::storage::{State, Stored, Txn, Verdict};

use crate::Result;
use crate::lease::{Holder, for_each_page};
use crate::shared::{Outage, Shared};

const SWEEP_EVERY: Duration = Duration::from_secs(5);
const SWEEP_SIZE: usize = 1000;
const NOTICE_POLL: Duration = Duration::from_millis(100);

pub(crate) fn run(shared: &Shared) {
    let (mut outage, heartbeat) = (Outage::of("do upkeep"), shared.settings.heartbeat());
    let mut next_sweep = Instant::now();
    loop {
        let round = Instant::now();
        let mut chores = || {
            let (own, others): (Vec<_>, _) = shared
                .storage()
                .counts(State::Claimed)?
                .into_iter()
                .partition(|it| it.0 == shared.lease);
            recover_the_dead(shared, others)?;
            // The two counts are not of one moment, so under load this would look at every round.
            let has_extra = own.iter().any(|it| it.1 > shared.load.held.load(SeqCst) as u64);
            if shared.claims.take_failure() || has_extra && next_sweep <= round {
                hand_back_strays(shared)?;
            }
            while next_sweep <= round && round.elapsed() < heartbeat / 2 {
                if shared.storage().sweep(SWEEP_SIZE)? < SWEEP_SIZE {
                    next_sweep = round + SWEEP_EVERY;
                    shared.huey.tidy(&shared.bench.board)?;
                    if shared.may_judge_others() {
                        shared.huey.clear_broadcasts(None)?;
                    }
                }
            }
            Ok::<_, crate::Error>(())
        };
        outage.note(chores());
        if !shared.stopping.sleep(heartbeat.saturating_sub(round.elapsed())) {
            return;
        }
    }
}

/// Keeps the notices fresh while any task is held, so that a revocation reaches it in time. This
/// polls, since a wake-up can be lost and would have every commit announce its keys.
pub(crate) fn watch_notices(shared: &Shared) {
    while shared.halting.sleep(NOTICE_POLL) {
        if shared.load.held.load(SeqCst) > 0 {
            // The other threads report an outage.
            let _ = shared.bench.board.refresh(shared.huey.link());
            shared.nudge();
        }
    }
}

fn recover_the_dead(shared: &Shared, counts: Vec<(String, u64)>) -> Result<()> {
    let leases: Vec<_> = counts.into_iter().map(|(lease, _)| lease).collect();
    if leases.is_empty() {
        return Ok(());
    }
    let values = shared.storage().get(&leases.iter().map(String::as_str).collect::<Vec<_>>())?;
    for (lease, value) in leases.iter().zip(values.values) {
        if has_ended(shared, lease, value, shared.may_judge_others())? {
            for_each_page(shared, lease, |held| take_back(shared, lease, held).map(|()| true))?;
        }
    }
    Ok(())
}

/// Frees the locks of tasks whose consumer has no lease, without the usual grace after a start.
pub(crate) fn flush_locks(shared: &Shared, extra: &[String]) -> Result<()> {
    let link = shared.huey.link();
    for name in shared.huey.task_locks().iter().chain(extra) {
        let lock = shared.huey.lock(name);
        let Some(owner) = lock.owner()? else { continue };
        if let Some(task) = link.find(&owner)?.filter(|task| task.state == State::Claimed)
            && has_ended(shared, &task.place, link.value(&task.place)?, true)?
        {
            take_back(shared, &task.place.clone(), &[task])?;
        }
        match lock.owner()? {
            Some(owner) => {
                tracing::info!(lock = name, owner, "a lock is spared, since its owner may be alive")
            }
            None => tracing::warn!(lock = name, owner, "flushed a lock"),
        }
    }
    Ok(())
}

/// Whether a lease with this value is a dead consumer's. If that can be proved, it is deleted.
fn has_ended(
    shared: &Shared,
    lease: &str,
    value: Option<Vec<u8>>,
    believes_expiry: bool,
) -> Result<bool> {
    let Some(value) = value else { return Ok(believes_expiry) };
    let process = serde_json::from_slice::<Holder>(&value).ok().and_then(|holder| holder.process);
    Ok(process.is_some_and(|it| it.has_died())
        && shared.huey.link().apply(Txn::new().delete(lease))?)
}

fn take_back(shared: &Shared, lease: &str, held: &[Stored]) -> Result<()> {
    let (suspects, others): (Vec<_>, Vec<_>) =
        held.iter().partition(|stored| Strikes::from(stored.strikes).is_suspect());
    let keys: Vec<_> = suspects.iter().map(|stored| mark_key(stored)).collect();
    let marks = shared.storage().get(&keys.iter().map(String::as_str).collect::<Vec<_>>())?.values;
    let marked = suspects.iter().zip(&marks).map(|(stored, mark)| recover(stored, mark.as_deref()));
    let txns: Vec<_> = marked.chain(others.iter().map(|stored| recover(stored, None))).collect();
    let verdicts = shared.huey.link().commit_all(&txns)?;
    let tasks = verdicts.iter().filter(|verdict| **verdict == Verdict::Applied).count();
    if tasks > 0 {
        tracing::warn!(lease, tasks, "recovered the tasks of a dead consumer");
    }
    Ok(())
}

/// One that ends between the listing and this commit has another token by then, and is left alone.
fn hand_back_strays(shared: &Shared) -> Result<()> {
    for_each_page(shared, &shared.lease, |held| {
        let strays = held.iter().filter(|stored| !shared.claims.knows(stored.token));
        shared.huey.link().commit_all(&strays.map(|it| hand_back(it).txn).collect::<Vec<_>>())?;
        Ok(true)
    })
}
