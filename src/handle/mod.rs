//! Reading a task's outcome, now or when it comes.

mod look;
mod many;
mod waiter;

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use huey_storage::Txn;
use serde::de::DeserializeOwned;

pub(crate) use self::look::Request as Look;
use self::look::{Answer, Seen, look};
pub use self::many::Handles;
use self::waiter::Waiter;
use crate::enqueue::Receipt;
use crate::record::Kept;
use crate::{Error, Huey, Progress, Record, Result, TaskId, codec};

/// An enqueued task whose result is a `T`. Dropping it does not affect the task.
pub struct Handle<T> {
    pub(crate) huey: Huey,
    id: TaskId,
    is_duplicate: bool,
    result: PhantomData<fn() -> T>,
}

impl Huey {
    /// The handle of a task that any process has enqueued.
    pub fn handle<T>(&self, id: impl Into<TaskId>) -> Handle<T> {
        Handle::new(self, Receipt { id: id.into(), is_duplicate: false })
    }
}

impl<T> Handle<T> {
    pub(crate) fn new(huey: &Huey, Receipt { id, is_duplicate }: Receipt) -> Self {
        Self { huey: huey.clone(), id, is_duplicate, result: PhantomData }
    }

    /// The task's id.
    pub fn id(&self) -> &TaskId {
        &self.id
    }

    /// Whether the enqueue that gave this handle found the task there already.
    pub fn is_duplicate(&self) -> bool {
        self.is_duplicate
    }

    /// All that is known of the task.
    pub fn record(&self) -> Result<Record> {
        self.huey.record(&self.id)?.ok_or_else(|| Error::NotFound(self.id.clone()))
    }

    /// [`record`](Self::record) without blocking.
    pub async fn record_async(&self) -> Result<Record> {
        self.unblock(Handle::record).await
    }

    /// What the task last [reported](crate::Context::progress).
    pub fn progress(&self) -> Result<Option<Progress>> {
        Ok(self.record()?.progress)
    }

    /// [`progress`](Self::progress) without blocking.
    pub async fn progress_async(&self) -> Result<Option<Progress>> {
        self.unblock(Handle::progress).await
    }

    pub(crate) async fn unblock<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Handle<()>) -> R + Send + 'static,
    ) -> R {
        let handle = self.huey.handle(&self.id);
        blocking::unblock(move || work(&handle)).await
    }

    fn kept(&self) -> Result<Option<Kept>> {
        look(&self.huey, &[&self.id], true)?.pop().map_or(Ok(None), Seen::ended)
    }

    /// The encoded result.
    fn json(&self, is_thorough: bool) -> Answer {
        let (request, answer) = Look::new(&self.huey, &self.id, is_thorough)?;
        self.huey.batchers.looks.submit_blocking(request);
        answer.wait()
    }

    async fn json_async(&self, is_thorough: bool) -> Answer {
        let (request, answer) = Look::new(&self.huey, &self.id, is_thorough)?;
        self.huey.batchers.looks.submit(request);
        answer.wait_async().await
    }
}

impl<T: DeserializeOwned> Handle<T> {
    /// The result, or `None` if the task has not ended. Any end without a result is
    /// [`Error::Failed`]. Reading does not delete it.
    pub fn poll(&self) -> Result<Option<T>> {
        self.json(true)?.ended()?.map(|json| self.decode(&json)).transpose()
    }

    /// [`poll`](Self::poll) without blocking.
    pub async fn poll_async(&self) -> Result<Option<T>> {
        self.json_async(true).await?.ended()?.map(|json| self.decode(&json)).transpose()
    }

    /// Blocks until the task has ended, after any retries, or until `timeout` has passed.
    pub fn wait(&self, timeout: Duration) -> Result<T> {
        let mut waiter = Waiter::new(&self.huey, [&self.id].into_iter(), timeout);
        loop {
            let (woken, is_thorough) = waiter.round();
            if let Some(json) = waiter.endure(&self.id, self.json(is_thorough))? {
                return self.decode(&json);
            }
            waiter.pause(&self.id)?.wait(woken);
        }
    }

    /// [`wait`](Self::wait) without blocking. It holds no thread while it waits.
    pub async fn wait_async(&self, timeout: Duration) -> Result<T> {
        let mut waiter = Waiter::new(&self.huey, [&self.id].into_iter(), timeout);
        loop {
            let (woken, is_thorough) = waiter.round();
            if let Some(json) = waiter.endure(&self.id, self.json_async(is_thorough).await)? {
                return self.decode(&json);
            }
            waiter.pause(&self.id)?.wait_async(woken).await;
        }
    }

    /// Like [`poll`](Self::poll), and deletes the record, also that of a failure.
    /// Of several callers, one gets it and the others get [`Error::NotFound`].
    pub fn take(&self) -> Result<Option<T>> {
        while let Some(kept) = self.kept()? {
            // A result of another type is not deleted.
            let outcome = match kept.outcome(&self.huey)? {
                Ok(json) => Ok(Some(self.decode(&json)?)),
                Err(failure) => Err(failure.into()),
            };
            if self.huey.link().apply(kept.delete())? {
                if let (Some(link), Some(key)) =
                    (&self.huey.results, kept.header.result_key(&kept.id))
                {
                    // The caller must get it now, and it expires in any case.
                    let _ = link.apply(Txn::new().delete(key));
                }
                return outcome;
            }
        }
        Ok(None)
    }

    /// [`take`](Self::take) without blocking.
    pub async fn take_async(&self) -> Result<Option<T>>
    where
        T: Send + 'static,
    {
        let handle = self.clone();
        blocking::unblock(move || handle.take()).await
    }

    fn decode(&self, json: &[u8]) -> Result<T> {
        codec::decode(json).map_err(|why| {
            Error::Invalid(format!(
                "the result of task {} is no {}: {why}",
                self.id,
                type_name::<T>()
            ))
        })
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self { is_duplicate: self.is_duplicate, ..self.huey.handle(&self.id) }
    }
}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.id.as_str()).finish()
    }
}
