//! Every consumer's share of the housework: returning the tasks of dead consumers and of its own
//! lost claims, and sweeping what has expired. Any number may do it at once.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use huey::internal::{Strikes, hand_back, mark_key, recover};
use huey::storage::{State, Stored, Txn, Verdict};

use crate::Result;
use crate::lease::{Holder, for_each_page};
use crate::shared::{Outage, Shared, locked};

const SWEEP_EVERY: Duration = Duration::from_secs(5);
const SWEEP_SIZE: usize = 1000;
const NOTICE_POLL: Duration = Duration::from_millis(100);
/// A claim that timed out may still be on its way to the storage for this long.
const DOUBT: Duration = Duration::from_secs(120);

pub(crate) fn run(shared: &Shared) {
    let (mut outage, heartbeat) = (Outage::of("do upkeep"), shared.settings.heartbeat());
    let mut next_sweep = Instant::now();
    loop {
        let round = Instant::now();
        let mut chores = || {
            recover_the_dead(shared)?;
            hand_back_lost_claims(shared)?;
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

fn recover_the_dead(shared: &Shared) -> Result<()> {
    let leases = shared.storage().counts(State::Claimed)?.into_iter().map(|(lease, _)| lease);
    let leases: Vec<_> = leases.filter(|lease| *lease != shared.lease).collect();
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

/// A claim whose reply was lost leaves tasks under this live lease that nobody here knows of.
fn hand_back_lost_claims(shared: &Shared) -> Result<()> {
    let (doubts, looked) = (locked(&shared.doubtful_claims).clone(), Instant::now());
    if doubts.is_empty() {
        return Ok(());
    }
    for_each_page(shared, &shared.lease, |held| {
        let lost = held.iter().filter(|stored| doubts.iter().any(|doubt| doubt.0 == stored.token));
        shared.huey.link().commit_all(&lost.map(|it| hand_back(it).txn).collect::<Vec<_>>())?;
        Ok(true)
    })?;
    locked(&shared.doubtful_claims).retain(|(_, failed)| *failed + DOUBT > looked);
    Ok(())
}
