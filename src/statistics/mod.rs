//! What an instance is doing: [`activity`](crate::Huey::activity), [`recent`](crate::Huey::recent)
//! events, its [`queues`](crate::Huey::queues) and its [`consumers`](crate::Huey::consumers).
//!
//! Consumers sum what they run, and add that to the storage every two seconds. One that is killed
//! loses those seconds, so these figures are for people; [`Stats`](crate::Stats) is exact.

mod activity;
#[allow(missing_docs)]
pub(crate) mod consumers;
pub(crate) mod counts;
mod histogram;
mod queues;
#[allow(missing_docs)]
pub(crate) mod tally;

pub use self::activity::{Activity, Figures, Outcome, Period, Recent};
pub use self::consumers::Consumer;
pub use self::histogram::Percentiles;
pub use self::queues::Queue;
