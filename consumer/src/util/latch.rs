//! A flag that is set once, and that threads can wait for.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use huey::internal::util::locked;

pub(crate) struct Latch {
    flag: AtomicBool,
    sender: Mutex<Option<Sender<()>>>,
    /// Disconnects when the latch is set, so that a `select!` can wait for it.
    pub signal: Receiver<()>,
}

impl Default for Latch {
    fn default() -> Self {
        let (sender, signal) = bounded(0);
        Self { flag: AtomicBool::new(false), sender: Mutex::new(Some(sender)), signal }
    }
}

impl Latch {
    pub fn set(&self) {
        self.flag.store(true, SeqCst);
        locked(&self.sender).take();
    }

    /// Returns a guard that sets the latch when it is dropped, also by a panic.
    pub fn set_on_drop(&self) -> SetOnDrop<'_> {
        SetOnDrop(self)
    }

    pub fn is_set(&self) -> bool {
        self.flag.load(SeqCst)
    }

    /// Sleeps for `time` and returns true, or returns false as soon as the latch is set.
    pub fn sleep(&self, time: Duration) -> bool {
        self.signal.recv_timeout(time) == Err(RecvTimeoutError::Timeout)
    }
}

pub(crate) struct SetOnDrop<'a>(&'a Latch);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.set();
    }
}
