//! The policy for ticks that have been missed.

use serde::{Deserialize, Serialize};

/// What becomes of ticks that passed while no scheduler ran.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Missed {
    /// None runs.
    Skip,
    /// The latest runs.
    #[default]
    Once,
    /// The latest so many run, from 1 to 1,000.
    CatchUp(u32),
}
