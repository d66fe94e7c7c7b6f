//! Serves the requests of concurrent callers together. Requests that arrive while one batch is
//! being served form the next batch, so no timer is needed.
//!
//! A batcher has a thread of its own, which ends when it has been idle for a while. It must not use
//! a shared pool of threads: the callers that wait for it could fill that pool.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use huey_storage::{Error, ErrorKind};

use crate::util::sync::locked;

const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Batcher<R> {
    thread_name: &'static str,
    serve: fn(Vec<R>),
    queue: Mutex<Queue<R>>,
    has_work: Condvar,
}

struct Queue<R> {
    requests: Vec<R>,
    is_serving: bool,
    has_thread: bool,
}

/// Where a batch sends the answer to one request.
pub(crate) struct Reply<T>(async_channel::Sender<T>);

/// The caller's end of a [`Reply`].
pub(crate) struct Pending<T>(async_channel::Receiver<T>);

pub(crate) fn reply<T>() -> (Reply<T>, Pending<T>) {
    let (sender, receiver) = async_channel::bounded(1);
    (Reply(sender), Pending(receiver))
}

impl<T> Reply<T> {
    pub fn send(self, answer: T) {
        // The caller may have been cancelled, or may not want the answer.
        let _ = self.0.try_send(answer);
    }
}

impl<T, E: From<Error>> Pending<Result<T, E>> {
    pub fn wait(self) -> Result<T, E> {
        self.0.recv_blocking().unwrap_or_else(|_| Err(unanswered().into()))
    }

    pub async fn wait_async(self) -> Result<T, E> {
        self.0.recv().await.unwrap_or_else(|_| Err(unanswered().into()))
    }
}

fn unanswered() -> Error {
    Error::new(ErrorKind::Failed, "the storage panicked")
}

impl<R: Send + 'static> Batcher<R> {
    pub fn new(thread_name: &'static str, serve: fn(Vec<R>)) -> Arc<Self> {
        let queue = Queue { requests: Vec::new(), is_serving: false, has_thread: false };
        Arc::new(Self { thread_name, serve, queue: queue.into(), has_work: Condvar::new() })
    }

    /// Queues a request without blocking.
    pub fn submit(self: &Arc<Self>, request: R) {
        locked(&self.queue).requests.push(request);
        self.wake_thread();
    }

    /// Queues a request. If no batch is being served, this thread serves it, which spares a lone
    /// caller the switch to another thread.
    pub fn submit_blocking(self: &Arc<Self>, request: R) {
        locked(&self.queue).requests.push(request);
        if self.serve_batch() {
            self.wake_thread();
        }
    }

    /// Serves the requests that are waiting, and says whether it did.
    fn serve_batch(&self) -> bool {
        let mut queue = locked(&self.queue);
        if !queue.needs_serving() {
            return false;
        }
        queue.is_serving = true;
        let batch = std::mem::take(&mut queue.requests);
        drop(queue);
        // After a panic in a custom storage, the dropped replies tell the callers.
        if catch_unwind(AssertUnwindSafe(|| (self.serve)(batch))).is_err() {
            tracing::error!("the storage panicked");
        }
        locked(&self.queue).is_serving = false;
        true
    }

    fn wake_thread(self: &Arc<Self>) {
        let mut queue = locked(&self.queue);
        if !queue.needs_serving() {
            return;
        }
        if std::mem::replace(&mut queue.has_thread, true) {
            return self.has_work.notify_one();
        }
        drop(queue);
        let batcher = self.clone();
        let thread = std::thread::Builder::new();
        if let Err(error) = thread.name(self.thread_name.into()).spawn(move || batcher.run()) {
            tracing::warn!(%error, "cannot start a thread, so a caller does its work");
            locked(&self.queue).has_thread = false;
            while self.serve_batch() {}
        }
    }

    fn run(&self) {
        loop {
            while self.serve_batch() {}
            let is_idle = |queue: &mut Queue<R>| !queue.needs_serving();
            let woken =
                self.has_work.wait_timeout_while(locked(&self.queue), IDLE_TIMEOUT, is_idle);
            let (mut queue, _) = woken.unwrap_or_else(PoisonError::into_inner);
            if !queue.needs_serving() {
                queue.has_thread = false;
                return;
            }
        }
    }
}

impl<R> Queue<R> {
    fn needs_serving(&self) -> bool {
        !self.is_serving && !self.requests.is_empty()
    }
}
