//! How many tasks the workers can run at once, and which tasks they are running.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use huey::internal::util::locked;
use huey::storage::{Time, Token};

/// A task's id and its claim's token. A task whose claim was lost can be claimed again while its
/// first run goes on, so the id alone does not identify a run.
pub(crate) type RunId = (String, Token);

#[derive(Default)]
pub(crate) struct Slots {
    ready: AtomicUsize,
    busy: AtomicUsize,
    overrun: AtomicUsize,
    /// When each running task started.
    runs: Mutex<foldhash::HashMap<RunId, Time>>,
}

impl Slots {
    /// How many tasks the workers that have started can run at once.
    pub fn ready(&self) -> usize {
        self.ready.load(SeqCst)
    }

    /// How many tasks are running.
    pub fn busy(&self) -> usize {
        self.busy.load(SeqCst)
    }

    /// How many of the running tasks are past their timeout on a thread, which cannot be killed.
    /// Their slots have been given to other tasks.
    pub fn overrun(&self) -> usize {
        self.overrun.load(SeqCst)
    }

    pub fn add(&self, count: usize) {
        self.ready.fetch_add(count, SeqCst);
    }

    pub fn remove(&self, count: usize) {
        self.ready.fetch_sub(count, SeqCst);
    }

    /// Counts one more overrunning task, unless there are already `max`.
    pub fn try_add_overrun(&self, max: usize) -> bool {
        self.overrun
            .fetch_update(SeqCst, SeqCst, |count| (count < max).then_some(count + 1))
            .is_ok()
    }

    pub fn remove_overrun(&self) {
        self.overrun.fetch_sub(1, SeqCst);
    }

    pub(super) fn occupy(&self, id: &str, token: Token) {
        let run = (id.into(), token);
        locked(&self.runs).insert(run, Time::now());
        self.busy.fetch_add(1, SeqCst);
    }

    pub(super) fn forget_run(&self, id: &str, token: Token) {
        let run = (id.into(), token);
        locked(&self.runs).remove(&run);
    }

    pub(super) fn vacate(&self) {
        self.busy.fetch_sub(1, SeqCst);
    }

    pub fn is_running(&self, id: &str, token: Token) -> bool {
        locked(&self.runs).contains_key(&(id.into(), token))
    }

    /// The running tasks with their start times, the earliest first.
    pub fn runs(&self) -> Vec<(RunId, Time)> {
        let mut runs: Vec<_> = locked(&self.runs).clone().into_iter().collect();
        runs.sort_by_key(|(_, started)| *started);
        runs
    }
}
