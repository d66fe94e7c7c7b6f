//! Trying again through faults.

use std::thread;
use std::time::{Duration, Instant};

use huey_test_support::patience;

/// Tries until `work` succeeds, and gives its last error if it never does.
pub fn persistently<T, E>(mut work: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let started = Instant::now();
    loop {
        match work() {
            Err(_) if started.elapsed() < patience() => thread::sleep(Duration::from_millis(20)),
            done => return done,
        }
    }
}
