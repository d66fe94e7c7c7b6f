//! Every consumer's share of the housework: returning the tasks of dead consumers and its own
//! strays, and sweeping what has expired. Any number may do it at once.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use huey::internal::hand_back;
use huey::storage::State;

use crate::Result;
use crate::recovery::{for_each_page, has_ended, recover_the_dead, take_back};
use crate::shared::{Outage, Shared};

const SWEEP_EVERY: Duration = Duration::from_secs(5);
const SWEEP_SIZE: usize = 1000;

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
            recover_the_dead(&shared.huey, others, || shared.may_judge_others())?;
            shared.statistics.flush_when_due(&shared.huey)?;
            // The two counts are not of one moment, so under load this would look at every round.
            let has_extra = own.iter().any(|it| it.1 > shared.load.held.load(SeqCst) as u64);
            if shared.claims.take_failure() || has_extra && next_sweep <= round {
                hand_back_strays(shared)?;
            }
            while next_sweep <= round && round.elapsed() < heartbeat / 2 {
                if shared.storage().sweep(SWEEP_SIZE)? < SWEEP_SIZE {
                    next_sweep = round + SWEEP_EVERY;
                    shared.huey.tidy(&shared.bench.board)?;
                    shared.huey.clear_broadcasts(|_| shared.may_judge_others())?;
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

/// Frees the locks of tasks whose consumer has no lease, without the usual grace after a start.
pub(crate) fn flush_locks(shared: &Shared, extra: &[String]) -> Result<()> {
    let link = shared.huey.link();
    for name in shared.huey.task_locks().iter().chain(extra) {
        let lock = shared.huey.lock(name);
        let Some(owner) = lock.owner()? else { continue };
        if let Some(task) = link.find(&owner)?.filter(|task| task.state == State::Claimed)
            && has_ended(&shared.huey, &task.place, link.value(&task.place)?, true)?
        {
            take_back(&shared.huey, &task.place.clone(), &[task])?;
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

/// One that ends between the listing and this commit has another token by then, and is left alone.
fn hand_back_strays(shared: &Shared) -> Result<()> {
    for_each_page(&shared.huey, &shared.lease, |held| {
        let strays = held.iter().filter(|stored| !shared.claims.knows(stored.token));
        shared.huey.link().commit_all(&strays.map(|it| hand_back(it).txn).collect::<Vec<_>>())?;
        Ok(true)
    })
}
