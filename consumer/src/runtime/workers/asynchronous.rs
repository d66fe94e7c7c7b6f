//! The async worker is one thread that starts tasks on the runtime while there are free slots.
//! Sync tasks go to the runtime's blocking threads, so they never hold up async ones.

use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Sender, select_biased, unbounded};
use huey::internal::{Attempt, Completion};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::timeout;

use crate::error::{Error, Result};
use crate::runtime::workers::worker::{TIMEOUT_LEEWAY, WorkerEnv, WorkerState, log_overrun};

/// The slots may be taken by the tasks of a retiring worker, which do not wake this one.
const SLOT_POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) fn work(env: &Arc<WorkerEnv>, state: &WorkerState) -> Result<()> {
    let worker = env.executor.start_worker(state.number)?;
    let runtime = env.executor.runtime().ok_or(Error::new("there is no async runtime"))?;
    // Dropping the set cancels the tasks in it.
    let mut tasks = JoinSet::new();
    // Each task holds a sender until it ends, and sends when it frees its slot.
    let (slot_freed, freed_slots) = unbounded();
    state.open_slots(env);
    let slots = &env.workload.slots;
    for _ in 0..env.settings.max_tasks.unwrap_or(u64::MAX) {
        while slots.busy() >= env.settings.workers + slots.overrun()
            && !env.shutdown.stopping.is_set()
        {
            let _ = freed_slots.recv_timeout(SLOT_POLL_INTERVAL);
        }
        freed_slots.try_iter().for_each(drop);
        while tasks.try_join_next().is_some() {}
        let Some(job) = state.next_job(env) else { break };
        env.start(state.number, &job);
        let attempt = env.executor.runner.begin(&worker, job);
        tasks.spawn_on(run(env.clone(), state.number, attempt, slot_freed.clone()), runtime);
    }

    state.retire(env);
    drop(slot_freed);
    loop {
        select_biased! {
            recv(env.shutdown.halting.signal) -> _ => return Ok(()),
            recv(freed_slots) -> freed => if freed.is_err() { break },
        }
    }
    env.executor.stop_worker(&worker);
    Ok(())
}

async fn run(env: Arc<WorkerEnv>, worker: usize, attempt: Attempt, slot_freed: Sender<()>) {
    let completion = if attempt.is_async() {
        env.executor.run_async(&attempt).await
    } else {
        run_blocking(&env, &attempt, &slot_freed).await
    };
    env.finish(worker, completion, attempt.began.elapsed());
    let _ = slot_freed.send(());
}

/// The hooks before and after a sync task run on its thread, so they can use thread-local values.
async fn run_blocking(
    env: &Arc<WorkerEnv>,
    attempt: &Attempt,
    slot_freed: &Sender<()>,
) -> Completion {
    let mut thread = spawn_blocking({
        let (env, attempt) = (env.clone(), attempt.clone());
        move || env.executor.run(&attempt)
    });
    let joined = match attempt.context.time_left() {
        None => thread.await,
        Some(time_left) => {
            match timeout(time_left.saturating_add(TIMEOUT_LEEWAY), &mut thread).await {
                Ok(joined) => joined,
                Err(_) => {
                    log_overrun(&attempt.context);
                    let is_freed = env.try_free_overrun_slot();
                    let _ = slot_freed.send(());
                    let joined = thread.await;
                    if is_freed {
                        env.workload.slots.remove_overrun();
                    }
                    joined
                }
            }
        }
    };
    joined.unwrap_or_else(|error| env.executor.fail(attempt, &error))
}
