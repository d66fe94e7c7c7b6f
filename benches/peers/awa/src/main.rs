//! awa as a peer, on its queue storage engine. It records that a task completed, but no result.

#[path = "../../verbs.rs"]
mod verbs;

use std::time::Duration;

use awa::model::insert::params;
use awa::{Client, JobArgs, JobResult, QueueConfig, QueueStorage, QueueStorageConfig};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use verbs::{Peer, Result, Task};

const QUEUE: &str = "default";

/// A completed task is in a batch, or has a row of its own, or has been pruned and added to a total.
const COUNT_COMPLETED: &str = "SELECT (
    (SELECT coalesce(sum(completed_count), 0) FROM awa.receipt_completion_batches)
    + (SELECT count(*) FROM awa.done_entries WHERE state = 'completed')
    + (SELECT coalesce(sum(pruned_completed_count), 0) FROM awa.queue_terminal_rollups)
)::bigint";

#[derive(Serialize, Deserialize, JobArgs)]
struct NoOp {
    task: Task,
}

struct Awa {
    pool: PgPool,
    storage: QueueStorage,
}

impl Peer for Awa {
    async fn connect(url: &str) -> Result<Self> {
        // By default, sqlx spends a round trip on testing a connection before each use.
        let pool = PgPoolOptions::new().max_connections(8).test_before_acquire(false);
        let pool = pool.connect(url).await?;
        let storage = QueueStorage::new(QueueStorageConfig::default())?;
        // Installing again would take locks that a running worker waits for.
        let is_new = sqlx::query_scalar("SELECT to_regnamespace('awa') IS NULL");
        if is_new.fetch_one(&pool).await? {
            awa::migrations::run(&pool).await?;
            storage.install(&pool).await?;
        }
        Ok(Self { pool, storage })
    }

    async fn enqueue(&self, task: Task) -> Result {
        self.storage.enqueue_params_batch(&self.pool, &[params(&NoOp { task })?]).await?;
        Ok(())
    }

    async fn enqueue_all(&self, tasks: &[Task]) -> Result {
        let mut jobs = Vec::new();
        for &task in tasks {
            jobs.push(params(&NoOp { task })?);
        }
        self.storage.enqueue_params_copy(&self.pool, &jobs).await?;
        Ok(())
    }

    async fn work(&self) -> Result {
        // awa drains faster once Postgres has statistics, which autovacuum would gather in time.
        sqlx::query("ANALYZE").execute(&self.pool).await?;
        let config = QueueConfig {
            max_workers: 2000,
            claim_batch_size: 1000,
            // Without a deadline, awa stores one row for a batch of claims. Heartbeats remain.
            deadline_duration: Duration::ZERO,
            ..Default::default()
        };
        let client = Client::builder(self.pool.clone())
            .queue(QUEUE, config)
            .register::<NoOp, _, _>(|job, _| async move {
                verbs::no_op(job.task);
                Ok(JobResult::Completed)
            })
            .build()?;
        client.start().await?;
        println!("ready");
        std::future::pending().await
    }

    /// awa's own `queue_counts` takes seconds here, and would slow the drain that it measures.
    async fn is_drained(&self, count: u64) -> Result<bool> {
        let completed: i64 = sqlx::query_scalar(COUNT_COMPLETED).fetch_one(&self.pool).await?;
        Ok(completed as u64 >= count)
    }
}

#[tokio::main]
async fn main() -> Result {
    verbs::run::<Awa>().await
}
