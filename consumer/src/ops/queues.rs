//! Operations on a queue.

use huey::{Huey, Result};

/// Fails if a queue cannot have this name.
pub(crate) fn validate_name(name: &str) -> Result<()> {
    huey::internal::util::check_queue(name)
}

/// Returns whether [`Huey::queues`] lists the queue. Any name can be paused, so this is how a front
/// end notices a misspelt one.
pub(crate) fn is_known(huey: &Huey, name: &str) -> Result<bool> {
    Ok(huey.queues()?.iter().any(|queue| queue.name == name))
}

/// Stops consumers from claiming the queue's tasks.
pub(crate) fn pause(huey: &Huey, name: &str) -> Result<()> {
    huey.pause(name)
}

/// Lets consumers claim the queue's tasks again. Returns whether it was paused.
pub(crate) fn resume(huey: &Huey, name: &str) -> Result<bool> {
    huey.resume(name)
}
