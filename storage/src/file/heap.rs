//! Gives memory back to the system once the rows have shrunk.
//!
//! Any thread may replay the log, and glibc keeps freed memory for the thread that allocated it.
//! Left alone, a process would grow towards its largest backlog times the number of its threads.

/// Freeing fewer bytes than this is not worth a walk through the heap.
const MIN_TRIM_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct HeapTrimmer {
    /// The rows' largest size since memory was last given back.
    peak: u64,
}

impl HeapTrimmer {
    /// Notes a size that the rows may reach before the next call to [`trim_if_shrunk`](Self::trim_if_shrunk).
    pub fn note_size(&mut self, size: u64) {
        self.peak = self.peak.max(size);
    }

    /// Gives memory back if the rows, which now have this `size`, are under half of their peak.
    pub fn trim_if_shrunk(&mut self, size: u64) {
        self.peak = self.peak.max(size);
        if self.peak - size > size.max(MIN_TRIM_BYTES) {
            self.peak = size;
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            malloc_trim(0);
        }
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "std has no such call; it is thread-safe and takes no pointer")]
unsafe extern "C" {
    safe fn malloc_trim(pad: usize) -> std::ffi::c_int;
}
