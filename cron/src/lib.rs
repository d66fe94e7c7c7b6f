//! Cron expressions and time zones, shared by `#[task]` and the scheduler so that both accept the
//! same ones. This is released with huey-rs at one version, and is not public API.

mod clock_change;
mod expression;
mod field;
mod warnings;
mod zone;

pub use self::clock_change::ClockChange;
pub use self::expression::{Cron, plain, split_zone};
pub use self::warnings::{cron_warnings, zone_warning};
pub use self::zone::{zone, zone_name};
