//! The handles of tasks that were enqueued together.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Deref;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::look::{Seen, look_for_results};
use super::waiter::Waiter;
use crate::{Error, Handle, Result};

/// How many records are read at once, and how many tasks are watched. The rest are polled.
const STRIDE: usize = 500;
const WATCHED: usize = 100;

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
                    .map_err(|it| whole(it, timeout))?,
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
            results.push(result.map_err(|it| whole(it, timeout))?);
            let rest: Vec<_> = self[results.len()..].iter().take(STRIDE).cloned().collect();
            results.extend(blocking::unblock(move || Self::ready(&rest)).await?);
        }
        Ok(results)
    }

    /// Each task's position and outcome as it comes. At the timeout, those that are left come
    /// with [`Error::Timeout`].
    pub fn as_finished(&self, timeout: Duration) -> impl Iterator<Item = (usize, Result<T>)> {
        let (mut open, mut come): (Vec<_>, _) = ((0..self.len()).collect(), VecDeque::new());
        let watched = self.iter().take(WATCHED).map(Handle::id);
        let mut waiter = self.first().map(|first| Waiter::new(&first.huey, watched, timeout));
        std::iter::from_fn(move || {
            let waiter = waiter.as_mut()?;
            while come.is_empty() && !open.is_empty() {
                let (woken, is_thorough) = waiter.round();
                for stretch in std::mem::take(&mut open).chunks(STRIDE) {
                    let handles: Vec<_> = stretch.iter().map(|&at| &self[at]).collect();
                    for (&at, outcome) in stretch.iter().zip(Self::outcomes(&handles, is_thorough))
                    {
                        let outcome = waiter.endure(self[at].id(), Ok(outcome)).transpose();
                        match outcome.or_else(|| waiter.pause(self[at].id()).err().map(Err)) {
                            Some(outcome) => come.push_back((at, outcome)),
                            None => open.push(at),
                        }
                    }
                }
                if come.is_empty()
                    && let Ok(pause) = waiter.pause(self[0].id())
                {
                    pause.wait(woken);
                }
            }
            come.pop_front()
        })
    }

    /// The results at the start of `handles` that have come.
    fn ready(handles: &[Handle<T>]) -> Result<Vec<T>> {
        let handles: Vec<_> = handles.iter().take(STRIDE).collect();
        // The wait for the next one sees an outage through.
        let is_answer = |outcome: &Result<T>| !matches!(outcome, Err(Error::Storage(_)));
        let outcomes = Self::outcomes(&handles, false).into_iter();
        outcomes.map_while(|seen| seen.ended().transpose().filter(is_answer)).collect()
    }

    fn outcomes(handles: &[&Handle<T>], is_thorough: bool) -> Vec<Seen<T>> {
        let Some(Handle { huey, .. }) = handles.first() else { return Vec::new() };
        match look_for_results(
            huey,
            &handles.iter().map(|it| it.id()).collect::<Vec<_>>(),
            is_thorough,
        ) {
            Ok(seen) => {
                let pairs = handles.iter().zip(seen);
                pairs.map(|(handle, seen)| seen.and_then(|result| handle.decode(&result))).collect()
            }
            Err(error) => handles.iter().map(|_| Seen::Ended(Err(error.clone()))).collect(),
        }
    }
}

/// A timeout as that of the whole wait.
fn whole(error: Error, waited: Duration) -> Error {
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
