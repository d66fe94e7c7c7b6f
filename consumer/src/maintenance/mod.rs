//! The threads that work beside a consumer's tasks. None of them is on a task's way to its commit.

pub(crate) mod cancellation;
pub(crate) mod cleaner;
pub(crate) mod lease;
pub(crate) mod scheduler;
pub(crate) mod unseen_queues;
