//! The async worker: one thread that starts tasks on the runtime while there are slots free.
//! Sync tasks go to the runtime's blocking threads, so they never hold up async ones.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_channel::{Sender, select_biased, unbounded};
use huey::internal::{Body, Ending, Stop};
use huey::{Failure, FailureKind};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use super::bench::{Attempt, run_async};
use super::{LEEWAY, Seat, admit_overrun, report_overrun};
use crate::shared::Shared;
use crate::{Error, Result};

pub(super) fn work(shared: &Arc<Shared>, seat: &Seat) -> Result<()> {
    let worker = shared.bench.start_worker(seat.number)?;
    let runtime = shared.bench.runtime().ok_or(Error::new("there is no async runtime"))?;
    // Dropping the set cancels the tasks in it. Each holds a sender until it ends.
    let (mut tasks, (sender, freed)) = (JoinSet::new(), unbounded());
    seat.open(shared);
    let load = &shared.load;
    let has_room =
        || load.running.load(SeqCst) < shared.settings.workers + load.overrun.load(SeqCst);
    for _ in 0..shared.settings.max_tasks.unwrap_or(u64::MAX) {
        while !has_room() && !shared.stopping.is_set() {
            // The slots may be taken by the tasks of a retiring worker, which send no word here.
            let _ = freed.recv_timeout(std::time::Duration::from_millis(20));
        }
        freed.try_iter().for_each(drop);
        while tasks.try_join_next().is_some() {}
        let Some(job) = seat.next_job(shared) else { break };
        shared.start(&job);
        tasks.spawn_on(
            run(shared.clone(), shared.bench.begin(&worker, job), sender.clone()),
            runtime,
        );
    }
    seat.retire(shared);
    drop(sender);
    loop {
        select_biased! {
            recv(shared.halting.signal) -> _ => return Ok(()),
            recv(freed) -> word => if word.is_err() { break },
        }
    }
    shared.bench.stop_worker(&worker);
    Ok(())
}

async fn run(shared: Arc<Shared>, attempt: Attempt, freed: Sender<()>) {
    let ending = match attempt.context.job().definition().body {
        Body::Async(body) => {
            shared.bench.conclude(&attempt, run_async(body, &attempt.context).await)
        }
        Body::Sync(_) => run_blocking(&shared, &attempt, &freed).await,
    };
    shared.finish(ending, attempt.began.elapsed());
    let _ = freed.send(());
}

/// The hooks before and after a sync task run on its thread, so they can use thread-local values.
async fn run_blocking(shared: &Arc<Shared>, attempt: &Attempt, freed: &Sender<()>) -> Ending {
    let mut thread = spawn_blocking({
        let (shared, attempt) = (shared.clone(), attempt.clone());
        move || shared.bench.conclude(&attempt, shared.bench.run(&attempt.context))
    });
    let joined = match attempt.context.time_left() {
        None => thread.await,
        Some(left) => match timeout(left.saturating_add(LEEWAY), &mut thread).await {
            Ok(joined) => joined,
            Err(_) => {
                report_overrun(&attempt.context);
                let is_replaced = admit_overrun(shared);
                let _ = freed.send(());
                let joined = thread.await;
                shared.load.overrun.fetch_sub(is_replaced.into(), SeqCst);
                joined
            }
        },
    };
    joined.unwrap_or_else(|error| {
        shared.bench.conclude(attempt, Err(Stop::Failed(Failure::new(FailureKind::Panic, error))))
    })
}
