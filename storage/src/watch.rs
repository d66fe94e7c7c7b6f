//! Wake-ups for callers that wait for work or for a key. A backend describes each commit as a
//! notification ([`News`]), and sends it to other processes if it can. Each process passes what it
//! receives to its notifier ([`Bell`]), which wakes the watchers. A wake-up is only a hint, so
//! waking too many watchers is harmless.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex, Weak};
use std::task::Waker;

use crate::mutex::locked;
use crate::{Op, Txn};

/// What can be watched.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topic<'a> {
    /// A claim may now find a task, or a different next due time.
    Work,
    /// This key was put or deleted.
    Key(&'a str),
}

/// A notification of the topics that a commit may have changed. It consists of two short texts,
/// each of which can be sent to other processes and passed to [`Bell::ring`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias("notification"))]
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
    /// The most keys that a notification names. The limit keeps the text well inside the 8,000
    /// bytes that Postgres's NOTIFY carries.
    const MAX_KEYS: usize = 200;

    /// Returns the notification for `txns`, assuming that they are all applied. It does not cover
    /// released permits: only the backend knows whether a task was waiting for one.
    pub fn of(txns: &[Txn]) -> Self {
        let mut notification = Self::default();
        let mut keys = 0;
        let mut name = |key: &str| {
            keys += 1;
            if keys <= Self::MAX_KEYS {
                let _ = write!(notification.keys, "{:x} ", crc32fast::hash(key.as_bytes()));
            }
        };
        let recorded =
            txns.iter().flat_map(|txn| txn.parts().finishes).filter(|it| it.record.is_some());
        recorded.take(Self::MAX_KEYS + 1).for_each(|finish| name(finish.key_and_id().0));
        for op in txns.iter().flat_map(|txn| txn.parts().ops) {
            match op {
                Op::Put { key, .. } | Op::Delete { key } => name(key),
                Op::Push { .. } | Op::Requeue { .. } | Op::Resize { .. } => {
                    notification.work = Self::WORK
                }
                Op::Remove { .. }
                | Op::Rewrite { .. }
                | Op::Add { .. }
                | Op::Take { .. }
                | Op::Release { .. } => {}
            }
        }
        if keys > Self::MAX_KEYS {
            notification.keys = Self::ANY_KEY.into();
        }
        notification
    }
}

/// A yes or no for each kind of [`Topic`].
#[derive(Debug, Clone, Copy)]
pub(crate) struct Topics {
    pub work: bool,
    pub keys: bool,
}

/// A notifier: it holds the watchers of one storage in this process, and wakes them. A backend uses
/// one to implement [`Storage::watch`](crate::Storage::watch).
///
/// # Examples
///
/// ```
/// use std::sync::Arc;
/// use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
/// use std::task::Wake;
///
/// use huey_storage::{Bell, News, Topic, Txn};
///
/// #[derive(Default)]
/// struct Flag(AtomicBool);
///
/// impl Wake for Flag {
///     fn wake(self: Arc<Self>) {
///         self.0.store(true, SeqCst);
///     }
/// }
///
/// let notifier = Bell::default();
/// let woken = Arc::<Flag>::default();
/// let _watch = notifier.watch(Topic::Key("result"), woken.clone().into());
///
/// // A backend does this after each commit.
/// let notification = News::of(&[Txn::new().put("result", "42", None)]);
/// notifier.ring(notification.work);
/// notifier.ring(&notification.keys);
/// assert!(woken.0.load(SeqCst));
/// ```
#[derive(Debug, Clone, Default)]
#[doc(alias("notifier", "pubsub"))]
pub struct Bell(Arc<Mutex<Watchers>>);

/// Identifies a watcher: the checksum of its key, or `None` if it watches work, and a serial
/// number.
type Slot = (Option<u32>, u64);

#[derive(Debug, Default)]
struct Watchers {
    wakers: BTreeMap<Slot, Waker>,
    serial: u64,
}

impl Bell {
    /// Wakes `waker` at each notification that covers `topic`, until the returned guard is dropped.
    pub fn watch(&self, topic: Topic<'_>, waker: Waker) -> Watch {
        let mut watchers = locked(&self.0);
        watchers.serial += 1;
        let checksum = match topic {
            Topic::Work => None,
            Topic::Key(key) => Some(crc32fast::hash(key.as_bytes())),
        };
        let slot = (checksum, watchers.serial);
        watchers.wakers.insert(slot, waker);
        Watch { watchers: Arc::downgrade(&self.0), slot }
    }

    /// Wakes the watchers whose topic is named in `text`, which is one of the texts of a [`News`].
    #[doc(alias("notify"))]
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
        // The lock is released first, because a waker may drop a `Watch`, which takes it.
        drop(watchers);
        woken.into_iter().for_each(Waker::wake);
    }

    /// Wakes every watcher. Call this when notifications may have been missed, as after a
    /// reconnection.
    #[doc(alias("notify_all"))]
    pub fn ring_all(&self) {
        self.ring(News::WORK);
        self.ring(News::ANY_KEY);
    }

    /// Whether anyone watches work, and whether anyone watches a key.
    #[cfg(feature = "postgres")]
    pub(crate) fn watched(&self) -> Topics {
        let watchers = locked(&self.0);
        Topics {
            work: watchers.wakers.first_key_value().is_some_and(|(slot, _)| slot.0.is_none()),
            keys: watchers.wakers.last_key_value().is_some_and(|(slot, _)| slot.0.is_some()),
        }
    }
}

/// Ends a watch when dropped.
#[derive(Debug)]
#[must_use = "the watch ends when this is dropped"]
pub struct Watch {
    watchers: Weak<Mutex<Watchers>>,
    slot: Slot,
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(watchers) = self.watchers.upgrade() {
            let _waker = locked(&watchers).wakers.remove(&self.slot);
        }
    }
}
