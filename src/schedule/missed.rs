//! The policy for ticks that have been missed.

use serde::{Deserialize, Serialize};

/// What happens to the ticks that passed while no scheduler was running.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Missed {
    /// No missed tick runs.
    Skip,
    /// Only the latest missed tick runs.
    #[default]
    Once,
    /// Up to this many of the latest missed ticks run. The number is from 1 to 1,000.
    CatchUp(u32),
}
