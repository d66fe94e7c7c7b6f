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
mod round;
mod sagas;
mod server;
mod threads;
mod upgrade;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use fastrand::Rng;
use huey::Huey;

use self::audit::Findings;
use self::fleet::{AUDITOR, Fleet};
use self::load::Load;
use self::retrying::persistently;
use self::round::RoundPlan;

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
        let plan = RoundPlan {
            number,
            load: Load::of(self.seed, number),
            calls: self.calls,
            // Nothing can make the file storage refuse one value.
            oversized_results: if self.storage == "file" { 0 } else { 2 },
            faults: if number == 0 { 0 } else { self.faults },
            upgrade_in: self.upgrade_in,
        };
        let findings = plan.run(fleet, huey, rng)?.audit()?;
        let storage = huey::storage::open(fleet.url_of(AUDITOR), huey.name())?;
        persistently(|| remains::nothing_else(&*storage))?;
        eprintln!("{} {number}, {:?}: {findings:?}", self.storage, plan.load);
        Ok(findings)
    }

    /// Runs the rounds with faults, and prints their row of the table.
    fn faulty_rounds(&self, fleet: &Fleet, huey: &Huey, rng: &mut Rng) -> Result<()> {
        let (mut all, mut memory) = (Vec::new(), Vec::new());
        for number in 1..=self.rounds {
            all.push(self.audited(fleet, huey, rng, number)?);
            let megabytes = fleet.megabytes()?;
            eprintln!("{} {number}: {megabytes:.0} MB", self.storage);
            memory.push(megabytes);
        }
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
}
