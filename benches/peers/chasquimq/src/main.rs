//! ChasquiMQ as a peer. It stores each task's result, unless it is given `--no-results`.

#[path = "../../verbs.rs"]
mod verbs;

use chasquimq::{Bytes, Consumer, ConsumerConfig, Job, Producer, ProducerConfig};
use fred::prelude::{Client, ClientLike, Config, StreamsInterface};
use tokio_util::sync::CancellationToken;
use verbs::{Peer, Result, Task};

/// ChasquiMQ does not store an empty result, so a task returns MessagePack's nil.
const NIL: Bytes = Bytes::from_static(&[0xc0]);

struct Chasqui {
    url: String,
    producer: Producer<Task>,
    redis: Client,
}

impl Peer for Chasqui {
    async fn connect(url: &str) -> Result<Self> {
        // The default cap on the stream's length would drop tasks from a backlog above a million.
        let config = ProducerConfig { max_stream_len: u32::MAX.into(), ..Default::default() };
        let producer = Producer::connect(url, config).await?;
        let redis = Client::new(Config::from_url(url)?, None, None, None);
        redis.init().await?;
        Ok(Self { url: url.to_owned(), producer, redis })
    }

    async fn enqueue(&self, task: Task) -> Result {
        self.producer.add(task).await?;
        Ok(())
    }

    async fn enqueue_all(&self, tasks: &[Task]) -> Result {
        self.producer.add_bulk(tasks.to_vec()).await?;
        Ok(())
    }

    async fn work(&self) -> Result {
        let config = ConsumerConfig {
            store_results: !std::env::args().any(|it| it == "--no-results"),
            events_enabled: false,
            batch: 1000,
            ack_batch: 1000,
            result_batch: 1000,
            block_ms: 20,
            ..Default::default()
        };
        let handler = |job: Job<Task>| async move {
            verbs::no_op(job.payload);
            Ok(NIL)
        };
        println!("ready");
        Ok(Consumer::new(&self.url, config).run(handler, CancellationToken::new()).await?)
    }

    /// An acknowledgement deletes the task from the stream, and stores its result in the same step.
    async fn is_drained(&self, _: u64) -> Result<bool> {
        let left: u64 = self.redis.xlen(self.producer.stream_key()).await?;
        Ok(left == 0)
    }
}

#[tokio::main]
async fn main() -> Result {
    verbs::run::<Chasqui>().await
}
