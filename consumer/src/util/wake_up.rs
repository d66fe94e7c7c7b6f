//! Wakes one sleeping thread. Unlike a channel, it does not spin before it sleeps, which would be a
//! large part of what a task costs under steady traffic.

use std::sync::{Condvar, Mutex};
use std::time::Instant;

use huey::internal::util::locked;

#[derive(Default)]
pub(crate) struct WakeUp {
    is_pending: Mutex<bool>,
    changed: Condvar,
}

impl WakeUp {
    /// Ends the present sleep, or else the next one.
    pub fn send(&self) {
        if !std::mem::replace(&mut *locked(&self.is_pending), true) {
            self.changed.notify_one();
        }
    }

    pub fn sleep_until(&self, deadline: Instant) {
        let timeout = deadline.saturating_duration_since(Instant::now());
        let pending = locked(&self.is_pending);
        if let Ok((mut pending, _)) = self.changed.wait_timeout_while(pending, timeout, |it| !*it) {
            *pending = false;
        }
    }
}
