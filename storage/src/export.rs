//! The request to export what a copy of a storage needs besides its tasks: keys, permits and the
//! capacities of lines.

use std::time::Duration;

use crate::Time;

/// What to [export](crate::Storage::export).
#[derive(Debug, Clone, Copy)]
#[allow(missing_docs, reason = "each variant's sentence names its fields")]
#[non_exhaustive]
pub enum Part<'a> {
    /// Up to `limit` keys that start with `prefix` and sort after `after`, in byte order, each as
    /// an [`Op::Put`](crate::Op::Put) with the time that it has left.
    Keys { prefix: &'a str, after: &'a str, limit: usize },
    /// Up to `limit` permits whose holder and line sort after `after`, in that order, each as an
    /// [`Op::Take`](crate::Op::Take) with the time that it has left.
    Permits { after: (&'a str, &'a str), limit: usize },
    /// An [`Op::Resize`](crate::Op::Resize) for each of these lines, which have parked tasks.
    Lines(&'a [&'a str]),
}

/// A page of keys ends once its values amount to this many bytes.
pub(crate) const MAX_PAGE_BYTES: usize = 16 << 20;

/// The time to live of something that `expires`, or `None` if it never does.
pub(crate) fn time_left(expires: Time, now: Time) -> Option<Duration> {
    (expires < Time::MAX).then(|| expires.since(now))
}
