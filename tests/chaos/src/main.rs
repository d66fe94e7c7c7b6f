//! Runs producers and consumers under seeded faults, and checks the guarantees from a ledger.
//! docs/guarantees.md describes the method. It starts its own servers, and is its own consumer.

mod app;
mod audit;
mod faults;
mod fleet;
mod ledger;
mod produce;
mod remains;

use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use fastrand::Rng;
use huey::{Entry, Huey, Missed, Rule};
use huey_test_support::PATIENCE;

use self::audit::{Findings, Round};
use self::fleet::{CONSUMERS, Fleet, PRODUCERS};
use self::ledger::Tag;

/// How much more memory the later half of the rounds may need than the earlier.
const GROWTH: f64 = 1.25;

#[derive(Parser)]
struct Plan {
    #[arg(value_parser = ["redis", "postgres", "sqlite", "file"])]
    storage: String,
    /// Decides the calls and the faults; the timing is the machine's
    #[arg(long, default_value = "1")]
    seed: u64,
    /// Rounds with faults, after one without
    #[arg(long, default_value = "10")]
    rounds: u32,
    /// In each round
    #[arg(long, default_value = "20000")]
    calls: u64,
    /// In each round
    #[arg(long, default_value = "20")]
    faults: usize,
}

fn main() -> Result<ExitCode> {
    if std::env::var_os("CHAOS_CONSUMER").is_some() {
        return Ok(huey_consumer::main!(app::huey));
    }
    let plan = Plan::parse();
    let mut fleet = Fleet::start(&plan.storage)?;
    let done = plan.run(&fleet);
    fleet.directory.disable_cleanup(done.is_err());
    let (storage, kept) = (&plan.storage, fleet.directory.path().display());
    done.with_context(|| format!("{storage} with seed {}; the logs are in {kept}", plan.seed))?;
    Ok(ExitCode::SUCCESS)
}

impl Plan {
    fn run(&self, fleet: &Fleet) -> Result<()> {
        let (huey, mut rng) = (app::builder(&fleet.url).build()?, Rng::with_seed(self.seed));
        let (mut tasks, mut all, mut memory) = (0, Findings::default(), Vec::new());
        for number in 0..=self.rounds {
            let round = self.round(fleet, &huey, &mut rng, number)?;
            let Findings { repeats, crashed } = round.audit()?;
            let storage = huey::storage::open(&fleet.url, huey.name())?;
            patiently(|| remains::nothing_else(&*storage))?;
            let (ended, megabytes) = (round.records.len(), fleet.megabytes()?);
            eprintln!(
                "{} {number}: {ended} tasks, {repeats} repeats, {megabytes:.0} MB",
                self.storage
            );
            if number > 0 {
                (tasks, all.repeats, all.crashed) =
                    (tasks + ended, all.repeats + repeats, all.crashed + crashed);
                memory.push(megabytes);
            }
        }
        fleet.stop()?;
        let (earlier, later) = memory.split_at(memory.len().div_ceil(2));
        let [earlier, later] = [earlier, later].map(|it| it.iter().copied().fold(0.0, f64::max));
        ensure!(later <= earlier * GROWTH, "a consumer's memory grows: {memory:.0?} MB");
        println!(
            "| {} | {tasks} | {} | {} | {} | {earlier:.0} | {later:.0} |",
            self.storage,
            self.faults * self.rounds as usize,
            all.repeats,
            all.crashed,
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
        let accepted = thread::scope(|scope| {
            let start = |(number, tags)| {
                let (url, rng) = (fleet.url_of(CONSUMERS.len() + number), rng.fork());
                scope.spawn(move || produce::produce(&app::builder(&url).build()?, rng, tags, time))
            };
            let shares = tags.chunks(tags.len().div_ceil(PRODUCERS));
            let producers: Vec<_> = shares.enumerate().map(start).collect();
            faults::inflict(fleet, rng.fork(), faults)?;
            let accepted = producers.into_iter().map(|it| it.join().expect("it does not panic"));
            accepted.collect::<Result<Vec<_>>>()
        })?;

        huey.schedule().remove("ticks")?;
        let storage = huey::storage::open(&fleet.url, huey.name())?;
        patiently(|| remains::no_task(huey, &*storage))?;
        Ok(Round {
            accepted: accepted.into_iter().flatten().collect(),
            runs: ledger::read(fleet.directory.path(), round)?,
            counted: remains::ended(huey)? - before,
            records: remains::take_records(huey)?,
            is_calm: faults == 0,
        })
    }
}

/// Tries until a check passes, and gives its last error if it never does.
fn patiently(check: impl Fn() -> Result<()>) -> Result<()> {
    let started = Instant::now();
    loop {
        match check() {
            Err(_) if started.elapsed() < PATIENCE => thread::sleep(Duration::from_millis(100)),
            done => return done,
        }
    }
}
