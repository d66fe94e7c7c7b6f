//! A consumer's settings and their defaults.

use std::time::Duration;

use crate::error::{Error, Result};

/// What a consumer's workers are.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// Each worker is a thread.
    #[default]
    Thread,
    /// Each worker is a child process, which can crash or be killed alone. Each is the same program
    /// started again, so only the command line can run these.
    Process,
    /// Tasks on a tokio runtime, thousands at a time. Sync tasks run on its blocking threads.
    Async,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Thread => "thread",
            Self::Process => "process",
            Self::Async => "async",
        }
    }
}

/// How an idle consumer polls for tasks, in case no wake-up arrives.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Poll {
    pub first_pause: Duration,
    pub max_pause: Duration,
    pub factor: f64,
}

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    pub workers: usize,
    pub kind: Kind,
    pub periodic: bool,
    pub redbeat: Option<huey::RedBeat>,
    /// The queues to serve, or all if empty. Without weights, they are served in this order.
    pub queues: Vec<(String, Option<u32>)>,
    pub burst: bool,
    pub lease: Duration,
    pub poll: Poll,
    pub scheduler_interval: Duration,
    /// The longest wait before a dead worker is replaced, or `None` to leave it dead.
    pub restart_within: Option<Duration>,
    pub startup_timeout: Duration,
    /// Whether to flush locks at the start, and which ones to flush besides those that tasks name.
    pub flush_locks: Option<Vec<String>>,
    pub max_tasks: Option<u64>,
    pub max_jobs: Option<u64>,
    pub max_memory: Option<u64>,
    pub memory_limit: Option<u64>,
    /// Where metrics and probes are served.
    pub metrics: Option<std::net::SocketAddr>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            workers: 1,
            kind: Kind::Thread,
            periodic: true,
            redbeat: None,
            queues: Vec::new(),
            burst: false,
            lease: Duration::from_secs(15),
            poll: Poll {
                first_pause: Duration::from_millis(100),
                max_pause: Duration::from_millis(750),
                factor: 1.15,
            },
            scheduler_interval: Duration::from_secs(1),
            restart_within: Some(Duration::from_secs(10)),
            startup_timeout: Duration::from_secs(60),
            flush_locks: None,
            max_tasks: None,
            max_jobs: None,
            max_memory: None,
            memory_limit: None,
            metrics: None,
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        if self.lease < Duration::from_secs(1) {
            return Err(Error::new("the lease must be at least one second"));
        }
        let max = if self.kind == Kind::Async { 1_000_000 } else { 10_000 };
        if self.workers > max {
            return Err(Error::new(format!("there can be at most {max} workers of this kind")));
        }
        if self.memory_limit.is_some() && self.kind != Kind::Process {
            return Err(Error::new(
                "--memory-limit limits a worker process, so it needs -k process",
            ));
        }
        for (queue, weight) in &self.queues {
            huey::internal::util::check_queue(queue)?;
            if *weight == Some(0) {
                return Err(Error::new(format!(
                    "the weight of queue {queue:?} must be at least 1"
                )));
            }
        }
        Ok(())
    }

    /// How often the lease is renewed, and other consumers' leases are looked at.
    pub fn heartbeat(&self) -> Duration {
        (self.lease / 5).min(Duration::from_secs(1))
    }

    /// The one async worker has all the slots.
    pub fn slots_per_worker(&self) -> usize {
        if self.kind == Kind::Async { self.workers } else { 1 }
    }

    pub fn serves(&self, queue: &str) -> bool {
        self.queues.is_empty() || self.queues.iter().any(|(name, _)| name == queue)
    }
}
