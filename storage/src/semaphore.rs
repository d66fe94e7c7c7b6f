//! A semaphore and a mutex for sharing a few connections, or one, among many threads. Callers are
//! served in order of arrival, except that a consumer's own threads have a separate queue and so
//! never wait behind all the threads that run its tasks.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use crate::mutex::locked;

thread_local! {
    static HAS_PRIORITY: Cell<bool> = const { Cell::new(false) };
}

/// From now on, this thread's calls to a built-in storage do not queue behind those of other
/// threads. It is for the few threads that renew leases, claim tasks and commit outcomes.
pub fn prioritize_this_thread() {
    HAS_PRIORITY.set(true);
}

pub(crate) fn has_priority() -> bool {
    HAS_PRIORITY.get()
}

pub(crate) struct Semaphore {
    size: usize,
    state: Mutex<Waiters>,
}

#[derive(Default)]
struct Waiters {
    taken: usize,
    ordinary: VecDeque<SyncSender<()>>,
    priority: VecDeque<SyncSender<()>>,
    /// The two queues alternate, so that neither starves.
    is_priority_next: bool,
}

/// Dropping the guard passes its permit to the next waiter.
pub(crate) struct SemaphoreGuard<'a>(&'a Semaphore);

impl Semaphore {
    pub fn new(size: usize) -> Self {
        Self { size, state: Mutex::default() }
    }

    /// Waits for a permit. Returns `None` if none came free within `timeout`.
    pub fn acquire(&self, timeout: Duration) -> Option<SemaphoreGuard<'_>> {
        let mut state = locked(&self.state);
        if state.taken < self.size {
            state.taken += 1;
            return Some(SemaphoreGuard(self));
        }
        let (sender, granted) = sync_channel(1);
        if has_priority() { &mut state.priority } else { &mut state.ordinary }.push_back(sender);
        drop(state);
        if granted.recv_timeout(timeout).is_ok() {
            return Some(SemaphoreGuard(self));
        }
        // Under the lock, a permit has either been sent already or can no longer be sent.
        let _state = locked(&self.state);
        let is_granted = granted.try_recv().is_ok();
        drop(granted);
        is_granted.then(|| SemaphoreGuard(self))
    }
}

impl Waiters {
    fn next_waiter(&mut self) -> Option<SyncSender<()>> {
        self.is_priority_next = !self.is_priority_next;
        let priority = self.priority.pop_front_if(|_| self.is_priority_next);
        priority.or_else(|| self.ordinary.pop_front()).or_else(|| self.priority.pop_front())
    }
}

impl Drop for SemaphoreGuard<'_> {
    fn drop(&mut self) {
        let mut state = locked(&self.0.state);
        while let Some(waiter) = state.next_waiter() {
            if waiter.try_send(()).is_ok() {
                return;
            }
        }
        state.taken -= 1;
    }
}

/// A mutex whose callers are served as those of a [`Semaphore`] are.
pub(crate) struct FairMutex<T> {
    turn: Semaphore,
    value: Mutex<T>,
}

impl<T: Default> Default for FairMutex<T> {
    fn default() -> Self {
        let turn = Semaphore::new(1);
        Self { turn, value: Mutex::default() }
    }
}

impl<T> FairMutex<T> {
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _turn = self.turn.acquire(Duration::MAX);
        work(&mut locked(&self.value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiters_are_served_in_order_and_a_priority_one_goes_ahead() {
        let order = FairMutex::<Vec<usize>>::default();
        let queued = || {
            let state = locked(&order.turn.state);
            state.ordinary.len() + state.priority.len()
        };
        std::thread::scope(|scope| {
            let _held = order.turn.acquire(Duration::ZERO).unwrap();
            for number in 0..5 {
                let order = &order;
                scope.spawn(move || {
                    HAS_PRIORITY.set(number == 4);
                    order.with(|order| order.push(number));
                });
                while queued() <= number {
                    std::thread::yield_now();
                }
            }
            assert!(order.turn.acquire(Duration::ZERO).is_none());
        });
        assert_eq!(order.with(|order| order.clone()), [4, 0, 1, 2, 3]);
        assert!(order.turn.acquire(Duration::ZERO).is_some());
    }
}
