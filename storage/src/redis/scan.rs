//! Lists keys in order. Redis has the plain keys in order, but not the fields of a bucket (see
//! `keys.lua`), so the two are merged here.

use super::scripts::{MAX_ITEMS_PER_SCRIPT, Scripts};
use crate::export::{MAX_PAGE_BYTES, time_left};
use crate::{Op, Result};

/// What the query `entries` returns: the time, some keys, their values and expiries, and whether it
/// has stopped early.
type Entries = (i64, Vec<String>, Vec<Option<Vec<u8>>>, Vec<i64>, bool);

/// The keys to list.
#[derive(Clone, Copy)]
pub(super) enum Range<'a> {
    /// The keys that start with `prefix`, upwards.
    Forward { prefix: &'a str },
    /// The keys down to `from`, downwards.
    Back { from: &'a str },
}

impl Range<'_> {
    /// Whether `a` is listed before `b`.
    fn precedes(self, a: &str, b: &str) -> bool {
        if matches!(self, Self::Forward { .. }) { a < b } else { a > b }
    }

    fn contains(self, key: &str) -> bool {
        match self {
            Self::Forward { prefix } => key.starts_with(prefix),
            Self::Back { from } => key >= from,
        }
    }

    /// The lower and the upper bound for ZRANGEBYLEX of the keys that are listed after `after`.
    fn bounds(self, after: &str) -> [Vec<u8>; 2] {
        let excluding = [b"(", after.as_bytes()].concat();
        match self {
            Self::Forward { prefix } => [
                if after < prefix { [b"[", prefix.as_bytes()].concat() } else { excluding },
                [b"(", prefix.as_bytes(), b"\xff"].concat(),
            ],
            Self::Back { from } => [[b"[", from.as_bytes()].concat(), excluding],
        }
    }

    /// A name that is listed before all the keys of a bucket. Its fields start with a hex digit.
    fn start_of(self, bucket: String) -> String {
        if matches!(self, Self::Forward { .. }) { bucket } else { bucket + "g" }
    }
}

/// Some consecutive keys, expired ones included.
pub(super) struct Batch {
    pub puts: Vec<Op>,
    /// The name after which to go on, if there may be more keys.
    pub end: Option<String>,
}

fn key_of(put: &Op) -> &str {
    if let Op::Put { key, .. } = put { key } else { "" }
}

fn batch((now, keys, values, expiries, is_cut): Entries) -> Batch {
    let end = keys.last().filter(|_| is_cut).cloned();
    let put = |((key, value), expires): ((String, Option<Vec<u8>>), i64)| {
        Some(Op::Put { key, value: value?, ttl: time_left(expires.into(), now.into()) })
    };
    Batch { puts: keys.into_iter().zip(values).zip(expiries).filter_map(put).collect(), end }
}

impl Scripts {
    /// Reads up to `limit` keys after `after`. The batch may be empty although more keys follow.
    fn next_keys(&self, range: Range<'_>, after: &str, limit: usize) -> Result<Batch> {
        let limit = limit.clamp(1, MAX_ITEMS_PER_SCRIPT);
        let is_back = matches!(range, Range::Back { .. });
        let [low, high] = range.bounds(after);
        let (plain, buckets, next_bucket): (_, Vec<(String, Vec<String>)>, Option<String>) =
            self.query(&[&"keys", &i64::from(is_back), &&*low, &&*high, &limit, &MAX_PAGE_BYTES])?;
        let Batch { mut puts, end } = batch(plain);
        let mut ends = Vec::from_iter(end);
        ends.extend(next_bucket.map(|bucket| range.start_of(bucket)));

        let order = |a: &str, b: &str| if is_back { b.cmp(a) } else { a.cmp(b) };
        let mut bucketed = Vec::new();
        for (bucket, fields) in buckets {
            let keys = fields.iter().map(|field| [&*bucket, field].concat());
            bucketed.extend(keys.filter(|key| range.contains(key) && range.precedes(after, key)));
        }
        bucketed.sort_unstable_by(|a, b| order(a, b));
        if !bucketed.is_empty() {
            let keys: Vec<_> = bucketed.iter().take(limit).map(String::as_str).collect();
            let read = batch(self.query(&[&"entries", &keys, &MAX_PAGE_BYTES, &limit])?);
            puts.extend(read.puts);
            ends.extend(read.end);
            puts.sort_by(|a, b| order(key_of(a), key_of(b)));
        }

        // Beyond the first place where one of the reads has stopped, keys may be missing.
        ends.extend(puts.get(limit - 1).map(|put| key_of(put).to_owned()));
        let end = ends.into_iter().min_by(|a, b| order(a, b));
        puts.retain(|put| end.as_ref().is_none_or(|end| !range.precedes(end, key_of(put))));
        Ok(Batch { puts, end })
    }

    /// Reads up to `limit` keys after `after`, expired ones included, and none only at the end.
    pub(super) fn export_keys(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<Op>> {
        let mut batch = Batch { puts: Vec::new(), end: (limit > 0).then(|| after.to_owned()) };
        while let (Some(after), []) = (&batch.end, &batch.puts[..]) {
            batch = self.next_keys(Range::Forward { prefix }, after, limit)?;
        }
        Ok(batch.puts)
    }

    /// Reads batches until it has `limit` live keys or there are no more.
    pub(super) fn live_keys(
        &self,
        range: Range<'_>,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, Vec<u8>)>> {
        let mut page = Vec::new();
        let mut next = Some(after.to_owned());
        while let Some(after) = next.filter(|_| page.len() < limit) {
            let Batch { puts, end } =
                self.next_keys(range, &after, (limit - page.len()).max(16))?;
            for op in puts {
                let Op::Put { key, value, ttl } = op else { continue };
                page.extend(ttl.is_none_or(|ttl| !ttl.is_zero()).then_some((key, value)));
            }
            next = end;
        }
        page.truncate(limit);
        Ok(page)
    }
}
