//! The threads that a task passes through: the dispatcher, a worker, and the completer.
//!
//! They only move jobs and completions. Every decision about a task is made by the core's
//! [`Runner`](huey::internal::Runner), whose file lists the steps in order.

pub(crate) mod completer;
pub(crate) mod dispatcher;
pub(crate) mod executor;
mod linger;
pub(crate) mod workers;
