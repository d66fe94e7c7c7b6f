//! A fresh storage, and real consumer processes on it.

use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use huey::storage::Token;
use huey::{Huey, Options};
use huey_test_support::process::Process;
use huey_test_support::servers::Server;
use huey_test_support::until;
use tempfile::TempDir;

use crate::app::no_op;

/// An empty storage.
pub struct FreshStorage {
    pub url: String,
    pub directory: TempDir,
    pub server: Option<Server>,
}

/// An empty storage with an instance on it, on which consumers can be started.
pub struct Harness {
    pub huey: Huey,
    variant: &'static str,
    fresh: FreshStorage,
}

/// The figures of a drain, from the first task's start until the last consumer has committed
/// everything and stopped.
pub struct Burst {
    pub seconds: f64,
    pub rate: f64,
    /// The most resident memory that a process has had.
    pub megabytes: f64,
}

/// The number on each line that starts with `name`.
pub fn printed(output: &str, name: &str) -> impl Iterator<Item = f64> {
    output.lines().filter_map(move |line| line.strip_prefix(name)?.trim().parse().ok())
}

impl FreshStorage {
    pub fn new(storage: &str) -> Result<Self> {
        let directory = TempDir::new()?;
        let server = match storage {
            "redis" => Some(Server::redis()),
            "postgres" => Some(Server::postgres()),
            _ => None,
        };
        // Flush earlier writes now, so that they do not slow the measurement.
        rustix::fs::sync();
        let on_disk = format!("{storage}://{}/tasks", directory.path().display());
        Ok(Self {
            url: server.as_ref().map_or(on_disk, |server| server.url.clone()),
            directory,
            server,
        })
    }

    pub fn log(&self) -> PathBuf {
        self.directory.path().join(format!("log {}", Token::fresh().bits()))
    }
}

impl Deref for Harness {
    type Target = FreshStorage;

    fn deref(&self) -> &FreshStorage {
        &self.fresh
    }
}

impl Harness {
    pub fn new(storage: &str) -> Result<Self> {
        Self::with(storage, "", "")
    }

    /// Makes a harness with these settings appended to the URL, for a variant of the application.
    pub fn with(storage: &str, settings: &str, variant: &'static str) -> Result<Self> {
        let mut fresh = FreshStorage::new(storage)?;
        fresh.url += settings;
        let huey = crate::app::builder(variant, &fresh.url).build()?;
        // The set-up is not what is measured.
        huey.migrate()?;
        Ok(Self { huey, variant, fresh })
    }

    /// A consumer that is ready, and is killed when it is dropped.
    pub fn start(&self, flags: &str) -> Result<Process> {
        Ok(self.spawn(flags)?.ready())
    }

    /// Like [`start`](Self::start), for a consumer that logs no tasks, as those of a drain do not.
    pub fn start_quietly(&self, flags: &str) -> Result<Process> {
        let consumer = self.spawn(&format!("-q {flags}"))?;
        until("a consumer", || self.huey.consumers().is_ok_and(|all| !all.is_empty()));
        Ok(consumer)
    }

    pub fn spawn(&self, words: &str) -> Result<Process> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--engine", &self.url]).args(words.split_whitespace());
        Ok(Process::spawn(command.env("BENCH_VARIANT", self.variant), self.log()))
    }

    /// Enqueues the numbers from 1 in bulk, and gives the rate.
    pub fn fill(&self, tasks: u64, options: &Options) -> Result<f64> {
        let started = Instant::now();
        self.huey.enqueue_all((1..=tasks).map(|n| no_op::task(n, n).options(options.clone())))?;
        Ok(tasks as f64 / started.elapsed().as_secs_f64())
    }

    pub fn fill_and_drain(&self, tasks: u64, options: &Options, flags: &str) -> Result<Burst> {
        self.fill(tasks, options).and_then(|_| self.drain(flags, tasks))
    }

    pub fn drain(&self, flags: &str, tasks: u64) -> Result<Burst> {
        self.drain_with(1, flags, tasks)
    }

    /// Checks that the tasks numbered from 1 have each run, and are stored as completed.
    pub fn drain_with(&self, consumers: usize, flags: &str, tasks: u64) -> Result<Burst> {
        let before = self.huey.stats()?.completed;
        let consumers = (0..consumers).map(|_| self.spawn(&format!("--burst -q {flags}")));
        let output: String =
            consumers.collect::<Result<Vec<_>>>()?.iter_mut().map(Process::succeeds).collect();
        let (sum, completed) =
            (printed(&output, "sum").sum::<f64>(), self.huey.stats()?.completed - before);
        ensure!(
            sum as u64 == tasks * (tasks + 1) / 2 && completed == tasks,
            "not every task ran once:\n{output}"
        );
        let most = |name| printed(&output, name).fold(f64::NAN, f64::max);
        let seconds = (most("ended") - printed(&output, "first").fold(f64::NAN, f64::min)) / 1e6;
        Ok(Burst { seconds, rate: tasks as f64 / seconds, megabytes: most("peak") })
    }
}
