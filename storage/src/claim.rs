//! The request for ready tasks, and its answer.

use crate::{Stored, Time, Token};

/// A request to move ready tasks under a lease.
#[derive(Debug, Clone)]
pub struct Claim<'a> {
    /// A key. Nothing is claimed unless it is live; once it expires, others may take its tasks.
    pub lease: &'a str,
    /// The token that the claimed tasks get.
    pub token: Token,
    /// The queues to take from in turn, each with the most to take. A queue may come twice.
    pub queues: &'a [(&'a str, usize)],
    /// The most tasks to take in all. More than [`Claim::MAX`] counts as that.
    pub max: usize,
    /// No further task is taken once the bodies taken amount to this.
    pub max_bytes: usize,
}

impl Claim<'_> {
    /// The most tasks that one claim takes, makes due, or admits from lines.
    pub const MAX: usize = 1000;
}

/// The answer to a [`Claim`].
#[derive(Debug, Clone, Default)]
pub struct Claimed {
    /// The tasks taken, in the order in which they should start.
    pub tasks: Vec<Stored>,
    /// The storage's clock.
    pub now: Time,
    /// When a scheduled task or a line next needs a claim to look at it. It may be in the past.
    pub next_due: Option<Time>,
    /// Every queue that still has ready tasks, asked for or not, in byte order.
    pub waiting: Vec<String>,
}
