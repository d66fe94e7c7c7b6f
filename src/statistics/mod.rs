//! What an instance is doing: [`activity`](crate::Huey::activity), [`recent`](crate::Huey::recent)
//! events, its [`queues`](crate::Huey::queues) and its [`consumers`](crate::Huey::consumers).
//!
//! Each consumer counts its outcomes in memory, and adds the counts to the storage every two
//! seconds. A consumer that is killed loses its latest counts, so these figures are approximate.
//! The counts in [`Stats`](crate::Stats) are exact.

pub(crate) mod activity;
pub(crate) mod buffer;
pub(crate) mod consumers;
pub(crate) mod counts;
pub(crate) mod histogram;
pub(crate) mod queues;
pub(crate) mod sample;

pub use self::activity::{Activity, Figures, Period, Recent};
pub use self::consumers::Consumer;
pub use self::histogram::Percentiles;
pub use self::queues::Queue;
pub use self::sample::Outcome;
mod overdue;
