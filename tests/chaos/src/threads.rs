//! Waits for the threads of a round.

use std::thread::ScopedJoinHandle;

use anyhow::{Result, bail};

/// Waits for a thread, and makes an error of its panic.
pub fn join<T>(thread: ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
    thread.join().unwrap_or_else(|_| bail!("a thread of the round has panicked"))
}
