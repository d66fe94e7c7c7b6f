//! Creates the state that a consumer's threads share, and gives each thread the parts that it uses.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, unbounded};
use huey::Huey;
use huey::internal::Runner;

use crate::identity;
use crate::maintenance::cancellation::CancellationWatcher;
use crate::maintenance::cleaner::Cleaner;
use crate::maintenance::lease::Lease;
use crate::metrics::Sources;
use crate::runtime::completer::Completer;
use crate::runtime::dispatcher::Dispatcher;
use crate::runtime::executor::Executor;
use crate::runtime::workers::pool::Pool;
use crate::runtime::workers::worker::WorkerEnv;
use crate::settings::Settings;
use crate::state::health::Health;
use crate::state::jobs::QueuedJob;
use crate::state::meters::Meters;
use crate::state::shutdown::{Event, Shutdown};
use crate::state::statistics::Statistics;
use crate::state::workload::{CompleterChannels, Workload};

pub(crate) struct Parts {
    pub settings: Arc<Settings>,
    pub runner: Arc<Runner>,
    pub workload: Arc<Workload>,
    pub shutdown: Arc<Shutdown>,
    pub health: Arc<Health>,
    pub statistics: Statistics,
    meters: Option<Meters>,
}

/// The ends of the channels that only one thread holds.
pub(crate) struct Channels {
    pub events: Receiver<Event>,
    pub jobs: Sender<QueuedJob>,
    pub completions: CompleterChannels,
}

impl Parts {
    pub fn new(huey: Huey, settings: Settings) -> (Self, Channels) {
        let (event_sender, events) = unbounded();
        let (workload, jobs, completions) = Workload::new();
        let meters = settings.metrics.map(|_| Meters::new());
        let parts = Self {
            statistics: Statistics::new(huey.clone(), meters.clone()),
            meters,
            runner: Runner::new(huey, identity::fresh_name(), identity::build, Arc::default())
                .into(),
            workload: workload.into(),
            shutdown: Shutdown::new(event_sender).into(),
            health: Health::new(&settings).into(),
            settings: settings.into(),
        };
        (parts, Channels { events, jobs, completions })
    }

    pub(super) fn dispatcher(&self, jobs: Sender<QueuedJob>) -> Dispatcher<'_> {
        Dispatcher::new(
            &self.runner,
            &self.settings,
            &self.workload,
            &self.shutdown,
            &self.health.claiming,
            jobs,
        )
    }

    pub(super) fn pool(&self) -> Pool {
        Pool::new(WorkerEnv {
            settings: self.settings.clone(),
            executor: Executor::new(self.runner.clone(), &self.settings),
            workload: self.workload.clone(),
            shutdown: self.shutdown.clone(),
            health: self.health.clone(),
        })
    }

    pub(super) fn completer(&self) -> Completer<'_> {
        Completer {
            runner: &self.runner,
            workload: &self.workload,
            statistics: &self.statistics,
            activity: &self.health.committing,
            halting: &self.shutdown.halting,
        }
    }

    pub fn lease(&self) -> Lease<'_> {
        Lease {
            runner: &self.runner,
            settings: &self.settings,
            slots: &self.workload.slots,
            health: &self.health,
        }
    }

    pub(super) fn cleaner(&self) -> Cleaner<'_> {
        Cleaner {
            runner: &self.runner,
            heartbeat: self.settings.heartbeat(),
            claims: &self.workload.claims,
            health: &self.health,
            statistics: &self.statistics,
        }
    }

    pub(super) fn cancellation_watcher(&self) -> CancellationWatcher<'_> {
        CancellationWatcher::new(&self.runner, &self.workload, self.settings.heartbeat())
    }

    /// `None` unless the settings ask for metrics.
    pub fn metrics_sources(&self) -> Option<Sources> {
        Some(Sources {
            huey: self.runner.huey().clone(),
            meters: self.meters.clone()?,
            health: self.health.clone(),
            workload: self.workload.clone(),
            shutdown: self.shutdown.clone(),
            has_workers: self.settings.workers > 0,
        })
    }
}
