//! apalis as a peer. `benches/src/peers.rs` describes the command line.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use apalis::prelude::*;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{PgPool, SqlitePool};

const BATCH: usize = 1000;

static FIRST: OnceLock<Instant> = OnceLock::new();
static SUM: AtomicU64 = AtomicU64::new(0);

fn micros() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64
}

async fn no_op((n, sent): (u64, u64)) {
    FIRST.get_or_init(Instant::now);
    SUM.fetch_add(n, SeqCst);
    if n == 0 {
        println!("latency {}", micros() - sent);
    }
}

/// A polling interval that is always armed again. apalis's own is not when Redis answers at once,
/// and the worker then sleeps until its next heartbeat, 30 seconds later.
struct Ticks(tokio::time::Interval);

impl PollStrategy for Ticks {
    fn poll_drive(&mut self, cx: &mut Context<'_>, _: &PollSnapshot) -> Poll<Option<()>> {
        while self.0.poll_tick(cx).is_ready() {}
        Poll::Pending
    }
}

/// This is a macro because each storage is a different type.
/// `$unacknowledged` counts the tasks not yet known to be done.
macro_rules! play {
    ($verb:expr, $count:expr, $storage:expr, $serving:expr, $unacknowledged:expr) => {{
        let (mut storage, started) = ($storage, Instant::now());
        let worker = || {
            let worker = WorkerBuilder::new("peer").backend($serving).concurrency(BATCH);
            worker.build(no_op).run()
        };
        match $verb {
            "bulk" => {
                for numbers in Vec::from_iter(1..=$count).chunks(BATCH) {
                    storage.push_bulk(numbers.iter().map(|n| (*n, *n)).collect()).await?;
                }
                println!("seconds {}", started.elapsed().as_secs_f64());
            }
            "single" => {
                for n in 1..=$count {
                    storage.push((n, n)).await?;
                }
                println!("seconds {}", started.elapsed().as_secs_f64());
            }
            "ping" => {
                for n in 0..$count {
                    storage.push((0, micros())).await?;
                    tokio::time::sleep(Duration::from_millis(10 + n * 7 % 23)).await;
                }
            }
            "work" => {
                println!("ready");
                worker().await?;
            }
            _ => {
                let drained = async {
                    while SUM.load(SeqCst) < $count * ($count + 1) / 2 || $unacknowledged > 0 {
                        tokio::time::sleep(Duration::from_millis(2)).await;
                    }
                    Ok::<_, BoxDynError>(())
                };
                tokio::select! {
                    ended = worker() => return Err(format!("the worker ended: {ended:?}").into()),
                    drained = drained => drained?,
                }
                let seconds = FIRST.get().ok_or("nothing ran")?.elapsed().as_secs_f64();
                println!("sum {}\nseconds {seconds}", SUM.load(SeqCst));
            }
        }
        std::process::exit(0)
    }};
}

#[tokio::main]
async fn main() -> Result<(), BoxDynError> {
    let [_, verb, url, count] = &Vec::from_iter(std::env::args())[..] else {
        return Err("give a verb, a URL and a count".into());
    };
    let count: u64 = count.parse()?;
    let poll = Duration::from_millis(if verb == "work" { 10 } else { 100 });
    if url.starts_with("redis") {
        let config = apalis_redis::Config::default().batch_size(BATCH).lock_tasks(false);
        let (mut redis, done) = (apalis_redis::connect(&**url).await?, config.done_jobs_set());
        let storage = apalis_redis::RedisStorage::new(redis.clone()).with_config(config);
        let serving = storage.clone();
        play!(
            &**verb,
            count,
            storage,
            serving.clone().poll_with_strategy(Ticks(tokio::time::interval(poll))),
            { count - redis::cmd("SCARD").arg(&done).query_async::<u64>(&mut redis).await? }
        )
    } else if url.starts_with("postgres") {
        let pool = PgPool::connect(url).await?;
        apalis_postgres::PostgresStorage::setup(&pool).await?;
        let config = apalis_postgres::Config::default().batch_size(BATCH).lock_tasks(false);
        let storage = || apalis_postgres::PostgresStorage::new(&pool).with_config(config.clone());
        let left =
            "SELECT count(*) FROM apalis.jobs WHERE status IN ('Pending', 'Queued', 'Running')";
        play!(&**verb, count, storage(), storage().with_pubsub().poll_with_interval(poll), {
            sqlx::query_scalar::<_, i64>(left).fetch_one(&pool).await?
        })
    } else {
        let options = url.parse::<SqliteConnectOptions>()?.create_if_missing(true);
        let options = options.journal_mode(SqliteJournalMode::Wal);
        // apalis's set-up switches syncing off on its connection, so the set-up gets its own pool.
        let pool = SqlitePool::connect_with(options.clone()).await?;
        apalis_sqlite::SqliteStorage::setup(&pool).await?;
        pool.close().await;
        let options = options.synchronous(SqliteSynchronous::Full).pragma("cache_size", "64000");
        let pool = SqlitePool::connect_with(options).await?;
        let config = apalis_sqlite::Config::default().batch_size(BATCH).lock_tasks(false);
        let storage = || apalis_sqlite::SqliteStorage::new(&pool).with_config(config.clone());
        let left = "SELECT count(*) FROM Jobs WHERE status IN ('Pending', 'Queued', 'Running')";
        play!(&**verb, count, storage(), storage().poll_with_interval(poll), {
            sqlx::query_scalar::<_, i64>(left).fetch_one(&pool).await?
        })
    }
}
