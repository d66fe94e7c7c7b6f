//! The application that is measured.

use std::time::Duration;

use huey::{Builder, Context, Huey, task};

pub fn builder(name: &str, url: &str) -> Builder {
    Huey::builder(name).storage(url).tasks([no_op::DEF, nap::DEF, count::DEF, stall::DEF])
}

/// For the consumer, which gets its storage from `--engine`.
pub fn huey() -> anyhow::Result<Huey> {
    Ok(builder(&std::env::var("BENCH_NAME")?, "memory://").build()?)
}

#[task]
pub fn no_op(a: u64, b: u64) {
    std::hint::black_box((a, b));
}

#[task]
pub async fn nap() {
    tokio::time::sleep(Duration::from_secs(1)).await;
}

#[task]
pub fn count(results: Vec<()>) -> usize {
    results.len()
}

/// Says which process runs it, and goes on until it is revoked.
#[task]
pub async fn stall(ctx: &Context) -> huey::Result<()> {
    ctx.huey().value("process").set_async(&std::process::id()).await?;
    ctx.cancelled().await;
    Ok(())
}
