//! A worker that runs one task at a time on its own thread.

use std::time::Instant;

use huey::Context;
use huey::internal::util::locked;

use crate::error::Result;
use crate::runtime::workers::worker::{TimedTask, WorkerEnv, WorkerState};
use crate::state::health::MASTER_TICK;
use crate::state::shutdown::Event;

pub(super) fn work(env: &WorkerEnv, state: &WorkerState) -> Result<()> {
    let worker = env.executor.start_worker(state.number)?;
    state.open_slots(env);
    for _ in 0..env.settings.max_tasks.unwrap_or(u64::MAX) {
        let Some(job) = state.next_job(env) else { break };
        env.start(state.number, &job);
        let attempt = env.executor.runner.begin(&worker, job);
        let is_timed = watch_timeout(env, state, &attempt.context);
        let completion = env.executor.run(&attempt);
        let is_slot_freed =
            is_timed && locked(&state.timed_task).take().is_some_and(|task| task.is_slot_freed);
        if is_slot_freed {
            env.workload.slots.remove_overrun();
        }
        env.finish(state.number, completion, attempt.began.elapsed());
        if is_slot_freed {
            break;
        }
    }
    state.close_slots(env);
    env.executor.stop_worker(&worker);
    Ok(())
}

/// Has the pool watch a task's timeout, and says whether it has one.
fn watch_timeout(env: &WorkerEnv, state: &WorkerState, context: &Context) -> bool {
    let Some(time_left) = context.time_left() else { return false };
    let deadline = Instant::now() + time_left;
    *locked(&state.timed_task) = Some(TimedTask {
        context: context.clone(),
        deadline,
        is_logged: false,
        is_slot_freed: false,
    });
    // The master would otherwise sleep past the deadline.
    if time_left < MASTER_TICK {
        env.shutdown.tell_master(Event::Wake);
    }
    true
}
