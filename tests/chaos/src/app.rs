//! The application under chaos. Each task writes to the ledger, and returns its run's stamp.

use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use huey::{Builder, Context, Huey, task};

use crate::ledger::{self, Stamp, Tag};

pub const LEASE: Duration = Duration::from_secs(2);
/// These two repeat the options of the tasks `limited` and `flaky`, for the audit.
pub const LIMIT: usize = 3;
pub const RETRIES: u32 = 3;
/// Redis, Postgres and SQLite are set up to refuse a record that is larger than this. Redis applies that to a whole commit,
/// and one of a bulk enqueue can have two of the largest arguments.
pub const MAX_STORED_BYTES: usize = 9 << 20;

pub fn builder(url: &str) -> Builder {
    Huey::builder("chaos").storage(url).secret("a secret").enqueue_patience(Duration::MAX)
}

/// The consumer's instance. `--engine` replaces its storage.
pub fn huey() -> huey::Result<Huey> {
    builder("memory://").build()
}

/// Records a run in the ledger. It takes a moment, so that faults interrupt some runs.
fn run(ctx: &Context, tag: Tag, inputs: Vec<Stamp>) -> Stamp {
    let stamp = ledger::start(ctx, tag, inputs);
    std::thread::sleep(Duration::from_micros(stamp % 2000));
    ledger::end(tag, stamp)
}

#[task(name = "plain")]
pub fn plain(ctx: &Context, tag: Tag) -> Stamp {
    run(ctx, tag, Vec::new())
}

#[task(name = "padded")]
pub fn padded(ctx: &Context, tag: Tag, padding: String) -> Stamp {
    run(ctx, tag, vec![padding.len() as u64])
}

#[task(name = "oversized")]
pub fn oversized(ctx: &Context, tag: Tag) -> String {
    run(ctx, tag, Vec::new());
    "x".repeat(MAX_STORED_BYTES + 1)
}

#[task(name = "sleeper")]
pub async fn sleeper(ctx: &Context, tag: Tag, time: Duration) -> Stamp {
    let stamp = ledger::start(ctx, tag, Vec::new());
    ctx.progress(1, 2, "asleep");
    tokio::time::sleep(time).await;
    ledger::end(tag, stamp)
}

/// Its follow-up is given the stamp of the run that enqueued it.
#[task(name = "parent")]
pub fn parent(ctx: &Context, tag: Tag) -> huey::Result<Stamp> {
    let stamp = run(ctx, tag, Vec::new());
    ctx.enqueue(after::task(vec![stamp], tag))?;
    Ok(stamp)
}

/// A follow-up, or a chord's callback.
#[task(name = "after")]
pub fn after(ctx: &Context, inputs: Vec<Stamp>, tag: Tag) -> Stamp {
    run(ctx, tag, inputs)
}

#[task(name = "member")]
pub fn member(ctx: &Context, tag: Tag) -> Stamp {
    run(ctx, tag, Vec::new())
}

#[task(name = "flaky", retries = 3, retry_delay = "20ms")]
pub fn flaky(ctx: &Context, tag: Tag, failures: u32) -> Result<Stamp> {
    let stamp = run(ctx, tag, Vec::new());
    ensure!(ctx.attempt() > failures, "as planned");
    Ok(stamp)
}

#[task(name = "unique", unique_by = ["key"])]
pub fn unique(ctx: &Context, tag: Tag, key: u64) -> Stamp {
    run(ctx, tag, vec![key])
}

#[task(name = "limited", concurrency = 3, rate = "2000/1s")]
pub fn limited(ctx: &Context, tag: Tag) -> Stamp {
    run(ctx, tag, Vec::new())
}

#[task(name = "locked", lock = "chaos", lock_wait)]
pub fn locked(ctx: &Context, tag: Tag) -> Stamp {
    run(ctx, tag, Vec::new())
}

#[task(name = "once", delivery = "at_most_once")]
pub fn once(ctx: &Context, tag: Tag) -> Stamp {
    run(ctx, tag, Vec::new())
}

#[task(name = "ordered", ordered_by = "key", retries = 3, retry_delay = "5ms")]
pub fn ordered(ctx: &Context, tag: Tag, key: u64, failures: u32) -> Result<Stamp> {
    let stamp = run(ctx, tag, vec![key]);
    ensure!(ctx.attempt() > failures, "as planned");
    Ok(stamp)
}

/// Each item has been enqueued with its tag as its id.
#[task(name = "batched", batch = 8, batch_wait = "20ms")]
pub fn batched(ctx: &Context, tags: Vec<Tag>) -> Vec<Stamp> {
    let stamps: Vec<_> = tags.iter().map(|&tag| ledger::start_item(ctx, tag)).collect();
    std::thread::sleep(Duration::from_millis(2));
    tags.into_iter().zip(stamps).map(|(tag, stamp)| ledger::end(tag, stamp)).collect()
}

/// A periodic task. The number in its tag is the time of its tick, in seconds.
#[task(name = "tick")]
pub fn tick(ctx: &Context, round: u32) -> Result<Stamp> {
    let tick = ctx.tick().ok_or_else(|| anyhow::anyhow!("it is no tick"))?;
    let number = tick.duration_since(SystemTime::UNIX_EPOCH)?.as_secs();
    Ok(run(ctx, Tag { round, number }, Vec::new()))
}
