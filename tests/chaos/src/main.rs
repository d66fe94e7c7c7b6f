//! Runs producers and consumers under seeded faults, and checks the guarantees from a ledger.
//! docs/guarantees.md describes the method. It starts its own servers, and is its own consumer.

mod app;
mod audit;
mod faults;
mod fleet;
mod graphs;
mod ledger;
mod load;
mod produce;
mod progress;
mod remains;
mod retrying;
mod sagas;
mod server;
mod upgrade;

use std::process::ExitCode;
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use fastrand::Rng;
use huey::{Entry, Huey, Missed, Rule};

use self::audit::{Findings, Round};
use self::fleet::{AUDITOR, CONSUMERS, Fleet, PRODUCERS};
use self::ledger::Tag;
use self::load::Load;
use self::retrying::persistently;

/// How much more memory the later half of the rounds may need than the earlier.
const MAX_GROWTH: f64 = 1.25;
/// The round without faults uses the default lease. On a busy machine a short lease runs out by
/// itself, which would be a fault.
const CALM_LEASE: Duration = Duration::from_secs(15);

#[derive(Parser)]
#[command(args_override_self = true)]
struct Plan {
    #[arg(value_parser = ["redis", "postgres", "sqlite", "file"])]
    storage: String,
    /// Decides the calls and the faults; the timing is the machine's
    #[arg(long, default_value = "1")]
    seed: u64,
    /// Rounds with faults, after one without
    #[arg(long, default_value = "25")]
    rounds: u32,
    /// Calls to enqueue in each round
    #[arg(long, default_value = "27000")]
    calls: u64,
    /// Faults in each round
    #[arg(long, default_value = "40")]
    faults: usize,
    /// Start on a storage of the last release, beside its consumers, and upgrade in the middle of this round
    #[arg(long, value_name = "ROUND")]
    upgrade_in: Option<u32>,
}

fn main() -> Result<ExitCode> {
    if std::env::var_os("CHAOS_CONSUMER").is_some() {
        return Ok(huey_consumer::main!(app::huey));
    }
    let plan = Plan::parse();
    let calm = Fleet::start(&plan.storage, CALM_LEASE, false)?;
    plan.with_fleet(calm, |fleet, huey, rng| plan.audited(fleet, huey, rng, 0).map(drop))?;
    let faulty = Fleet::start(&plan.storage, app::LEASE, plan.upgrade_in.is_some())?;
    plan.with_fleet(faulty, |fleet, huey, rng| plan.faulty_rounds(fleet, huey, rng))?;
    Ok(ExitCode::SUCCESS)
}

impl Plan {
    /// Runs `work` on a fleet, and keeps its logs if it fails.
    fn with_fleet(
        &self,
        mut fleet: Fleet,
        work: impl FnOnce(&Fleet, &Huey, &mut Rng) -> Result<()>,
    ) -> Result<()> {
        let (huey, mut rng) =
            (app::builder(fleet.url_of(AUDITOR)).build()?, Rng::with_seed(self.seed));
        let done = work(&fleet, &huey, &mut rng).and_then(|()| fleet.stop());
        fleet.directory.disable_cleanup(done.is_err());
        let (storage, kept) = (&self.storage, fleet.directory.path().display());
        done.with_context(|| format!("{storage} with seed {}; the logs are in {kept}", self.seed))
    }

    fn audited(&self, fleet: &Fleet, huey: &Huey, rng: &mut Rng, number: u32) -> Result<Findings> {
        let findings = self.round(fleet, huey, rng, number)?.audit()?;
        let storage = huey::storage::open(fleet.url_of(AUDITOR), huey.name())?;
        persistently(|| remains::nothing_else(&*storage))?;
        eprintln!("{} {number}, {:?}: {findings:?}", self.storage, Load::of(self.seed, number));
        Ok(findings)
    }

    /// Runs the rounds with faults, and prints their row of the table.
    fn faulty_rounds(&self, fleet: &Fleet, huey: &Huey, rng: &mut Rng) -> Result<()> {
        let (mut all, mut memory) = (Vec::new(), Vec::new());
        for number in 1..=self.rounds {
            all.push(self.audited(fleet, huey, rng, number)?);
            memory.push(fleet.megabytes()?);
        }
        eprintln!("{}: {memory:.0?} MB", self.storage);
        let sum = |figure: fn(&Findings) -> usize| all.iter().map(figure).sum::<usize>();
        let by_release = sum(|it| it.by_release);
        ensure!(
            self.upgrade_in.is_some() == (by_release > 0),
            "the release has run {by_release} tasks"
        );
        let (earlier, later) = memory.split_at(memory.len().div_ceil(2));
        let [earlier, later] = [earlier, later].map(|it| it.iter().copied().fold(0.0, f64::max));
        ensure!(later <= earlier * MAX_GROWTH, "a consumer's memory grows");
        println!(
            "| {} | {} | {} | {} | {} | {earlier:.0} | {later:.0} |",
            self.storage,
            sum(|it| it.tasks),
            self.faults * self.rounds as usize,
            sum(|it| it.repeats),
            sum(|it| it.crashed),
        );
        Ok(())
    }

    /// Produces under faults, lets the consumers finish, and gathers the evidence.
    fn round(&self, fleet: &Fleet, huey: &Huey, rng: &mut Rng, round: u32) -> Result<Round> {
        let (before, faults) = (remains::ended(huey)?, if round == 0 { 0 } else { self.faults });
        let ticks =
            Entry::new("ticks", app::tick::task(round), Rule::every(Duration::from_secs(1)));
        huey.schedule().save(ticks.missed(Missed::CatchUp(1000)))?;

        let time = (faults::GAP * faults as u32).max(app::LEASE * 2);
        let tags = Vec::from_iter((0..self.calls).map(|number| Tag { round, number }));
        // Nothing can make the file storage refuse one value.
        let oversized = (0..if self.storage == "file" { 0 } else { 2 }).map(|nth| {
            let tag = Tag { round, number: self.calls + nth };
            Ok(huey
                .enqueue(app::oversized::task(tag).delay(time * nth as u32 / 2))?
                .id()
                .to_string())
        });
        let oversized = oversized.collect::<Result<_>>()?;
        let (load, calm_since, is_over) =
            (Load::of(self.seed, round), &OnceLock::new(), &OnceLock::new());
        let (accepted, mut graphs, sagas) = thread::scope(|scope| {
            let start = |(number, tags)| {
                let (url, rng) = (fleet.url_of(CONSUMERS.len() + number), rng.fork());
                scope.spawn(move || {
                    produce::produce(&app::builder(url).build()?, rng, tags, load, time)
                })
            };
            let shares = tags.chunks(tags.len().div_ceil(PRODUCERS));
            let producers: Vec<_> = shares.enumerate().map(start).collect();
            let (url, graph_rng) = (fleet.url_of(CONSUMERS.len()), rng.fork());
            let graphs = scope
                .spawn(move || graphs::drive(&app::builder(url).build()?, graph_rng, round, time));
            let (url, saga_rng) = (fleet.url_of(CONSUMERS.len() + 1), rng.fork());
            let sagas = scope
                .spawn(move || sagas::drive(&app::builder(url).build()?, saga_rng, round, time));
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
            let inflicted = faults::inflict(fleet, rng.fork(), faults);
            let upgraded = upgrade.map_or(Ok(()), |it| it.join().expect("it does not panic"));
            calm_since.get_or_init(Instant::now);
            let accepted = Vec::from_iter(producers.into_iter().map(|it| it.join()));
            is_over.get_or_init(|| ());
            inflicted.and(upgraded)?;
            watchers.into_iter().try_for_each(|it| it.join().expect("it does not panic"))?;
            let accepted = accepted.into_iter().map(|it| it.expect("it does not panic"));
            anyhow::Ok((
                accepted.collect::<Result<Vec<_>>>()?,
                graphs.join().expect("it does not panic")?,
                sagas.join().expect("it does not panic")?,
            ))
        })?;

        progress::await_backlog(huey)?;
        graphs.iter_mut().try_for_each(graphs::Driven::complete)?;
        huey.schedule().remove("ticks")?;
        let storage = huey::storage::open(fleet.url_of(AUDITOR), huey.name())?;
        persistently(|| remains::no_task(huey, &*storage))?;
        Ok(Round {
            accepted: accepted.into_iter().flatten().collect(),
            graphs,
            sagas,
            runs: ledger::read(fleet.directory.path(), round)?,
            counted: remains::ended(huey)? - before,
            records: remains::take_records(huey)?,
            is_calm: faults == 0,
            is_mixed: self.upgrade_in.is_some_and(|last| (1..=last).contains(&round)),
            oversized,
        })
    }
}
