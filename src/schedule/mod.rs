//! The schedule: periodic entries from the code, and entries that are edited at run time.
//!
//! A *tick* is one time at which an entry is due. `rule` and `ticks` compute those times, `stored`
//! keeps each entry's state in the storage, and `scheduler` enqueues the ticks that have come.

pub(crate) mod broken;
pub(crate) mod editing;
pub(crate) mod entry;
pub(crate) mod firing;
pub(crate) mod missed;
pub(crate) mod redbeat;
pub(crate) mod rrule;
pub(crate) mod rule;
pub(crate) mod scheduler;
pub(crate) mod stored;
pub(crate) mod ticks;
