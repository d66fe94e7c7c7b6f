//! Operations on stored tasks from outside their own run: listing, retrying, revoking, deleting,
//! recovering and copying them.
//!
//! A task is changed only under the token with which it was read. If a consumer claims it between
//! the read and the write, the write is refused and the caller reads again.

pub(crate) mod blocked;
pub(crate) mod bulk;
mod called;
pub(crate) mod cleanup;
pub(crate) mod copy;
pub(crate) mod finishing;
pub(crate) mod histories;
pub(crate) mod pattern;
pub(crate) mod query;
pub(crate) mod recovery;
pub(crate) mod reschedule;
pub(crate) mod resign;
pub(crate) mod restart;
pub(crate) mod retry;
pub(crate) mod revoke;
pub(crate) mod scan;
pub(crate) mod search;
pub(crate) mod workflow;
