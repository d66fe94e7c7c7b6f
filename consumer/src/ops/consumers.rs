//! Checking the health of consumers, and recovering the tasks that they have claimed.

use huey::Huey;
use huey::internal::Core;

use super::doctor::{self, Finding};
use super::write_probe::WriteProbe;
use crate::error::Result;
use crate::identity;
use crate::maintenance::cleaner::WITHOUT_GRACE;

#[derive(Debug)]
pub(crate) enum Health {
    /// No consumer is stalled. The count includes the consumers on other hosts.
    Healthy { consumers: usize },
    /// A local check found no consumer on this host.
    NoLocalConsumer { host: String },
    /// A consumer is stalled, or the storage takes no writes.
    Stalled(Finding),
}

/// Checks every consumer or, with `local_only`, just the ones on this host.
pub(crate) fn health(huey: &Huey, local_only: bool) -> huey::Result<Health> {
    let mut consumers = huey.consumers()?;
    if let Some(problem) = doctor::blocked_writes(huey, &WriteProbe::default()) {
        return Ok(Health::Stalled(problem));
    }
    let total = consumers.len();
    if local_only {
        let host = identity::host();
        consumers.retain(|consumer| consumer.host == host);
        if consumers.is_empty() {
            return Ok(Health::NoLocalConsumer { host });
        }
    }
    Ok(match doctor::stalled_consumers(&consumers).pop() {
        Some(finding) => Health::Stalled(finding),
        None => Health::Healthy { consumers: total },
    })
}

/// Returns the tasks that dead consumers had claimed to their queues, and counts them.
pub(crate) fn recover_from_dead(huey: &Huey) -> Result<u64> {
    Ok(huey.recover_from_dead(WITHOUT_GRACE)? as u64)
}

/// Returns every claimed task to its queue, and counts them. A task that a live consumer is running
/// may then run twice at the same time.
pub(crate) fn recover_from_all(huey: &Huey) -> Result<u64> {
    Ok(huey.hand_back_all()? as u64)
}
