//! The lease: a key that says this consumer is alive. It is renewed on a thread that does nothing
//! else, so a consumer keeps its tasks however long they run.

use std::time::Instant;

use huey::internal::{Presence, hand_back};
use huey::storage::{Time, Txn};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::identity::{self, Process};
use crate::recovery::for_each_page;
use crate::shared::{Latch, Outage, Shared, locked};

/// After an outage, other consumers get this many heartbeats to renew before they are judged.
const GRACE_BEATS: u32 = 3;
/// How many running tasks a lease names.
const MOST_NAMED: usize = 500;

/// A lease's value.
#[derive(Serialize, Deserialize)]
pub(crate) struct Holder {
    #[serde(flatten)]
    presence: Presence,
    pub process: Option<Process>,
}

/// The first and the latest of this consumer's current unbroken run of renewals.
#[derive(Default)]
pub(crate) struct Health(Option<(Instant, Instant)>);

impl Shared {
    /// Whether the last renewal succeeded, and is recent.
    pub fn is_connected(&self) -> bool {
        let grace = self.settings.heartbeat() * GRACE_BEATS;
        locked(&self.health).0.is_some_and(|(_, latest)| latest.elapsed() < grace)
    }

    /// Whether the storage has been there for long enough that an expired lease means a death.
    pub fn may_judge_others(&self) -> bool {
        let grace = self.settings.heartbeat() * GRACE_BEATS;
        self.is_connected()
            && locked(&self.health).0.is_some_and(|(first, _)| first.elapsed() > grace)
    }
}

fn renewal(shared: &Shared, started: Time) -> Result<Txn> {
    let settings = &shared.settings;
    let longest = shared.running.longest_first();
    let presence = Presence {
        host: identity::host(),
        pid: std::process::id(),
        started,
        renewed: Time::now(),
        lease: settings.lease.as_secs(),
        version: env!("CARGO_PKG_VERSION").into(),
        kind: settings.kind.name().into(),
        workers: settings.workers,
        queues: settings.queues.iter().map(|(queue, _)| queue.clone()).collect(),
        periodic: settings.periodic,
        busy: longest.len(),
        running: longest.into_iter().take(MOST_NAMED).map(|((id, _), at)| (id, at)).collect(),
        stalled: shared.stall(),
    };
    let holder = Holder { presence, process: Process::own().cloned() };
    let holder = serde_json::to_vec(&holder).map_err(crate::Error::new)?;
    Ok(Txn::new().put(&shared.lease, holder, Some(settings.lease)))
}

/// Starts the lease. These are the consumer's first calls to the storage.
pub(crate) fn take(shared: &Shared) -> Result<()> {
    shared.huey.check_whole()?;
    shared.huey.link().apply(renewal(shared, Time::now())?)?;
    *locked(&shared.health) = Health(Some((Instant::now(), Instant::now())));
    Ok(())
}

/// Renews the lease until `done` is set.
pub(crate) fn keep(shared: &Shared, done: &Latch) -> Result<()> {
    let (started, mut outage) = (Time::now(), Outage::of("renew the lease"));
    while done.sleep(shared.settings.heartbeat()) {
        let renewal = [renewal(shared, started)?];
        let renewed = outage.note(shared.huey.link().commit_while(&renewal, |_| false));
        let (unbroken, now) = (shared.is_connected(), Instant::now());
        let mut health = locked(&shared.health);
        let first = health.0.filter(|_| unbroken).map_or(now, |(first, _)| first);
        health.0 = renewed.map(|_| (first, now));
    }
    Ok(())
}

/// Hands back whatever is still claimed, and ends the lease.
pub(crate) fn give_up(shared: &Shared) -> Result<()> {
    let link = shared.huey.link();
    for_each_page(&shared.huey, &shared.lease, |held| {
        tracing::warn!("handing back {} unfinished tasks", held.len());
        link.commit_all(&held.iter().map(|stored| hand_back(stored).txn).collect::<Vec<_>>())?;
        held.iter()
            .filter(|it| shared.running.contains(&it.task.id, it.token))
            .for_each(|it| shared.huey.interrupted(it));
        Ok(true)
    })?;
    shared.statistics.flush(&shared.huey)?;
    link.apply(Txn::new().delete(&shared.lease))?;
    Ok(shared.huey.clear_broadcasts(|consumer| consumer == shared.name)?)
}
