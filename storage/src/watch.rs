//! Wake-ups. A backend turns each commit into [`News`], carries that to other processes as it
//! can, and rings their [`Bell`].

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::task::Waker;

use crate::{Op, Txn};

/// What can be watched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topic<'a> {
    /// A claim may now give another answer.
    Work,
    /// This key was put or deleted.
    Key(&'a str),
}

/// The topics that a commit may have changed, as two short texts.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct News {
    /// [`News::WORK`], or empty.
    pub work: &'static str,
    /// The checksums of the keys written, [`News::ANY_KEY`] if there are many, or empty.
    pub keys: String,
}

impl News {
    /// The text that wakes the watchers of [`Topic::Work`].
    pub const WORK: &str = "work";
    /// The text that wakes the watchers of every key.
    pub const ANY_KEY: &str = "keys";
    /// Keeps the text well inside the 8,000 bytes that Postgres's NOTIFY carries.
    const MOST_KEYS: usize = 200;

    /// What `txns` change if they are applied. Permits freed by a removal are not seen here.
    pub fn of(txns: &[Txn]) -> Self {
        let mut news = Self::default();
        let mut keys = 0;
        for op in txns.iter().flat_map(Txn::ops) {
            match op {
                Op::Put { key, .. } | Op::Delete { key } => {
                    keys += 1;
                    if keys <= Self::MOST_KEYS {
                        let _ = write!(news.keys, "{:x} ", crc32fast::hash(key.as_bytes()));
                    }
                }
                Op::Push { .. } | Op::Requeue { .. } | Op::Resize { .. } => news.work = Self::WORK,
                Op::Remove { .. }
                | Op::Rewrite { .. }
                | Op::Add { .. }
                | Op::Take { .. }
                | Op::Release { .. } => {}
            }
        }
        if keys > Self::MOST_KEYS {
            news.keys = Self::ANY_KEY.into();
        }
        news
    }
}

/// The watchers of one storage in this process.
#[derive(Debug, Clone, Default)]
pub struct Bell(Arc<Mutex<Watchers>>);

/// A key's checksum or `None` for work, and a serial number.
type Slot = (Option<u32>, u64);

#[derive(Debug, Default)]
struct Watchers {
    wakers: BTreeMap<Slot, Waker>,
    serial: u64,
}

impl Bell {
    /// Wakes `waker` at each ring that covers `topic`, until the guard is dropped.
    pub fn watch(&self, topic: Topic<'_>, waker: Waker) -> Watch {
        let mut watchers = locked(&self.0);
        watchers.serial += 1;
        let checksum = match topic {
            Topic::Work => None,
            Topic::Key(key) => Some(crc32fast::hash(key.as_bytes())),
        };
        let slot = (checksum, watchers.serial);
        watchers.wakers.insert(slot, waker);
        Watch { bell: Arc::downgrade(&self.0), slot }
    }

    /// Wakes the watchers that one of the texts of a [`News`] concerns.
    pub fn ring(&self, text: &str) {
        let mut woken = Vec::new();
        let watchers = locked(&self.0);
        for word in text.split_ascii_whitespace() {
            let (first, last) = match (word, u32::from_str_radix(word, 16)) {
                (News::WORK, _) => (None, None),
                (_, Ok(checksum)) => (Some(checksum), Some(checksum)),
                _ => (Some(0), Some(u32::MAX)),
            };
            let concerned = watchers.wakers.range((first, 0)..=(last, u64::MAX));
            woken.extend(concerned.map(|(_, waker)| waker.clone()));
        }
        // A waker may drop a watch, which takes the lock.
        drop(watchers);
        woken.into_iter().for_each(Waker::wake);
    }

    /// Wakes every watcher: for when news may have been missed.
    pub fn ring_all(&self) {
        self.ring(News::WORK);
        self.ring(News::ANY_KEY);
    }

    /// Whether anyone watches work, and whether anyone watches a key.
    #[cfg(feature = "postgres")]
    pub(crate) fn watched(&self) -> [bool; 2] {
        let watchers = locked(&self.0);
        [
            watchers.wakers.first_key_value().is_some_and(|(slot, _)| slot.0.is_none()),
            watchers.wakers.last_key_value().is_some_and(|(slot, _)| slot.0.is_some()),
        ]
    }
}

/// Ends a watch when dropped.
#[derive(Debug)]
#[must_use = "the watch ends when this is dropped"]
pub struct Watch {
    bell: Weak<Mutex<Watchers>>,
    slot: Slot,
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(bell) = self.bell.upgrade() {
            let _waker = locked(&bell).wakers.remove(&self.slot);
        }
    }
}

/// Locks a mutex whose data stays sound across a panic.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
