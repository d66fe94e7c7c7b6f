//! Runs one round: produces under faults, lets the consumers finish, and gathers the evidence.

use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use huey::{Entry, Huey, Missed, Rule};

use crate::audit::Round;
use crate::fleet::{AUDITOR, CONSUMERS, Fleet, PRODUCERS};
use crate::graphs::{self, Driven};
use crate::ledger::{self, Tag};
use crate::load::Load;
use crate::produce::{self, Accepted};
use crate::retrying::persistently;
use crate::sagas::{self, Sent};
use crate::threads::join;
use crate::{app, faults, progress, remains, upgrade};

pub struct RoundPlan {
    pub number: u32,
    pub load: Load,
    pub calls: u64,
    /// How many tasks return a result that is too large for the storage.
    pub oversized_results: u64,
    pub faults: usize,
    /// The round in the middle of which the storage is upgraded.
    pub upgrade_in: Option<u32>,
}

/// What the producers have enqueued.
struct Produced {
    accepted: Vec<Accepted>,
    graphs: Vec<Driven>,
    sagas: Vec<Sent>,
}

impl RoundPlan {
    pub fn run(&self, fleet: &Fleet, huey: &Huey, rng: &mut Rng) -> Result<Round> {
        let before = remains::ended(huey)?;
        let ticks =
            Entry::new("ticks", app::tick::task(self.number), Rule::every(Duration::from_secs(1)));
        huey.schedule().save(ticks.missed(Missed::CatchUp(1000)))?;
        let oversized = self.enqueue_oversized(huey)?;
        let Produced { accepted, mut graphs, sagas } =
            self.produce_under_faults(fleet, huey, rng)?;

        progress::await_backlog(huey)?;
        graphs.iter_mut().try_for_each(Driven::complete)?;
        huey.schedule().remove("ticks")?;
        let storage = huey::storage::open(fleet.url_of(AUDITOR), huey.name())?;
        persistently(|| remains::no_task(huey, &*storage))?;
        Ok(Round {
            accepted,
            graphs,
            sagas,
            runs: ledger::read(fleet.directory.path(), self.number)?,
            counted: remains::ended(huey)? - before,
            records: remains::take_records(huey)?,
            is_calm: self.faults == 0,
            is_mixed: self.upgrade_in.is_some_and(|last| (1..=last).contains(&self.number)),
            oversized,
        })
    }

    /// The time over which the calls and the faults are spread.
    fn time(&self) -> Duration {
        (faults::GAP * self.faults as u32).max(app::LEASE * 2)
    }

    /// Returns the ids of the tasks. They start half a round apart.
    fn enqueue_oversized(&self, huey: &Huey) -> Result<Vec<String>> {
        let enqueue = |nth| {
            let tag = Tag { round: self.number, number: self.calls + nth };
            let call = app::oversized::task(tag).delay(self.time() * nth as u32 / 2);
            Ok(huey.enqueue(call)?.id().to_string())
        };
        (0..self.oversized_results).map(enqueue).collect()
    }

    fn produce_under_faults(&self, fleet: &Fleet, huey: &Huey, rng: &mut Rng) -> Result<Produced> {
        let (round, time) = (self.number, self.time());
        let tags = Vec::from_iter((0..self.calls).map(|number| Tag { round, number }));
        let connect = |producer| app::builder(fleet.url_of(CONSUMERS.len() + producer)).build();
        let (calm_since, is_over) = (&OnceLock::new(), &OnceLock::new());
        thread::scope(|scope| {
            let start = |(number, tags)| {
                let rng = rng.fork();
                scope.spawn(move || produce::produce(&connect(number)?, rng, tags, self.load, time))
            };
            let shares = tags.chunks(tags.len().div_ceil(PRODUCERS));
            let producers = Vec::from_iter(shares.enumerate().map(start));
            let (graph_rng, saga_rng) = (rng.fork(), rng.fork());
            let graphs = scope.spawn(move || graphs::drive(&connect(0)?, graph_rng, round, time));
            let sagas = scope.spawn(move || sagas::drive(&connect(1)?, saga_rng, round, time));
            let watch = |consumer| {
                scope.spawn(move || {
                    progress::watch(huey, consumer, calm_since, || is_over.get().is_some())
                })
            };
            let watchers = Vec::from_iter((0..CONSUMERS.len()).map(watch));
            let upgrade = (self.upgrade_in == Some(round)).then(|| {
                scope.spawn(move || {
                    thread::sleep(time / 2);
                    upgrade::upgrade(fleet, huey)
                })
            });

            let inflicted = faults::inflict(fleet, rng.fork(), self.faults);
            let upgraded = upgrade.map_or(Ok(()), join);
            calm_since.get_or_init(Instant::now);
            let accepted = Vec::from_iter(producers.into_iter().map(join));
            // The watchers must be told to stop before any error is returned.
            is_over.get_or_init(|| ());
            inflicted.and(upgraded)?;
            watchers.into_iter().try_for_each(join)?;
            let accepted = accepted.into_iter().collect::<Result<Vec<_>>>()?;
            Ok(Produced {
                accepted: accepted.into_iter().flatten().collect(),
                graphs: join(graphs)?,
                sagas: join(sagas)?,
            })
        })
    }
}
