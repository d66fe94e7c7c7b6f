//! The usual transaction of a consumer, in a compact form.
//!
//! As lists of guards and operations, it would take six allocations that a worker makes and another
//! thread frees. That costs more than running a small task does.

use std::time::Duration;

use crate::Token;

/// This is enough for the key of a record if its task's id is a UUID.
const MAX_KEY_BYTES: usize = 46;

/// The record that a finished task leaves.
#[doc(hidden)]
#[derive(Debug, Clone)]
pub struct NewRecord {
    /// The key is this and then the task's id.
    pub prefix: &'static str,
    pub value: Vec<u8>,
    pub ttl: Duration,
}

/// Removes a task if it has its token, adds 1 to a counter, and may store a record.
#[derive(Debug, Clone)]
pub(crate) struct Finish {
    /// The record's prefix, if there is a record, and then the id.
    key: [u8; MAX_KEY_BYTES],
    id_start: u8,
    id_end: u8,
    pub token: Token,
    pub counter: &'static str,
    /// The record's value and time to live.
    pub record: Option<(Vec<u8>, Duration)>,
}

impl Finish {
    pub fn fits(id: &str, record: Option<&NewRecord>) -> bool {
        record.map_or(0, |record| record.prefix.len()) + id.len() <= MAX_KEY_BYTES
    }

    /// The id and the record must [fit](Self::fits).
    pub fn new(id: &str, token: Token, counter: &'static str, record: Option<NewRecord>) -> Self {
        let prefix = record.as_ref().map_or("", |record| record.prefix);
        let (id_start, id_end) = (prefix.len(), prefix.len() + id.len());
        let mut key = [0; MAX_KEY_BYTES];
        key[..id_start].copy_from_slice(prefix.as_bytes());
        key[id_start..id_end].copy_from_slice(id.as_bytes());
        let record = record.map(|record| (record.value, record.ttl));
        Self { key, id_start: id_start as u8, id_end: id_end as u8, token, counter, record }
    }

    /// The record's key, and the task's id.
    pub fn key_and_id(&self) -> (&str, &str) {
        let key = str::from_utf8(&self.key[..self.id_end.into()]).expect("it was made of texts");
        (key, &key[self.id_start.into()..])
    }
}
