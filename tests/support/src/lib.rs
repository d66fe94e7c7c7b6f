//! What the tests and benchmarks share: throw-away servers and processes, and patience.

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

/// Asks until there is an answer. `TEST_PATIENCE=SECONDS` has a failing test give up sooner.
#[track_caller]
pub fn eventually<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let seconds = std::env::var("TEST_PATIENCE").ok().and_then(|it| it.parse().ok());
    let (started, patience) = (Instant::now(), seconds.map_or(PATIENCE, Duration::from_secs));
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
