//! The handles of tasks that were enqueued together.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Deref;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use crate::results::handle::Handle;
use crate::results::status;
use crate::results::status::{Depth, Status};
use crate::results::waiter::Waiter;
use crate::types::error::{Error, Result};

/// How many records are read at once.
const PAGE_SIZE: usize = 500;
/// The most tasks for which one wait subscribes to wake-ups. The rest are only polled.
const MAX_WATCHED: usize = 100;

/// The handles of several tasks, in the order in which they were enqueued. It dereferences to a
/// slice of [`Handle`]s.
///
/// ```
/// use std::time::Duration;
///
/// # #[huey::task] fn add(a: i64, b: i64) -> i64 { a + b }
/// # let huey = huey::Huey::builder("my-app").storage("memory://").build()?;
/// let sums = huey.enqueue_all(add::map([(1, 2), (3, 4)]))?;
/// assert_eq!(sums.len(), 2);
///
/// // With a consumer running, this would return `vec![3, 7]`.
/// let waited = sums.wait(Duration::from_millis(1));
/// assert!(matches!(waited, Err(huey::Error::Timeout { .. })));
/// # Ok::<(), huey::Error>(())
/// ```
#[doc(alias("GroupResult", "ResultGroup"))]
pub struct Handles<T>(Vec<Handle<T>>);

impl<T: DeserializeOwned> Handles<T> {
    /// Blocks until all the tasks have completed, and returns their results in order. The timeout
    /// covers the whole wait.
    ///
    /// # Errors
    ///
    /// As for [`Handle::wait`]. The error is that of the first task, in order, that has no result.
    pub fn wait(&self, timeout: Duration) -> Result<Vec<T>> {
        let started = Instant::now();
        let mut results = Vec::with_capacity(self.len());
        while let Some(next) = self.get(results.len()) {
            let result = next.wait(timeout.saturating_sub(started.elapsed()));
            results.push(result.map_err(|error| with_timeout(error, timeout))?);
            results.extend(Self::ready(&self[results.len()..])?);
        }
        Ok(results)
    }

    /// [`wait`](Self::wait) without blocking.
    pub async fn wait_async(&self, timeout: Duration) -> Result<Vec<T>>
    where
        T: Send + 'static,
    {
        let started = Instant::now();
        let mut results = Vec::with_capacity(self.len());
        while let Some(next) = self.get(results.len()) {
            let result = next.wait_async(timeout.saturating_sub(started.elapsed())).await;
            results.push(result.map_err(|error| with_timeout(error, timeout))?);
            let rest: Vec<_> = self[results.len()..].iter().take(PAGE_SIZE).cloned().collect();
            results.extend(blocking::unblock(move || Self::ready(&rest)).await?);
        }
        Ok(results)
    }

    /// Yields each task's position and outcome as the task finishes. At the timeout, each task that
    /// is still unfinished is yielded with [`Error::Timeout`].
    #[doc(alias = "as_completed")]
    pub fn as_finished(&self, timeout: Duration) -> impl Iterator<Item = (usize, Result<T>)> {
        let mut unfinished: Vec<_> = (0..self.len()).collect();
        let mut finished = VecDeque::new();
        let watched = self.iter().take(MAX_WATCHED).map(Handle::id);
        let mut waiter = self.first().map(|first| Waiter::new(&first.reader, watched, timeout));
        std::iter::from_fn(move || {
            let waiter = waiter.as_mut()?;
            while finished.is_empty() && !unfinished.is_empty() {
                let (woken, depth) = waiter.begin_read();
                for page in std::mem::take(&mut unfinished).chunks(PAGE_SIZE) {
                    let handles: Vec<_> = page.iter().map(|&at| &self[at]).collect();
                    for (&at, outcome) in page.iter().zip(Self::outcomes(&handles, depth)) {
                        let outcome = waiter.outcome(self[at].id(), Ok(outcome)).transpose();
                        match outcome.or_else(|| waiter.pause(self[at].id()).err().map(Err)) {
                            Some(outcome) => finished.push_back((at, outcome)),
                            None => unfinished.push(at),
                        }
                    }
                }
                if finished.is_empty()
                    && let Ok(pause) = waiter.pause(self[0].id())
                {
                    pause.wait(woken);
                }
            }
            finished.pop_front()
        })
    }

    /// The results of the leading `handles`, up to the first task that is unfinished.
    fn ready(handles: &[Handle<T>]) -> Result<Vec<T>> {
        let handles: Vec<_> = handles.iter().take(PAGE_SIZE).collect();
        // A storage error is not returned here. The caller next waits for that task, and the wait
        // retries through an outage.
        let is_answer = |outcome: &Result<T>| !matches!(outcome, Err(Error::Storage(_)));
        let outcomes = Self::outcomes(&handles, Depth::Quick).into_iter();
        outcomes.map_while(|status| status.finished().transpose().filter(is_answer)).collect()
    }

    fn outcomes(handles: &[&Handle<T>], depth: Depth) -> Vec<Status<T>> {
        let Some(first) = handles.first() else { return Vec::new() };
        let ids: Vec<_> = handles.iter().map(|handle| handle.id()).collect();
        match status::read_results(first.store(), &ids, depth) {
            Ok(status) => {
                let pairs = handles.iter().zip(status);
                pairs
                    .map(|(handle, status)| status.and_then(|result| handle.decode(&result)))
                    .collect()
            }
            Err(error) => handles.iter().map(|_| Status::Finished(Err(error.clone()))).collect(),
        }
    }
}

/// Makes a timeout error report the length of the whole wait, and not that of the last task's wait.
fn with_timeout(error: Error, waited: Duration) -> Error {
    match error {
        Error::Timeout { id, is_set_aside, .. } => Error::Timeout { id, waited, is_set_aside },
        other => other,
    }
}

impl<T> Deref for Handles<T> {
    type Target = [Handle<T>];

    fn deref(&self) -> &[Handle<T>] {
        &self.0
    }
}

/// All the handles must come from the same instance.
impl<T> FromIterator<Handle<T>> for Handles<T> {
    fn from_iter<I: IntoIterator<Item = Handle<T>>>(handles: I) -> Self {
        Self(handles.into_iter().collect())
    }
}

impl<T> IntoIterator for Handles<T> {
    type Item = Handle<T>;
    type IntoIter = std::vec::IntoIter<Handle<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a Handles<T> {
    type Item = &'a Handle<T>;
    type IntoIter = std::slice::Iter<'a, Handle<T>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

impl<T> Clone for Handles<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> fmt::Debug for Handles<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
