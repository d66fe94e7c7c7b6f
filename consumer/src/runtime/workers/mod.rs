//! The workers. Whatever its kind, each is a thread here, and the pool replaces it when it ends.

mod asynchronous;
pub(crate) mod pool;
pub(crate) mod process;
mod thread;
pub(crate) mod worker;
