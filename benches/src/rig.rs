//! A fresh storage, and a real consumer process on it.

use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use huey::Huey;
use huey::storage::Token;
use huey_test_support::process::Process;
use huey_test_support::servers::Server;
use tempfile::TempDir;

pub struct Rig {
    pub huey: Huey,
    pub url: String,
    directory: TempDir,
    _server: Option<Server>,
}

/// A consumer's whole life.
pub struct Burst {
    pub seconds: f64,
    /// Those before it was ready, in which the file storage reads its log.
    pub starting: f64,
    /// The most resident memory that its main process was seen with; zero off Linux.
    pub megabytes: f64,
}

impl Rig {
    pub fn new(storage: &str) -> Result<Self> {
        let directory = TempDir::new()?;
        let server = match storage {
            "redis" => Some(Server::redis()),
            "postgres" => Some(Server::postgres()),
            _ => None,
        };
        let on_disk = format!("{storage}://{}/tasks", directory.path().display());
        let url = server.as_ref().map_or(on_disk, |server| server.url.clone());
        let huey = crate::app::builder("bench", &url).build()?;
        // The set-up is not what is measured.
        huey.stats()?;
        Ok(Self { huey, url, directory, _server: server })
    }

    /// A consumer that is ready, and is killed when it is dropped.
    pub fn start(&self, flags: &str) -> Result<Process> {
        let log = self.directory.path().join(format!("log {flags} {}", Token::fresh().bits()));
        Ok(Process::spawn(&mut self.command(flags)?, log).ready())
    }

    fn command(&self, flags: &str) -> Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["--engine", &self.url])
            .args(flags.split_whitespace())
            .env("BENCH_NAME", "bench");
        Ok(command)
    }

    /// Runs a consumer from its start until it has drained the storage and exited, with its log
    /// going to a file, and checks that `count` tasks completed.
    pub fn drain(&self, flags: &str, count: u64) -> Result<Burst> {
        let mut command = self.command(flags)?;
        let log = self.directory.path().join("log");
        command.arg("--burst").stderr(File::create(&log)?);
        let (started, mut megabytes, mut ready) = (Instant::now(), 0.0, None);
        let mut consumer = command.spawn()?;
        while consumer.try_wait()?.is_none() {
            megabytes = peak_megabytes(consumer.id()).unwrap_or(megabytes);
            if ready.is_none() && fs::read_to_string(&log)?.contains("ready") {
                ready = Some(started.elapsed().as_secs_f64());
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        let (seconds, stats) = (started.elapsed().as_secs_f64(), self.huey.stats()?);
        ensure!(consumer.wait()?.success(), "the consumer failed");
        ensure!(stats.completed == count, "{count} tasks were enqueued, and then {stats:?}");
        let starting = ready.context("the consumer ended before it was seen to be ready")?;
        Ok(Burst { seconds, starting, megabytes })
    }
}

fn peak_megabytes(pid: u32) -> Option<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kilobytes = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
    Some(kilobytes.parse::<f64>().ok()? / 1024.0)
}

/// The processor time that a process's threads have had; zero off Linux.
pub fn cpu_seconds(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let times =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    times.filter_map(|time| time.split(' ').next()?.parse::<f64>().ok()).sum::<f64>() / 1e9
}
