//! What the tests and benchmarks share: throw-away servers and processes, and waiting for a
//! condition.

pub mod browser;
pub mod certificates;
pub mod http;
pub mod process;
pub mod proxy;
pub mod servers;
pub mod topologies;

use std::time::{Duration, Instant};

/// How long a test waits for anything before it fails.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// How long [`eventually`] waits. Set `TEST_PATIENCE=SECONDS` to make a failing test give up
/// sooner.
pub fn patience() -> Duration {
    let seconds = std::env::var("TEST_PATIENCE").ok().and_then(|it| it.parse().ok());
    seconds.map_or(PATIENCE, Duration::from_secs)
}

/// Calls `ask` until it returns a value, and panics if that takes longer than [`patience`].
#[track_caller]
pub fn eventually<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    let patience = patience();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(started.elapsed() < patience, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Waits until `holds` is true.
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}
