//! The keys and values of an instance that is held in memory, with an index on their expiries.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry as Slot;
use std::ops::Bound;
use std::sync::Arc;

use crate::Time;

pub(super) struct Entry {
    pub value: Box<[u8]>,
    pub expires: Time,
    /// Tells apart the keys that expire together, which is cheaper than comparing them.
    number: u64,
}

#[derive(Default)]
pub(super) struct Entries {
    by_key: BTreeMap<Arc<str>, Entry>,
    /// The keys that expire, by their time and number.
    by_expiry: BTreeMap<(Time, u64), Arc<str>>,
    last_number: u64,
    /// The total size of the keys and values.
    pub bytes: u64,
}

impl Entries {
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.by_key.get(key)
    }

    /// The entries between two bounds in order, including those that have expired.
    pub fn range(
        &self,
        from: Bound<&str>,
        to: Bound<&str>,
    ) -> impl DoubleEndedIterator<Item = (&str, &Entry)> {
        self.by_key.range::<str, _>((from, to)).map(|(key, entry)| (&**key, entry))
    }

    pub fn expired(&self, now: Time) -> impl Iterator<Item = &str> {
        self.by_expiry.range(..=(now, u64::MAX)).map(|(_, key)| &**key)
    }

    pub fn put(&mut self, key: &str, value: &[u8], expires: Time) {
        self.last_number += 1;
        self.bytes += (key.len() + value.len()) as u64;
        let entry = Entry { value: value.into(), expires, number: self.last_number };
        let slot = self.by_key.entry(key.into());
        if expires < Time::MAX {
            self.by_expiry.insert((expires, entry.number), slot.key().clone());
        }
        match slot {
            Slot::Vacant(slot) => _ = slot.insert(entry),
            Slot::Occupied(mut slot) => {
                let old = slot.insert(entry);
                self.forget(key, old);
            }
        }
    }

    pub fn delete(&mut self, key: &str) {
        if let Some(old) = self.by_key.remove(key) {
            self.forget(key, old);
        }
    }

    fn forget(&mut self, key: &str, old: Entry) {
        self.bytes -= (key.len() + old.value.len()) as u64;
        self.by_expiry.remove(&(old.expires, old.number));
    }
}
