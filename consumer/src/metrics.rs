//! `/metrics`, `/healthz` and `/readyz`. Neither probe calls the storage, and liveness does not
//! depend on it: a restart would not mend an outage, and would lose uncommitted outcomes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use huey::internal::Sample;
use huey::{Huey, TaskState};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::Result;
use crate::http::Server;
use crate::shared::Shared;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const BUCKETS: [f64; 14] =
    [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0];

type Labels<const N: usize> = [(&'static str, String); N];
type Times = Family<Labels<1>, Histogram>;

/// What this consumer has run since it started.
pub(crate) struct Meters {
    outcomes: Family<Labels<2>, Counter>,
    wait: Times,
    run: Times,
}

fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (name, value.into())
}

impl Meters {
    pub fn observe(&self, huey: &Huey, samples: &[Sample]) {
        for same in samples.chunk_by(|a, b| a.outcome == b.outcome && a.task == b.task) {
            // A rejected message can have any name, and each would be a series for ever.
            let task =
                label("task", huey.registry().get(&same[0].task).map_or("(others)", |it| it.name));
            let labels = [task.clone(), label("outcome", same[0].outcome.name())];
            self.outcomes.get_or_create(&labels).inc_by(same.len() as u64);
            let labels = [task];
            let [waits, runs] = [&self.wait, &self.run].map(|it| it.get_or_create_owned(&labels));
            for (wait, run) in same.iter().filter_map(|sample| sample.times) {
                waits.observe(wait.as_secs_f64());
                runs.observe(run.as_secs_f64());
            }
        }
    }
}

pub(crate) fn serve(shared: &Arc<Shared>, address: SocketAddr) -> Result<Server> {
    let times = || Times::new_with_constructor(|| Histogram::new(BUCKETS));
    shared.statistics.meters.get_or_init(|| Meters {
        outcomes: Family::default(),
        wait: times(),
        run: times(),
    });
    let router = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness));
    let server = Server::start(address, router.with_state(shared.clone()))?;
    tracing::info!("metrics: http://{}/metrics", server.address);
    Ok(server)
}

fn verdict(trouble: Option<&str>) -> (StatusCode, String) {
    let status = if trouble.is_some() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    (status, format!("{}\n", trouble.unwrap_or("ok")))
}

async fn liveness(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    verdict((!shared.has_pulse() && !shared.halting.is_set()).then_some("the master hangs"))
}

async fn readiness(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let troubles = [
        (shared.stopping.is_set(), "stopping"),
        (!shared.is_connected(), "the storage is unreachable"),
        (shared.lacks_workers(), "no worker has started"),
    ];
    let stall = shared.stall().map(|why| format!("stalled: {why}"));
    verdict(troubles.into_iter().find(|it| it.0).map(|it| it.1).or(stall.as_deref()))
}

async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    let text = tokio::task::spawn_blocking(move || {
        let mut text = String::new();
        encode(&mut text, &registry(&shared)).ok().map(|()| text)
    });
    let text = text.await.ok().flatten().ok_or(StatusCode::INTERNAL_SERVER_ERROR);
    text.map(|text| ([(header::CONTENT_TYPE, OPEN_METRICS)], text))
}

fn registry(shared: &Shared) -> Registry {
    let mut registry = Registry::with_prefix("huey");
    if let Some(Meters { outcomes, wait, run }) = shared.statistics.meters.get() {
        registry.register(
            "outcomes",
            "What became of the tasks that this consumer took",
            outcomes.clone(),
        );
        registry.register("wait_seconds", "From a task's due time to its start", wait.clone());
        registry.register("run_seconds", "How long an attempt took", run.clone());
    }
    let is_up = shared.is_connected() && register_backlog(&mut registry, &shared.huey).is_ok();
    for (name, help, value) in [
        ("workers", "How many tasks this consumer can run at once", shared.load.slots.load(SeqCst)),
        ("workers_busy", "How many it is running", shared.load.running.load(SeqCst)),
        ("storage_up", "Whether it reaches the storage", is_up.into()),
    ] {
        registry.register(name, help, ConstGauge::new(value as i64));
    }
    registry
}

/// These are the whole instance's, so every consumer gives the same.
fn register_backlog(registry: &mut Registry, huey: &Huey) -> Result<()> {
    let [states, pending, oldest, paused, consumers] =
        [(); 5].map(|()| Family::<Labels<1>, Gauge<f64, AtomicU64>>::default());
    let stats = huey.stats()?;
    for state in TaskState::ALL.iter().filter(|state| !state.is_finished()) {
        states.get_or_create(&[label("state", state.name())]).set(stats.count(*state) as f64);
    }
    for queue in huey.queues()? {
        let labels = [label("queue", &queue.name)];
        pending.get_or_create(&labels).set(queue.pending as f64);
        oldest.get_or_create(&labels).set(queue.oldest.unwrap_or(0.0));
        paused.get_or_create(&labels).set(queue.paused.into());
        consumers.get_or_create(&labels).set(queue.consumers as f64);
    }
    registry.register("tasks", "The instance's unfinished tasks", states);
    registry.register("queue_pending", "A queue's tasks that are due", pending);
    registry.register("queue_oldest_seconds", "How long the oldest has been due", oldest);
    registry.register("queue_paused", "Whether a queue is paused", paused);
    registry.register("queue_consumers", "The live consumers that serve a queue", consumers);
    Ok(())
}
