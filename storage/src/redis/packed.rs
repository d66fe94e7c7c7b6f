//! What this process remembers of its packed claims (see `packed.lua`). It knows where each task is in
//! its claim, so the server can finish many of them without looking any up.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use super::wire::Pack;
use crate::mutex::locked;
use crate::{Guard, Txn};

/// Older claims are forgotten, and the server then unpacks them.
const MAX_REMEMBERED: usize = 256;

struct PackedClaim {
    token: i64,
    /// When the claim was made, by the server's clock.
    time: i64,
    /// All its ids, end to end.
    text: String,
    /// The range of each id in `text`, and its position in the claim, sorted by id.
    ids: Vec<(Range<usize>, usize)>,
    is_claimed: Vec<bool>,
}

impl PackedClaim {
    /// Returns the index of an id in `ids`. Tasks mostly finish in order, so `guess` is tried first.
    fn index_of(&self, id: &str, guess: usize) -> Option<usize> {
        let text = |(range, _): &(Range<usize>, usize)| &self.text[range.clone()];
        if self.ids.get(guess).map(text) == Some(id) {
            return Some(guess);
        }
        self.ids.binary_search_by(|entry| text(entry).cmp(id)).ok()
    }
}

/// The tasks that a commit takes out of one claim. Two commits may change one claim at the same time.
pub(super) struct MarkChange {
    token: i64,
    time: i64,
    positions: Vec<usize>,
}

impl Pack for MarkChange {
    /// Each series of consecutive positions goes as its first and its last, counted from 1.
    fn pack(&self, out: &mut Vec<u8>) {
        let Self { token, time, positions } = self;
        let series = positions.chunk_by(|a, b| a + 1 == *b);
        let bounds = Vec::from_iter(series.flat_map(|it| [it[0] + 1, it[it.len() - 1] + 1]));
        let parts: [&dyn Pack; _] = [token, time, &bounds, &positions.len()];
        parts.pack(out);
    }
}

/// The tasks that a commit finishes, divided by the form of their claims.
#[derive(Default)]
pub(super) struct Finishing<'a> {
    pub packed_ids: Vec<&'a str>,
    pub changes: Vec<MarkChange>,
    pub other_ids: Vec<&'a str>,
    pub other_tokens: Vec<i64>,
}

#[derive(Default)]
pub(super) struct PackedClaims(Mutex<VecDeque<PackedClaim>>);

impl PackedClaims {
    pub fn remember(&self, token: i64, time: i64, in_order: &[&str]) {
        let mut text = String::with_capacity(in_order.iter().map(|id| id.len()).sum());
        let mut ids = Vec::with_capacity(in_order.len());
        for (position, id) in in_order.iter().enumerate() {
            ids.push((text.len()..text.len() + id.len(), position));
            text.push_str(id);
        }
        ids.sort_by_key(|&(_, position)| in_order[position]);
        let mut claims = locked(&self.0);
        claims.truncate(MAX_REMEMBERED - 1);
        let is_claimed = vec![true; ids.len()];
        claims.push_front(PackedClaim { token, time, text, ids, is_claimed });
    }

    pub fn is_empty(&self) -> bool {
        locked(&self.0).is_empty()
    }

    /// Works out how finishing these tasks, which must be distinct, changes the packed claims.
    pub fn finishing<'a>(&self, ids: &[&'a str], tokens: &[i64]) -> Finishing<'a> {
        let claims = locked(&self.0);
        let mut all = Finishing::default();
        all.packed_ids.reserve(ids.len());
        let mut last_index = 0;
        for (&id, &token) in ids.iter().zip(tokens) {
            let found = claims.iter().find(|claim| claim.token == token).and_then(|claim| {
                last_index = claim.index_of(id, last_index + 1)?;
                let position = claim.ids[last_index].1;
                claim.is_claimed[position].then_some((claim.time, position))
            });
            let Some((time, position)) = found else {
                all.other_ids.push(id);
                all.other_tokens.push(token);
                continue;
            };
            let index = all.changes.iter().position(|it| it.token == token).unwrap_or_else(|| {
                all.changes.push(MarkChange { token, time, positions: Vec::new() });
                all.changes.len() - 1
            });
            all.changes[index].positions.push(position);
            all.packed_ids.push(id);
        }
        all.changes.iter_mut().for_each(|change| change.positions.sort());
        all
    }

    /// Notes that the server has applied these changes.
    pub fn record(&self, changes: Vec<MarkChange>) {
        let mut claims = locked(&self.0);
        for MarkChange { token, positions, .. } in changes {
            if let Some(claim) = claims.iter_mut().find(|claim| claim.token == token) {
                positions.into_iter().for_each(|position| claim.is_claimed[position] = false);
            }
        }
        claims.retain(|claim| claim.is_claimed.contains(&true));
    }

    /// Forgets the claims that the server unpacks when it gets these transactions as steps.
    pub fn forget_those_in(&self, txns: &[Txn]) {
        let mut claims = locked(&self.0);
        for guard in txns.iter().flat_map(Txn::guards) {
            if let Guard::Token { token, .. } = guard {
                claims.retain(|claim| claim.token != token.bits() as i64);
            }
        }
    }
}
