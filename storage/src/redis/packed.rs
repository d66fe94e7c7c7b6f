//! Finishing the tasks of a packed claim (see `packed.lua`) by their positions in it.

use super::wire::Pack;

/// Where a task is in a packed claim.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    /// When the claim was made, by the server's clock.
    pub claimed_at: i64,
    pub index: usize,
}

/// The tasks that a commit takes out of one claim. Two commits may change one claim at the same time.
pub(super) struct MarkChange {
    token: i64,
    claimed_at: i64,
    indexes: Vec<usize>,
}

impl MarkChange {
    /// The changes that finish the tasks with these tokens and positions.
    pub fn all(mut tasks: Vec<(i64, Position)>) -> Vec<Self> {
        tasks.sort();
        let change = |same: &[(i64, Position)]| Self {
            token: same[0].0,
            claimed_at: same[0].1.claimed_at,
            indexes: same.iter().map(|(_, position)| position.index).collect(),
        };
        tasks.chunk_by(|a, b| a.0 == b.0).map(change).collect()
    }
}

impl Pack for MarkChange {
    /// Each series of consecutive indexes goes as its first and its last, counted from 1.
    fn pack(&self, out: &mut Vec<u8>) {
        let Self { token, claimed_at, indexes } = self;
        let series = indexes.chunk_by(|a, b| a + 1 == *b);
        let bounds = Vec::from_iter(series.flat_map(|it| [it[0] + 1, it[it.len() - 1] + 1]));
        let parts: [&dyn Pack; _] = [token, claimed_at, &bounds, &indexes.len()];
        parts.pack(out);
    }
}
