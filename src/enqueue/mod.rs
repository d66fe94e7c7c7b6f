//! Storing calls. `plan` turns a call into messages without any I/O, and `enqueuer` commits them.
//! The other modules cover unique tasks, very large workflows, and the application's transactions.

pub(crate) mod bundle;
pub(crate) mod duplicates;
pub(crate) mod enqueuer;
pub(crate) mod follow_ups;
pub(crate) mod merge;
pub(crate) mod plan;
pub(crate) mod stage;
pub(crate) mod transaction;
