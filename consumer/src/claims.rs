//! The claims whose tasks this consumer knows of. A task under its lease with any other token is a
//! stray: the reply to its claim was lost, or a failover lost the commit that ended it.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use huey::storage::{Claimed, Result, Token};

use crate::shared::locked;

#[derive(Default)]
pub(crate) struct Claims {
    /// How many tasks of each have yet to be ended.
    open: Mutex<HashMap<Token, usize>>,
    has_failed: AtomicBool,
}

impl Claims {
    /// The token is known before the storage has it, so no task of a good claim is ever a stray.
    pub fn make(&self, token: Token, claim: impl FnOnce() -> Result<Claimed>) -> Result<Claimed> {
        locked(&self.open).insert(token, 0);
        let claimed = claim().inspect_err(|_| self.has_failed.store(true, SeqCst));
        match claimed.as_ref().map_or(0, |claimed| claimed.tasks.len()) {
            0 => locked(&self.open).remove(&token),
            count => locked(&self.open).insert(token, count),
        };
        claimed
    }

    /// Notes that a task of each of these claims has been ended.
    pub fn end(&self, tokens: Vec<Token>) {
        let mut open = locked(&self.open);
        for run in tokens.chunk_by(PartialEq::eq) {
            if let Some(left) = open.remove(&run[0]).filter(|left| *left > run.len()) {
                open.insert(run[0], left - run.len());
            }
        }
    }

    /// Notes that one more task of this claim has yet to be ended.
    pub fn reopen(&self, token: Token) {
        *locked(&self.open).entry(token).or_default() += 1;
    }

    pub fn knows(&self, token: Token) -> bool {
        locked(&self.open).contains_key(&token)
    }

    /// Whether a claim has failed since this was last asked.
    pub fn take_failure(&self) -> bool {
        self.has_failed.swap(false, SeqCst)
    }
}
