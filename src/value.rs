//! A small key-value store beside the tasks. Values are JSON, and signed as results are.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use huey_storage::{Txn, Verdict};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::message::LARGEST;
use crate::options::check_name;
use crate::{Error, Huey, Result, codec, keys};

/// The place of one `T` in the storage, which every process of the instance can reach.
pub struct Value<T> {
    huey: Huey,
    name: String,
    life: Option<Duration>,
    value: PhantomData<fn(T) -> T>,
}

impl Huey {
    /// The value called `name`, which has 1 to 200 bytes. It stays until it is deleted, unless it
    /// is set through [`expires`](Value::expires).
    pub fn value<T>(&self, name: impl Into<String>) -> Value<T> {
        Value { huey: self.clone(), name: name.into(), life: None, value: PhantomData }
    }
}

impl<T> Value<T> {
    /// Has whatever is set through this expire after `life`.
    #[must_use]
    pub fn expires(self, life: Duration) -> Self {
        Self { life: Some(life), ..self }
    }

    fn key(&self) -> Result<String> {
        check_name("value's name", &self.name).map(|()| [keys::VALUES, &self.name].concat())
    }

    /// Deletes it, if it is there.
    pub fn delete(&self) -> Result<()> {
        Ok(self.huey.link().share(Txn::new().delete(self.key()?)).map(drop)?)
    }

    /// [`delete`](Self::delete) without blocking.
    pub async fn delete_async(&self) -> Result<()> {
        Ok(self.huey.link().share_async(Txn::new().delete(self.key()?)).await.map(drop)?)
    }
}

impl<T: Serialize> Value<T> {
    /// Sets it.
    pub fn set(&self, value: &T) -> Result<()> {
        Ok(self.huey.link().share(self.put(value)?).map(drop)?)
    }

    /// [`set`](Self::set) without blocking.
    pub async fn set_async(&self, value: &T) -> Result<()> {
        Ok(self.huey.link().share_async(self.put(value)?).await.map(drop)?)
    }

    /// Sets it only if it is absent, and says whether it did.
    pub fn set_if_absent(&self, value: &T) -> Result<bool> {
        Ok(self.huey.link().share(self.put(value)?.if_key(self.key()?, None))? == Verdict::Applied)
    }

    /// [`set_if_absent`](Self::set_if_absent) without blocking.
    pub async fn set_if_absent_async(&self, value: &T) -> Result<bool> {
        let txn = self.put(value)?.if_key(self.key()?, None);
        Ok(self.huey.link().share_async(txn).await? == Verdict::Applied)
    }

    fn put(&self, value: &T) -> Result<Txn> {
        let unfit =
            |why| Error::Invalid(format!("the value {:?} cannot be stored: {why}", self.name));
        let json = codec::encode(value).map_err(unfit)?;
        if json.len() > LARGEST {
            return Err(unfit(format!("it is {} bytes, and the limit is {LARGEST}", json.len())));
        }
        let sealed = self.huey.config.sealer.seal(&[b"value", self.name.as_bytes()], &[&json]);
        Ok(Txn::new().put(self.key()?, sealed, self.life))
    }
}

impl<T: DeserializeOwned> Value<T> {
    /// Reads it.
    pub fn get(&self) -> Result<Option<T>> {
        self.huey.link().value(&self.key()?)?.map(|sealed| self.open(&sealed)).transpose()
    }

    /// Reads and deletes it. Of several callers, one gets it.
    pub fn take(&self) -> Result<Option<T>> {
        let key = self.key()?;
        while let Some(sealed) = self.huey.link().value(&key)? {
            let value = self.open(&sealed)?;
            if self.huey.link().apply(Txn::new().if_key(&key, Some(sealed)).delete(&key))? {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    fn open(&self, sealed: &[u8]) -> Result<T> {
        let name = &self.name;
        let opened = self.huey.config.sealer.open(&[b"value", name.as_bytes()], sealed);
        let [json] = opened
            .map_err(|why| Error::Untrusted(format!("cannot use the value {name:?}: {why}")))?;
        let unfit =
            |why| Error::Invalid(format!("the value {name:?} is no {}: {why}", type_name::<T>()));
        codec::decode(json.of(sealed)).map_err(unfit)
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
        Self { life: self.life, ..self.huey.value(&self.name) }
    }
}

impl<T> fmt::Debug for Value<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Value").field(&self.name).finish()
    }
}
