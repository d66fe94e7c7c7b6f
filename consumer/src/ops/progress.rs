//! How a long operation reports its progress.

/// Receives the name of the current step, how many items that step has done, and how many it has in
/// all if that is known.
pub(crate) type OnProgress<'a> = &'a mut dyn FnMut(&str, u64, Option<u64>);
