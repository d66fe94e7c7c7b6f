//! A small key-value store beside the tasks. Values are JSON, and signed as results are.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use huey_storage::{Txn, Verdict};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::format::payload::MAX_PAYLOAD_BYTES;
use crate::format::{codec, keys};
use crate::store::Store;
use crate::types::error::{Error, Result};
use crate::types::names::check_name;

/// A named value of type `T` in the storage, which every process of the instance can read and
/// write.
///
/// ```
/// # let huey = huey::Huey::builder("my-app").storage("memory://").build()?;
/// let cursor = huey.value::<u64>("import/cursor");
/// cursor.set(&42)?;
/// assert_eq!(cursor.get()?, Some(42));
/// # Ok::<(), huey::Error>(())
/// ```
pub struct Value<T> {
    store: Arc<Store>,
    name: String,
    time_to_live: Option<Duration>,
    value: PhantomData<fn(T) -> T>,
}

impl<T> Value<T> {
    pub(crate) fn new(store: Arc<Store>, name: String) -> Self {
        Self { store, name, time_to_live: None, value: PhantomData }
    }

    /// Makes the values that are set through this `Value` expire after `time_to_live`.
    #[must_use]
    pub fn expires(self, time_to_live: Duration) -> Self {
        Self { time_to_live: Some(time_to_live), ..self }
    }

    fn key(&self) -> Result<String> {
        check_name("value's name", &self.name).map(|()| [keys::VALUES, &self.name].concat())
    }

    /// Deletes the value, if it is there.
    pub fn delete(&self) -> Result<()> {
        Ok(self.store.client.commit_shared(Txn::new().delete(self.key()?)).map(drop)?)
    }

    /// [`delete`](Self::delete) without blocking.
    pub async fn delete_async(&self) -> Result<()> {
        Ok(self.store.client.commit_shared_async(Txn::new().delete(self.key()?)).await.map(drop)?)
    }
}

impl<T: Serialize> Value<T> {
    /// Sets the value.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the name is invalid, or if the value is over 16 MiB or cannot be
    /// written as JSON.
    pub fn set(&self, value: &T) -> Result<()> {
        Ok(self.store.client.commit_shared(self.put(value)?).map(drop)?)
    }

    /// [`set`](Self::set) without blocking.
    pub async fn set_async(&self, value: &T) -> Result<()> {
        Ok(self.store.client.commit_shared_async(self.put(value)?).await.map(drop)?)
    }

    /// Sets the value only if it is absent, and returns whether it was set.
    pub fn set_if_absent(&self, value: &T) -> Result<bool> {
        let txn = self.put(value)?.if_key(self.key()?, None);
        Ok(self.store.client.commit_shared(txn)? == Verdict::Applied)
    }

    /// [`set_if_absent`](Self::set_if_absent) without blocking.
    pub async fn set_if_absent_async(&self, value: &T) -> Result<bool> {
        let txn = self.put(value)?.if_key(self.key()?, None);
        Ok(self.store.client.commit_shared_async(txn).await? == Verdict::Applied)
    }

    fn put(&self, value: &T) -> Result<Txn> {
        let invalid =
            |why| Error::Invalid(format!("the value {:?} cannot be stored: {why}", self.name));
        let json = codec::encode(value).map_err(invalid)?;
        if json.len() > MAX_PAYLOAD_BYTES {
            return Err(invalid(format!(
                "it is {} bytes, and the limit is {MAX_PAYLOAD_BYTES}",
                json.len()
            )));
        }
        let sealed = self.store.config.sealer.seal(&[b"value", self.name.as_bytes()], &[&json]);
        Ok(Txn::new().put(self.key()?, sealed, self.time_to_live))
    }
}

impl<T: DeserializeOwned> Value<T> {
    /// Reads the value.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the stored value is not a `T`, and [`Error::Untrusted`] if it is
    /// damaged or is not signed with this instance's secret.
    pub fn get(&self) -> Result<Option<T>> {
        self.store.client.value(&self.key()?)?.map(|sealed| self.open(&sealed)).transpose()
    }

    /// Reads and deletes the value. If several callers try at once, only one of them gets it.
    pub fn take(&self) -> Result<Option<T>> {
        let key = self.key()?;
        while let Some(sealed) = self.store.client.value(&key)? {
            let value = self.open(&sealed)?;
            if self.store.client.apply(Txn::new().if_key(&key, Some(sealed)).delete(&key))? {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn open(&self, sealed: &[u8]) -> Result<T> {
        let name = &self.name;
        let opened = self.store.config.sealer.open(&[b"value", name.as_bytes()], sealed);
        let [json] = opened
            .map_err(|why| Error::Untrusted(format!("cannot use the value {name:?}: {why}")))?;
        let invalid =
            |why| Error::Invalid(format!("the value {name:?} is no {}: {why}", type_name::<T>()));
        codec::decode(json.of(sealed)).map_err(invalid)
    }
}

impl<T: DeserializeOwned + Send + 'static> Value<T> {
    /// [`get`](Self::get) without blocking.
    pub async fn get_async(&self) -> Result<Option<T>> {
        let value = self.clone();
        blocking::unblock(move || value.get()).await
    }

    /// [`take`](Self::take) without blocking.
    pub async fn take_async(&self) -> Result<Option<T>> {
        let value = self.clone();
        blocking::unblock(move || value.take()).await
    }
}

impl<T> Clone for Value<T> {
    fn clone(&self) -> Self {
        Self { time_to_live: self.time_to_live, ..Self::new(self.store.clone(), self.name.clone()) }
    }
}

impl<T> fmt::Debug for Value<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Value").field(&self.name).finish()
    }
}
