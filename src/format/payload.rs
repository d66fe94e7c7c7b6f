//! The limit on the size of what a task takes and returns.

/// The most bytes in a task's arguments, in its result, and in a stored value.
pub(crate) const MAX_PAYLOAD_BYTES: usize = 16 << 20;
