//! The Rust `graphile_worker` as a peer. It deletes a task that succeeds, and keeps no outcome.

#[path = "../../verbs.rs"]
mod verbs;

use std::time::Duration;

use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, Worker, WorkerContext,
    WorkerOptions, WorkerUtils,
};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use verbs::{Peer, Result, Task};

#[derive(Clone, Serialize, Deserialize)]
struct NoOp(Task);

impl TaskHandler for NoOp {
    const IDENTIFIER: &'static str = "no_op";

    async fn run(self, _: WorkerContext) -> impl IntoTaskHandlerResult {
        verbs::no_op(self.0);
    }
}

struct Graphile {
    pool: PgPool,
    worker: Worker,
    utils: WorkerUtils,
}

impl Peer for Graphile {
    async fn connect(url: &str) -> Result<Self> {
        // By default, sqlx spends a round trip on testing a connection before each use.
        let pool = PgPoolOptions::new().max_connections(20).test_before_acquire(false);
        let pool = pool.connect(url).await?;
        let local_queue = LocalQueueConfig::default().with_size(5000);
        let worker = WorkerOptions::default()
            .pg_pool(pool.clone())
            .define_job::<NoOp>()
            .concurrency(24)
            .local_queue(local_queue)
            .complete_job_batch_delay(Duration::from_millis(1))
            .listen_os_shutdown_signals(false)
            .init()
            .await?;
        Ok(Self { pool, utils: worker.create_utils(), worker })
    }

    async fn enqueue(&self, task: Task) -> Result {
        self.utils.add_job(NoOp(task), JobSpec::default()).await?;
        Ok(())
    }

    async fn enqueue_all(&self, tasks: &[Task]) -> Result {
        let spec = JobSpec::default();
        let jobs = Vec::from_iter(tasks.iter().map(|task| (NoOp(*task), &spec)));
        self.utils.add_jobs(&jobs).await?;
        Ok(())
    }

    async fn work(&self) -> Result {
        println!("ready");
        Ok(self.worker.run().await?)
    }

    async fn is_drained(&self, _: u64) -> Result<bool> {
        let any_left = sqlx::query("SELECT FROM graphile_worker._private_jobs LIMIT 1");
        Ok(any_left.fetch_optional(&self.pool).await?.is_none())
    }
}

#[tokio::main]
async fn main() -> Result {
    verbs::run::<Graphile>().await
}
