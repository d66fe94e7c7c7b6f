//! What this process remembers of its large claims. If it knows where the storage keeps each task, the
//! storage can finish many of them without looking any up.
//!
//! What is remembered is only a hint. The storage checks it, and the commit is sent again by ids if the
//! hint is out of date.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;

use crate::compact::Parts;
use crate::mutex::locked;
use crate::{Guard, Token, Txn};

/// Older claims are forgotten.
const MAX_REMEMBERED: usize = 256;

/// `L` is the location of a task, in whatever form the backend needs.
pub(crate) struct RecentClaims<L>(Mutex<VecDeque<RecentClaim<L>>>);

struct RecentClaim<L> {
    token: i64,
    /// All its ids, end to end.
    text: String,
    /// The range of each id in `text`, and the task's location until it is taken. They are sorted by id.
    tasks: Vec<(Range<usize>, Option<L>)>,
    /// How many locations have not been taken.
    left: usize,
}

/// The tasks that a commit finishes, divided into those whose locations are known and the others.
pub(crate) struct Located<'a, L> {
    pub ids: Vec<&'a str>,
    /// The token and the location for each of `ids`.
    pub locations: Vec<(i64, L)>,
    pub other_ids: Vec<&'a str>,
    pub other_tokens: Vec<i64>,
}

impl<L> Default for RecentClaims<L> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<L> RecentClaim<L> {
    /// Returns the index of an id in `tasks`. Tasks mostly finish in order, so `guess` is tried first.
    fn index_of(&self, id: &str, guess: usize) -> Option<usize> {
        let id_of = |(range, _): &(Range<usize>, _)| &self.text[range.clone()];
        if self.tasks.get(guess).map(id_of) == Some(id) {
            return Some(guess);
        }
        self.tasks.binary_search_by(|task| id_of(task).cmp(id)).ok()
    }
}

impl<L> RecentClaims<L> {
    pub fn remember<'a>(&self, token: Token, located: impl IntoIterator<Item = (&'a str, L)>) {
        let mut located = Vec::from_iter(located);
        if located.is_empty() {
            return;
        }
        located.sort_by_key(|&(id, _)| id);
        let mut text = String::with_capacity(located.iter().map(|(id, _)| id.len()).sum());
        let mut tasks = Vec::with_capacity(located.len());
        for (id, location) in located {
            tasks.push((text.len()..text.len() + id.len(), Some(location)));
            text.push_str(id);
        }
        let mut claims = locked(&self.0);
        claims.truncate(MAX_REMEMBERED - 1);
        claims.push_front(RecentClaim {
            token: token.bits() as i64,
            text,
            left: tasks.len(),
            tasks,
        });
    }

    pub fn is_empty(&self) -> bool {
        locked(&self.0).is_empty()
    }

    /// Returns the locations of these tasks, and forgets them.
    pub fn take<'a>(&self, ids: &[&'a str], tokens: &[i64]) -> Located<'a, L> {
        let mut all = Located {
            ids: Vec::with_capacity(ids.len()),
            locations: Vec::with_capacity(ids.len()),
            other_ids: Vec::new(),
            other_tokens: Vec::new(),
        };
        let mut claims = locked(&self.0);
        let mut last_index = 0;
        for (&id, &token) in ids.iter().zip(tokens) {
            let found = claims.iter_mut().find(|claim| claim.token == token).and_then(|claim| {
                last_index = claim.index_of(id, last_index + 1)?;
                claim.tasks[last_index].1.take().inspect(|_| claim.left -= 1)
            });
            if let Some(location) = found {
                all.ids.push(id);
                all.locations.push((token, location));
            } else {
                all.other_ids.push(id);
                all.other_tokens.push(token);
            }
        }
        claims.retain(|claim| claim.left > 0);
        all
    }

    /// Forgets the claims that these transactions are about to change by ids.
    pub fn forget_those_in(&self, txns: &[Txn]) {
        let mut claims = locked(&self.0);
        let mut forget = |token: Token| claims.retain(|claim| claim.token != token.bits() as i64);
        for Parts { finishes, guards, .. } in txns.iter().map(Txn::parts) {
            finishes.iter().for_each(|finish| forget(finish.token));
            for guard in guards {
                if let Guard::Token { token, .. } = guard {
                    forget(*token);
                }
            }
        }
    }
}

/// Tasks of one claim whose arrivals are consecutive.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) struct Series {
    pub token: i64,
    pub first: i64,
    pub last: i64,
}

#[cfg(any(feature = "postgres", feature = "sqlite"))]
impl Series {
    /// Divides tasks, each given as its token and its arrival, into as few series as possible.
    pub fn all(tasks: impl IntoIterator<Item = (i64, i64)>) -> Vec<Self> {
        let mut tasks = Vec::from_iter(tasks);
        tasks.sort_unstable();
        let series = |same: &[(i64, i64)]| {
            let (token, first) = same[0];
            Self { token, first, last: same[same.len() - 1].1 }
        };
        tasks.chunk_by(|a, b| (a.0, a.1 + 1) == *b).map(series).collect()
    }
}
