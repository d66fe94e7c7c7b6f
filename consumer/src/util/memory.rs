//! Measures this process's memory.

/// This process's resident memory in bytes, if that is more than `max`.
pub(crate) fn memory_above(max: u64) -> Option<u64> {
    memory_stats::memory_stats().map(|stats| stats.physical_mem as u64).filter(|bytes| *bytes > max)
}
