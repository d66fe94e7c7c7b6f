//! Decides which records of a commit share a row of the table `bucket`.
//!
//! A record is named by a word, a slash and its task's id. If that is a version 7 UUID, it starts with
//! a time in milliseconds. The records of tasks that were enqueued in the same millisecond therefore
//! share the start of their keys, which is the name of their bucket. The rest of a key is its field.

use super::wire::Arg;
use crate::finishes::Record;

const UUID_BYTES: usize = 36;
/// This must match format2/buckets.sql.
const FIELD_BYTES: usize = 23;
/// Fewer records than this gain little from sharing a row.
const MIN_RECORDS: usize = 8;
/// A row with this many bytes of records still fits in a page, and so is not moved to TOAST.
const MAX_ROW_BYTES: usize = 7800;
/// What a record takes in a row beside its value: its field, two lengths and some padding.
const RECORD_OVERHEAD: usize = FIELD_BYTES + 12;

/// The rows of one commit, in the columns that `huey.add_buckets` takes.
#[derive(Default)]
pub(super) struct Buckets<'a> {
    names: Vec<&'a str>,
    ttls: Vec<i64>,
    firsts: Vec<i64>,
    lasts: Vec<i64>,
    fields: Vec<&'a str>,
    values: Vec<&'a [u8]>,
}

/// Returns the bucket's name and the field of a key that can go into a bucket.
pub(super) fn split(key: &str) -> Option<(&str, &str)> {
    let (_, id) = key.split_once('/').filter(|(_, id)| id.len() == UUID_BYTES && id.is_ascii())?;
    let field = &id[UUID_BYTES - FIELD_BYTES..];
    field.starts_with("-7").then(|| key.split_at(key.len() - FIELD_BYTES))
}

impl<'a> Buckets<'a> {
    /// Divides records into those that share rows, and the others.
    pub fn of(mut records: Vec<Record<'a>>) -> (Self, Vec<Record<'a>>) {
        let mut buckets = Self::default();
        let mut others = Vec::new();
        records.sort_by_key(|record| (record.ttl, record.key));
        let mut rest = &records[..];
        while let Some(first) = rest.first() {
            let name = split(first.key).map(|(name, _)| name);
            let mut bytes = first.key.len();
            let is_in_row = |record: &&Record<'_>| {
                bytes += RECORD_OVERHEAD + record.value.len();
                let has_name = name.is_some() && split(record.key).map(|(name, _)| name) == name;
                has_name && record.ttl == first.ttl && bytes <= MAX_ROW_BYTES
            };
            let count = rest.iter().take_while(is_in_row).count();
            let row;
            (row, rest) = rest.split_at(count.max(1));
            match name {
                Some(name) if count >= MIN_RECORDS => buckets.add(name, row),
                _ => others.extend_from_slice(row),
            }
        }
        (buckets, others)
    }

    fn add(&mut self, name: &'a str, row: &[Record<'a>]) {
        self.names.push(name);
        self.ttls.push(row[0].ttl);
        self.firsts.push(self.fields.len() as i64 + 1);
        self.fields.extend(row.iter().map(|record| &record.key[name.len()..]));
        self.values.extend(row.iter().map(|record| record.value));
        self.lasts.push(self.fields.len() as i64);
    }

    pub fn into_args(self) -> [Arg<'a>; 6] {
        let Self { names, ttls, firsts, lasts, fields, values } = self;
        [names.into(), ttls.into(), firsts.into(), lasts.into(), fields.into(), values.into()]
    }
}
