//! Enqueueing one task at a time, against the least that the storage itself needs for that.

use std::io::Write;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::app::no_op;
use crate::harness::Harness;
use crate::{STORAGES, Table};

const ROUNDS: u64 = 10;
const EACH: u64 = 500;
const CALLERS: u64 = 64;

pub const TABLE: Table = Table {
    name: "enqueue",
    storages: &STORAGES,
    columns: &[
        "One thread/s",
        "The storage's own/s",
        "Ratio",
        "A bare sketch ÷ the storage's own",
        "64 threads ÷ one",
        "64 async tasks ÷ one",
    ],
    run,
};

type Floor = Box<dyn FnMut() -> Result<()>>;

/// A round trip to Redis, or the commit of one row or line of a task's size.
fn floor(storage: &str, harness: &Harness) -> Result<Floor> {
    let (path, row) = (harness.directory.path().join("floor"), &[b'x'; 150][..]);
    Ok(match storage {
        "redis" => {
            let mut redis = redis::Client::open(&*harness.url)?.get_connection()?;
            Box::new(move || Ok(redis::cmd("PING").exec(&mut redis)?))
        }
        "postgres" => {
            let mut client = postgres::Client::connect(&harness.url, postgres::NoTls)?;
            client.batch_execute("CREATE TABLE floor (body bytea)")?;
            let insert = client.prepare("INSERT INTO floor VALUES ($1)")?;
            Box::new(move || Ok(client.execute(&insert, &[&row]).map(drop)?))
        }
        "sqlite" => {
            let database = rusqlite::Connection::open(path)?;
            database.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE floor (body)",
            )?;
            Box::new(move || {
                Ok(database
                    .prepare_cached("INSERT INTO floor VALUES (?)")?
                    .execute([row])
                    .map(drop)?)
            })
        }
        _ => {
            let mut file = std::fs::File::create(path)?;
            Box::new(move || Ok(file.write_all(row).and_then(|()| file.sync_data())?))
        }
    })
}

/// The least that an enqueue on Redis can do: remember the sender's last commit, store the task under
/// its id, put it in a queue, and wake a consumer. It has no priority, due time or order of arrival.
fn redis_sketch(harness: &Harness) -> Result<Floor> {
    let script = "if redis.call('SET', 'answer', ARGV[1], 'EX', '3600', 'GET') ~= ARGV[1]
                     and redis.call('HSETNX', 'tasks', ARGV[1], ARGV[2]) == 1 then
                    redis.call('RPUSH', 'queue', ARGV[1])
                    redis.call('PUBLISH', 'news', 'work')
                  end";
    let mut redis = redis::Client::open(&*harness.url)?.get_connection()?;
    let hash: String = redis::cmd("SCRIPT").arg("LOAD").arg(script).query(&mut redis)?;
    let mut number = 0;
    Ok(Box::new(move || {
        number += 1;
        let (id, row) = (format!("{number:036}"), &[b'x'; 150][..]);
        Ok(redis::cmd("EVALSHA").arg(&hash).arg(0).arg(id).arg(row).exec(&mut redis)?)
    }))
}

fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    work().map(|()| started.elapsed().as_secs_f64())
}

fn run(storage: &str, _: u64) -> Result<Vec<f64>> {
    let harness = Harness::new(storage)?;
    let enqueue =
        || (1..=EACH).try_for_each(|n| Ok(harness.huey.enqueue(no_op::task(n, n)).map(drop)?));
    // They are measured in turns, because a disk's speed drifts.
    let (mut floor, mut ours, mut least) = (floor(storage, &harness)?, 0.0, 0.0);
    let mut sketch = (storage == "redis").then(|| redis_sketch(&harness)).transpose()?;
    let mut sketched = if sketch.is_some() { 0.0 } else { f64::NAN };
    for _ in 0..ROUNDS {
        if let Some(sketch) = &mut sketch {
            sketched += seconds(|| (0..EACH).try_for_each(|_| sketch()))?;
        }
        ours += seconds(enqueue)?;
        least += seconds(|| (0..EACH).try_for_each(|_| floor()))?;
    }
    let threads = seconds(|| {
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..CALLERS).map(|_| scope.spawn(enqueue)).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
        })
    })?;
    let caller = async |huey: huey::Huey| {
        for n in 1..=EACH {
            huey.enqueue_async(no_op::task(n, n)).await?;
        }
        anyhow::Ok(())
    };
    let runtime = tokio::runtime::Runtime::new()?;
    let tasks = seconds(|| {
        let tasks: Vec<_> =
            (0..CALLERS).map(|_| runtime.spawn(caller(harness.huey.clone()))).collect();
        tasks.into_iter().try_for_each(|task| runtime.block_on(task)?)
    })?;
    ensure!(harness.huey.stats()?.pending == (ROUNDS + 2 * CALLERS) * EACH, "tasks are missing");
    let [ours, least, sketched] =
        [ours, least, sketched].map(|seconds| (ROUNDS * EACH) as f64 / seconds);
    let [threads, tasks] = [threads, tasks].map(|seconds| (CALLERS * EACH) as f64 / seconds / ours);
    Ok(vec![ours, least, ours / least, sketched / least, threads, tasks])
}
