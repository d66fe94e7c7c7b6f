//! Gives memory back to the system once the rows have shrunk.
//!
//! Any thread may replay the log, and glibc keeps freed memory for the thread that allocated it.
//! Left alone, a process would grow towards its largest backlog times the number of its threads.

/// Less than this is not worth a walk through the heap.
const LEAST: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Heap {
    /// The rows' largest size since memory was last given back.
    peak: u64,
}

impl Heap {
    /// Notes a size that the rows may reach before the next call to [`fit`](Self::fit).
    pub fn expect(&mut self, size: u64) {
        self.peak = self.peak.max(size);
    }

    pub fn fit(&mut self, size: u64) {
        self.peak = self.peak.max(size);
        if self.peak - size > size.max(LEAST) {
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
