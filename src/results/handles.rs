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

/// How many records are read at once, and how many tasks are watched. The rest are polled.
const PAGE_SIZE: usize = 500;
const MAX_WATCHED: usize = 100;

/// A group of tasks, in the order in which they were enqueued. It is a slice of their handles too.
pub struct Handles<T>(Vec<Handle<T>>);

impl<T: DeserializeOwned> Handles<T> {
    /// The results in order, once all have come, or the first failure in that order.
    /// The timeout is for them all.
    pub fn wait(&self, timeout: Duration) -> Result<Vec<T>> {
        let (started, mut results) = (Instant::now(), Vec::with_capacity(self.len()));
        while let Some(next) = self.get(results.len()) {
            results.push(
                next.wait(timeout.saturating_sub(started.elapsed()))
                    .map_err(|it| with_timeout(it, timeout))?,
            );
            results.extend(Self::ready(&self[results.len()..])?);
        }
        Ok(results)
    }

    /// [`wait`](Self::wait) without blocking.
    pub async fn wait_async(&self, timeout: Duration) -> Result<Vec<T>>
    where
        T: Send + 'static,
    {
        let (started, mut results) = (Instant::now(), Vec::with_capacity(self.len()));
        while let Some(next) = self.get(results.len()) {
            let result = next.wait_async(timeout.saturating_sub(started.elapsed())).await;
            results.push(result.map_err(|it| with_timeout(it, timeout))?);
            let rest: Vec<_> = self[results.len()..].iter().take(PAGE_SIZE).cloned().collect();
            results.extend(blocking::unblock(move || Self::ready(&rest)).await?);
        }
        Ok(results)
    }

    /// Each task's position and outcome as it comes. At the timeout, those that are left come
    /// with [`Error::Timeout`].
    pub fn as_finished(&self, timeout: Duration) -> impl Iterator<Item = (usize, Result<T>)> {
        let (mut unfinished, mut finished): (Vec<_>, _) =
            ((0..self.len()).collect(), VecDeque::new());
        let watched = self.iter().take(MAX_WATCHED).map(Handle::id);
        let mut waiter =
            self.first().map(|first| Waiter::new(&first.store().client, watched, timeout));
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

    /// The results at the start of `handles` that have come.
    fn ready(handles: &[Handle<T>]) -> Result<Vec<T>> {
        let handles: Vec<_> = handles.iter().take(PAGE_SIZE).collect();
        // The wait for the next one sees an outage through.
        let is_answer = |outcome: &Result<T>| !matches!(outcome, Err(Error::Storage(_)));
        let outcomes = Self::outcomes(&handles, Depth::Quick).into_iter();
        outcomes.map_while(|status| status.finished().transpose().filter(is_answer)).collect()
    }

    fn outcomes(handles: &[&Handle<T>], depth: Depth) -> Vec<Status<T>> {
        let Some(first) = handles.first() else { return Vec::new() };
        match status::read_results(
            first.store(),
            &handles.iter().map(|it| it.id()).collect::<Vec<_>>(),
            depth,
        ) {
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

/// A timeout as that of the whole wait.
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

/// The handles must be of one instance.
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
