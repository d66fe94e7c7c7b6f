//! The application that is measured.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use huey::storage::Time;
use huey::{Builder, Context, Huey, task};

static FIRST: OnceLock<u64> = OnceLock::new();
static SUM: AtomicU64 = AtomicU64::new(0);

pub fn builder(variant: &str, url: &str) -> Builder {
    let builder = Huey::builder("bench").storage(url);
    match variant {
        "signed" => builder.secret("a secret"),
        "no statistics" => builder.statistics(false),
        _ => builder,
    }
}

/// The consumer's instance. `--engine` replaces its storage.
pub fn huey() -> anyhow::Result<Huey> {
    Ok(builder(&std::env::var("BENCH_VARIANT")?, "memory://").build()?)
}

pub fn micros() -> u64 {
    Time::now().micros() as u64
}

/// Prints this process's figures for the benchmark to read. It is called as the process exits.
pub fn report() {
    let (pid, sum) = (std::process::id(), SUM.load(Relaxed));
    println!("ended {}\nsum {sum}\npeak {}", micros(), crate::usage::megabytes(pid, "VmHWM"));
    println!("cpu {}", crate::usage::own_seconds());
    FIRST.get().inspect(|first| println!("first {first}"));
}

/// Does the same work as the task of each peer. If `sent` is a time, it prints its latency.
/// It has a name so that the release stores the same bytes.
#[task(name = "huey_bench::app::no_op")]
pub fn no_op(n: u64, sent: u64) {
    FIRST.get_or_init(micros);
    SUM.fetch_add(n, Relaxed);
    if sent != n {
        println!("latency {}", micros() - sent);
    }
}

#[task]
pub fn heavy(n: u64, text: String) {
    std::hint::black_box(text);
    no_op(n, n);
}

#[task]
pub fn slow(n: u64) {
    no_op(n, n);
    std::thread::sleep(Duration::from_millis(10));
}

#[task(concurrency = 4)]
pub fn four_at_once(n: u64) {
    no_op(n, n);
    std::thread::sleep(Duration::from_millis(5));
}

#[task(rate = "1000000/1h")]
pub fn never_limited(n: u64) {
    no_op(n, n);
}

#[task]
pub async fn nap(n: u64) {
    no_op(n, n);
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
