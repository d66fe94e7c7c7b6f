//! Starting and stopping a consumer from code.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Receiver, bounded};
use huey::internal::{Scheduler, Source};
use huey::{Huey, RedBeat};

use crate::master::{Ended, Master};
use crate::settings::Settings;
use crate::shared::{Shared, spawn};
use crate::{Error, Kind, Result, lease, metrics};

/// How long running tasks get when nobody has said: inside the ten seconds that Docker allows.
pub(crate) const GRACE: Duration = Duration::from_secs(8);

/// A consumer inside an application, on any storage, `memory://` included.
///
/// ```
/// # #[huey::task] fn add(a: i64, b: i64) -> i64 { a + b }
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let huey = huey::Huey::builder("my-app").storage("memory://").build()?;
/// let consumer = huey_consumer::Consumer::new(&huey).workers(4).spawn()?;
/// assert_eq!(huey.enqueue(add::task(1, 2))?.wait(std::time::Duration::from_secs(60))?, 3);
/// consumer.stop()?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Consumer {
    huey: Huey,
    pub(crate) settings: Settings,
}

impl Consumer {
    /// A consumer of every queue, with one worker thread and a scheduler.
    pub fn new(huey: &Huey) -> Self {
        Self { huey: huey.clone(), settings: Settings::default() }
    }

    /// How many tasks run at once. With none, it only schedules.
    pub fn workers(mut self, workers: usize) -> Self {
        self.settings.workers = workers;
        self
    }

    /// What the workers are.
    pub fn kind(mut self, kind: Kind) -> Self {
        self.settings.kind = kind;
        self
    }

    /// Whether it enqueues periodic tasks.
    pub fn periodic(mut self, periodic: bool) -> Self {
        self.settings.periodic = periodic;
        self
    }

    /// Fires RedBeat's entries too, unless it is not [periodic](Self::periodic).
    pub fn redbeat(mut self, redbeat: RedBeat) -> Self {
        self.settings.redbeat = Some(redbeat);
        self
    }

    /// Serves only these queues, each only while those before it are empty.
    pub fn queues(mut self, queues: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.settings.queues = queues.into_iter().map(|queue| (queue.into(), None)).collect();
        self
    }

    /// Serves only these queues, taking tasks from them in proportion to their weights.
    pub fn weighted_queues(
        mut self,
        queues: impl IntoIterator<Item = (impl Into<String>, u32)>,
    ) -> Self {
        let weighted = queues.into_iter().map(|(queue, weight)| (queue.into(), Some(weight)));
        self.settings.queues = weighted.collect();
        self
    }

    /// Whether it stops by itself once nothing that it could run is due or running.
    pub fn burst(mut self, burst: bool) -> Self {
        self.settings.burst = burst;
        self
    }

    /// How long after its last sign of life others take its tasks: 15 seconds by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// Serves `/metrics`, `/healthz` and `/readyz` on this address, with no login.
    pub fn metrics(mut self, address: std::net::SocketAddr) -> Self {
        self.settings.metrics = Some(address);
        self
    }

    /// Starts it on threads of its own, and returns once it can run tasks.
    pub fn spawn(self) -> Result<Running> {
        if self.settings.kind == Kind::Process {
            self.check()?;
            return Err(Error::new(
                "worker processes start this program again with its command line, so they need \
                 huey_consumer::main! or huey_consumer::Args",
            ));
        }
        let running = self.start()?;
        match running.ready.recv() {
            Ok(()) => Ok(running),
            Err(_) => Err(running.wait().err().unwrap_or(Error::new("the consumer did not start"))),
        }
    }

    fn check(&self) -> Result<()> {
        self.settings.check()?;
        self.huey.registry().check()?;
        Scheduler::new(&self.huey)?;
        self.settings.redbeat.iter().try_for_each(|it| Source::new(&self.huey, it).map(drop))?;
        if self.settings.kind == Kind::Process && is_in_memory(&self.huey) {
            return Err(Error::new(
                "memory:// lives in one process, so worker processes could not reach it; \
                 use -k thread or -k async, or another storage",
            ));
        }
        Ok(())
    }

    /// Starts it without waiting for its workers.
    pub(crate) fn start(self) -> Result<Running> {
        self.check()?;

        let (shared, inboxes) = Shared::new(self.huey, self.settings);
        let metrics = shared.settings.metrics.map(|it| metrics::serve(&shared, it)).transpose()?;
        lease::take(&shared)?;
        announce(&shared);
        let (is_ready, ready) = bounded(1);
        let (alive, ended) = bounded(0);
        let master = Master::new(shared.clone(), is_ready);
        let master = spawn("huey-master", move || {
            let _alive = (metrics, alive);
            master.run(inboxes)
        })?;
        Ok(Running { shared, master: Some(master), ready, ended })
    }
}

pub(crate) fn is_in_memory(huey: &Huey) -> bool {
    huey.link().storage().to_string() == "memory://"
}

/// The start-up banner.
fn announce(shared: &Shared) {
    let Shared { huey, settings, name, .. } = shared;
    let queues = settings.queues.iter().map(|(queue, weight)| match weight {
        Some(weight) => format!("{queue}={weight}"),
        None => queue.clone(),
    });
    let queues = queues.reduce(|all, next| all + "," + &next).unwrap_or("all".into());
    let kind = settings.kind.name();
    let signed = huey.sealing();
    tracing::info!("consumer {name} of {}", huey.name());
    tracing::info!("storage: {}, {signed}", huey.link().storage());
    tracing::info!("workers: {} {kind}; queues: {queues}", settings.workers);
    huey.registry().tasks().iter().for_each(|task| tracing::info!("task: {}", task.name));
    let off = if settings.periodic { "" } else { ", not scheduled here" };
    for entry in huey.schedule().in_code().unwrap_or_default() {
        tracing::info!("schedule: {} ({}{off})", entry.name, entry.rule);
    }
    huey.link().storage().warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
}

/// A consumer that has started. Dropping it stops it, and gives running tasks eight seconds.
#[must_use = "the consumer stops when this is dropped"]
pub struct Running {
    pub(crate) shared: Arc<Shared>,
    master: Option<JoinHandle<Result<Ended>>>,
    /// Gets a message when a worker can run tasks.
    pub(crate) ready: Receiver<()>,
    /// Disconnects when the master has ended.
    pub(crate) ended: Receiver<()>,
}

impl Running {
    /// Stops claiming, and waits for the running tasks however long they take.
    pub fn stop(self) -> Result<()> {
        self.shared.stop(None);
        self.wait()
    }

    /// Stops claiming, and hands back the tasks that are still running after `grace`. A thread
    /// cannot be killed, so a sync task goes on until it sees that it is cancelled.
    pub fn stop_within(self, grace: Duration) -> Result<()> {
        self.shared.stop(Some(grace));
        self.wait()
    }

    /// Waits until it stops by itself, as a [burst](Consumer::burst) does.
    pub fn wait(mut self) -> Result<()> {
        self.join().map(drop)
    }

    pub(crate) fn join(&mut self) -> Result<Ended> {
        let Some(master) = self.master.take() else { return Ok(Ended::Stopped) };
        master.join().unwrap_or_else(|_| Err(Error::new("the master panicked")))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shared.stop(Some(GRACE));
        if let Err(error) = self.join() {
            tracing::error!(%error, "the consumer did not stop cleanly");
        }
    }
}

impl std::fmt::Debug for Running {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Running").field(&self.shared.name).finish()
    }
}
