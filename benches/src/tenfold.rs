//! Each feature at its usual size and at ten times that: the time for one item, and the consumer's memory.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use huey::{Context, Graph, Huey, task};

use crate::app::no_op;
use crate::harness::{Harness, printed};

/// The file storage is left out, because its memory grows with its contents by design.
pub const STORAGES: [&str; 3] = ["redis", "postgres", "sqlite"];

pub struct Feature {
    pub name: &'static str,
    pub usual_size: u64,
    /// Enqueues work of the given size.
    enqueue: fn(&Huey, u64) -> huey::Result<()>,
}

pub const FEATURES: [Feature; 10] = [
    Feature {
        name: "Tasks of one ordered key",
        usual_size: 500,
        enqueue: |huey, size| enqueue_each(huey, size, |call, _| call.ordered_key("key")),
    },
    Feature {
        name: "Ordered keys, with two tasks each",
        usual_size: 5000,
        enqueue: |huey, size| {
            enqueue_each(huey, 2 * size, |call, n| call.ordered_key((n / 2).to_string()))
        },
    },
    Feature {
        name: "Tenants, with two tasks each",
        usual_size: 5000,
        enqueue: |huey, size| {
            enqueue_each(huey, 2 * size, |call, n| call.fair_key((n / 2).to_string()))
        },
    },
    Feature {
        name: "Items of batches",
        usual_size: 20_000,
        enqueue: |huey, size| huey.enqueue_all(batch::map(0..size)).map(drop),
    },
    Feature {
        name: "Tags, with one task each",
        usual_size: 10_000,
        enqueue: |huey, size| enqueue_each(huey, size, |call, n| call.tag(n.to_string())),
    },
    Feature {
        name: "Steps of a graph that follow one",
        usual_size: 10_000,
        enqueue: |huey, size| {
            let mut graph = Graph::new();
            let first = graph.add(no_op::task(0, 0));
            let middle = Vec::from_iter((0..size).map(|n| graph.after(first, no_op::task(n, n))));
            let last = graph.after(middle, no_op::task(0, 0));
            huey.enqueue(graph.ending_with(last)).map(drop)
        },
    },
    Feature {
        name: "Steps of one durable task",
        usual_size: 1000,
        enqueue: |huey, size| huey.enqueue(steps::task(size)).map(drop),
    },
    Feature {
        name: "Checkpoints of one task",
        usual_size: 1000,
        enqueue: |huey, size| huey.enqueue(checkpoints::task(size)).map(drop),
    },
    Feature {
        name: "Signals to one task",
        usual_size: 1000,
        enqueue: |huey, size| {
            let handle = huey.enqueue(signals::task(size))?;
            (0..size).try_for_each(|n| huey.signal(handle.id(), "number", &n).map(drop))
        },
    },
    Feature {
        name: "Tasks that each call another",
        usual_size: 3000,
        enqueue: |huey, size| huey.enqueue_all(caller::map(0..size)).map(drop),
    },
];

#[task(batch = 100)]
fn batch(items: Vec<u64>) {
    items.into_iter().for_each(|n| no_op(n, n));
}

#[task]
fn steps(ctx: &Context, count: u64) -> huey::Result<()> {
    (0..count).try_for_each(|n| ctx.step("step", || anyhow::Ok(n)).map(drop))
}

#[task]
fn checkpoints(ctx: &Context, count: u64) -> huey::Result<()> {
    (0..count).try_for_each(|n| ctx.checkpoint(&n))
}

#[task]
fn signals(ctx: &Context, count: u64) -> Result<()> {
    for n in 0..count {
        ensure!(ctx.wait_for_signal("number", Duration::ZERO)? == Some(n), "a signal is missing");
    }
    Ok(())
}

#[task]
fn caller(ctx: &Context, n: u64) -> huey::Result<()> {
    ctx.call("call", no_op::task(n, n))
}

/// Enqueues `count` plain tasks, each as `change` has changed it.
fn enqueue_each(
    huey: &Huey,
    count: u64,
    change: fn(huey::Call<()>, u64) -> huey::Call<()>,
) -> huey::Result<()> {
    huey.enqueue_all((0..count).map(|n| change(no_op::task(n, n), n))).map(drop)
}

impl Feature {
    /// For each storage, the time for an item at ten times the usual size, divided by that at the usual size. Those are
    /// followed by the most megabytes that a consumer has needed at each size.
    pub fn measure(&self, storages: &[&str]) -> Result<Vec<f64>> {
        let (mut figures, mut megabytes) = (Vec::new(), [0.0_f64; 2]);
        for storage in storages {
            let (usual, large) = (self.run(storage, 1)?, self.run(storage, 10)?);
            figures.push(large.0 / usual.0 / 10.0);
            megabytes = [megabytes[0].max(usual.1), megabytes[1].max(large.1)];
        }
        figures.extend(megabytes);
        Ok(figures)
    }

    /// Returns the seconds from the first enqueue until the consumer has exited, and its peak megabytes.
    fn run(&self, storage: &str, times: u64) -> Result<(f64, f64)> {
        let harness = Harness::new(storage)?;
        let started = Instant::now();
        (self.enqueue)(&harness.huey, times * self.usual_size)?;
        let output = harness.spawn("--burst -q -w 4")?.succeeds();
        let (seconds, stats) = (started.elapsed().as_secs_f64(), harness.huey.stats()?);
        let others = stats.pending + stats.scheduled + stats.waiting + stats.running + stats.failed;
        ensure!(stats.completed > 0 && others == 0, "{} has left {stats:?}", self.name);
        Ok((seconds, printed(&output, "peak").sum()))
    }
}
