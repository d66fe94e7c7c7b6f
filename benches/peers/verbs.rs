//! The command line that `benches/src/peers.rs` describes, shared by several Rust peers so that
//! they are timed alike.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A task's number, and the time at which it was sent if the number is zero.
pub type Task = (u64, u64);

/// How many tasks one bulk enqueue holds.
const BULK_SIZE: usize = 1000;

static FIRST_START: OnceLock<Instant> = OnceLock::new();
static SUM: AtomicU64 = AtomicU64::new(0);

/// A queue whose worker calls [`no_op`] for each task.
pub trait Peer: Sized {
    /// Connects, and creates the tables if there are any. This is not timed.
    async fn connect(url: &str) -> Result<Self>;
    async fn enqueue(&self, task: Task) -> Result;
    async fn enqueue_all(&self, tasks: &[Task]) -> Result;
    /// Sets the worker up, prints `ready`, and runs it. This returns only if the worker fails.
    async fn work(&self) -> Result;
    /// Asks the storage whether all of the `count` tasks have been acknowledged.
    async fn is_drained(&self, count: u64) -> Result<bool>;
}

pub fn no_op((n, sent): Task) {
    FIRST_START.get_or_init(Instant::now);
    SUM.fetch_add(n, SeqCst);
    if n == 0 {
        println!("latency {}", micros() - sent);
    }
}

fn micros() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

/// Carries out the verb in the last three arguments. A peer's own flags come before those.
pub async fn run<P: Peer>() -> Result {
    let [_, .., verb, url, count] = &Vec::from_iter(std::env::args())[..] else {
        return Err("give a verb, a URL and a count".into());
    };
    let count: u64 = count.parse()?;
    let peer = P::connect(url).await?;
    let tasks = Vec::from_iter((1..=count).map(|n| (n, n)));
    let started = Instant::now();
    match verb.as_str() {
        "bulk" => {
            for chunk in tasks.chunks(BULK_SIZE) {
                peer.enqueue_all(chunk).await?;
            }
            println!("seconds {}", started.elapsed().as_secs_f64());
        }
        "single" => {
            for task in tasks {
                peer.enqueue(task).await?;
            }
            println!("seconds {}", started.elapsed().as_secs_f64());
        }
        "ping" => {
            for n in 0..count {
                peer.enqueue((0, micros())).await?;
                tokio::time::sleep(Duration::from_millis(10 + n * 7 % 23)).await;
            }
        }
        "work" => peer.work().await?,
        "drain" => {
            let drained = tokio::select! {
                ended = peer.work() => return Err(format!("the worker ended: {ended:?}").into()),
                drained = wait_until_drained(&peer, count) => drained?,
            };
            let first_start = *FIRST_START.get().ok_or("nothing ran")?;
            println!("sum {}", SUM.load(SeqCst));
            println!("seconds {}", (drained - first_start).as_secs_f64());
        }
        _ => return Err(format!("there is no verb {verb}").into()),
    }
    std::process::exit(0)
}

/// Returns the time at which the storage was asked and found drained, so that the time it takes to
/// answer does not count against the peer.
async fn wait_until_drained(peer: &impl Peer, count: u64) -> Result<Instant> {
    loop {
        let asked = Instant::now();
        if SUM.load(SeqCst) >= count * (count + 1) / 2 && peer.is_drained(count).await? {
            return Ok(asked);
        }
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
