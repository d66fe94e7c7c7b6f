//! Counts what this consumer has run since it started, for Prometheus.

use huey::Huey;
use huey::internal::{Core, Sample};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

const BUCKETS: [f64; 14] =
    [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0];

pub(crate) type Labels<const N: usize> = [(&'static str, String); N];
type Times = Family<Labels<1>, Histogram>;

pub(crate) fn label(name: &'static str, value: &str) -> (&'static str, String) {
    (name, value.into())
}

/// Clones share their counts.
#[derive(Clone)]
pub(crate) struct Meters {
    outcomes: Family<Labels<2>, Counter>,
    waits: Times,
    runs: Times,
}

impl Meters {
    pub fn new() -> Self {
        let times = || Times::new_with_constructor(|| Histogram::new(BUCKETS));
        Self { outcomes: Family::default(), waits: times(), runs: times() }
    }

    pub fn observe(&self, huey: &Huey, samples: &[Sample]) {
        for same in samples.chunk_by(|a, b| a.outcome == b.outcome && a.task == b.task) {
            // A rejected message can have any name, and each name would be a series for ever.
            let name = huey.registry().get(&same[0].task).map_or("(others)", |task| task.name);
            let labels = [label("task", name), label("outcome", same[0].outcome.name())];
            self.outcomes.get_or_create(&labels).inc_by(same.len() as u64);
            let labels = [label("task", name)];
            let waits = self.waits.get_or_create_owned(&labels);
            let runs = self.runs.get_or_create_owned(&labels);
            for (wait, run) in same.iter().filter_map(|sample| sample.times) {
                waits.observe(wait.as_secs_f64());
                runs.observe(run.as_secs_f64());
            }
        }
    }

    pub(crate) fn register(&self, registry: &mut Registry) {
        registry.register(
            "outcomes",
            "What became of the tasks that this consumer took",
            self.outcomes.clone(),
        );
        registry.register(
            "wait_seconds",
            "From a task's due time to its start",
            self.waits.clone(),
        );
        registry.register("run_seconds", "How long an attempt took", self.runs.clone());
    }
}
