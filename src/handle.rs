//! Reading a task's outcome, now or when it comes.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use huey_storage::{Topic, Txn};
use serde::de::DeserializeOwned;

use crate::{Error, Huey, Result, TaskId, codec, keys, record};

/// A waiter that is not woken looks again after this long, and then twice as long up to a second.
const FIRST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_secs(1);

/// An enqueued task whose result is a `T`. Dropping it does not affect the task.
pub struct Handle<T> {
    huey: Huey,
    id: TaskId,
    result: PhantomData<fn() -> T>,
}

impl Huey {
    /// The handle of a task that any process has enqueued.
    pub fn handle<T>(&self, id: impl Into<TaskId>) -> Handle<T> {
        Handle { huey: self.clone(), id: id.into(), result: PhantomData }
    }
}

impl<T> Handle<T> {
    /// The task's id.
    pub fn id(&self) -> &TaskId {
        &self.id
    }

    /// The task's record with its key, if it has ended.
    fn record(&self) -> Result<Option<(String, Vec<u8>)>> {
        let keys = keys::records(self.id.as_str());
        let found = self.huey.link().read(|storage| storage.get(&[&keys[0], &keys[1]]))?;
        Ok(keys.into_iter().zip(found.values).find_map(|(key, record)| Some((key, record?))))
    }

    /// The same, but an error if the task is not stored either.
    fn record_or_task(&self) -> Result<Option<(String, Vec<u8>)>> {
        let not_found = || Error::NotFound(self.id.clone());
        crate::options::check_name("task", self.id.as_str()).map_err(|_| not_found())?;
        if let Some(record) = self.record()? {
            return Ok(Some(record));
        }
        if self.huey.link().read(|storage| storage.find(&[self.id.as_str()]))? != [None] {
            return Ok(None);
        }
        // It may have ended between those two reads.
        self.record()?.ok_or_else(not_found).map(Some)
    }
}

impl<T: DeserializeOwned> Handle<T> {
    /// The result, or `None` if the task has not ended. A failure is [`Error::Failed`].
    /// Reading does not delete it.
    pub fn poll(&self) -> Result<Option<T>> {
        self.record_or_task()?.map(|(_, record)| self.outcome(&record)?).transpose()
    }

    /// Blocks until the task has ended, after any retries, or until `timeout` has passed.
    pub fn wait(&self, timeout: Duration) -> Result<T> {
        let (started, mut polled, mut pause) = (Instant::now(), Instant::now(), FIRST_POLL);
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let _watches = keys::records(self.id.as_str())
            .map(|key| self.huey.link().storage().watch(Topic::Key(&key), waker.clone()));
        let mut found = self.record_or_task()?;
        loop {
            if let Some((_, record)) = found {
                return self.outcome(&record)?;
            }
            let Some(left) = timeout.checked_sub(started.elapsed()) else {
                return Err(Error::Timeout { id: self.id.clone(), waited: timeout });
            };
            thread::park_timeout(left.min(pause.saturating_sub(polled.elapsed())));
            // A wake-up is about the record. Only a poll asks whether the task is still there.
            found = if polled.elapsed() < pause {
                self.record()?
            } else {
                (polled, pause) = (Instant::now(), LONGEST_POLL.min(pause * 2));
                self.record_or_task()?
            };
        }
    }

    /// Like [`poll`](Self::poll), and deletes the record, also that of a failure.
    /// Of several callers, one gets it and the others get [`Error::NotFound`].
    pub fn take(&self) -> Result<Option<T>> {
        while let Some((key, record)) = self.record_or_task()? {
            let outcome = self.outcome(&record)?;
            if self.huey.link().apply(Txn::new().if_key(&key, Some(record)).delete(key))? {
                return outcome.map(Some);
            }
        }
        Ok(None)
    }

    /// The outer error is that the record cannot be read; the inner, that the task failed.
    fn outcome(&self, record: &[u8]) -> Result<Result<T>> {
        let kept = record::open(&self.huey.config.sealer, self.id.as_str(), record)?;
        if let Some(failure) = kept.last.failure {
            return Ok(Err(failure.into()));
        }
        codec::decode(&kept.result).map(Ok).map_err(|why| {
            Error::Invalid(format!(
                "the result of task {} is no {}: {why}",
                self.id,
                type_name::<T>()
            ))
        })
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        self.huey.handle(&self.id)
    }
}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.id.as_str()).finish()
    }
}
