//! Small tools that know nothing about tasks or storages.

pub(crate) mod backoff;
pub(crate) mod batcher;
pub(crate) mod keyed_mutex;
pub(crate) mod parallel;
pub(crate) mod sync;
