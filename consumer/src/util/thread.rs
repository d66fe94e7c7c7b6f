//! Starts named threads.

use std::thread::{Builder, JoinHandle};

use crate::error::Result;

/// As much stack as a main thread has, since tasks are written for that.
pub(crate) const STACK_SIZE: usize = 8 << 20;

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    Ok(Builder::new().name(name.into()).stack_size(STACK_SIZE).spawn(work)?)
}
