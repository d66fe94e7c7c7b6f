//! Sends a commit that only finishes tasks (see `finishes.rs`).
//!
//! Lua copies and hashes every string that passes through it, which is a third of what a task costs the
//! server. A large commit therefore deletes its tasks and stores its records with plain commands, in one
//! transaction with the script that does the rest.

use redis::Value;

use super::connection::Connection;
use super::packed::{MarkChange, Position};
use super::request::Request;
use super::scripts::{COMMIT_TEXT, QUERY};
use super::wire::{Pack, Words};
use crate::finishes::{Finishes, Record};
use crate::recent_claims::{Located, RecentClaims};
use crate::{Error, Format, Result, Time};

/// Sending a commit as finishes takes one more round trip, to read the server's time. That is worth
/// it for this many tasks. It is also worth it for fewer while this process has a packed claim,
/// because sending them as steps would make the server unpack that claim.
const MIN_FINISHES: usize = 32;

/// A transaction is worth its own cost for this many tasks.
const MIN_IN_TRANSACTION: usize = 100;

/// The most records for one command, and for one member of `bucket-expiries`.
const MAX_RECORDS_IN_GROUP: usize = 1000;

/// The length of a field in a bucket. This and `is_bucketed` must match `locate` in keys.lua.
const FIELD_BYTES: usize = 25;

/// Returns the commit's answer, or `None` if it has to be sent as steps.
pub(super) fn try_finishes(
    request: &Request<'_>,
    packed_claims: &RecentClaims<Position>,
) -> Result<Option<Vec<u8>>> {
    let tasks: usize = request.txns.iter().map(|txn| txn.parts().finishes.len().max(1)).sum();
    let is_worthwhile = tasks >= MIN_FINISHES || !packed_claims.is_empty();
    let finishes = is_worthwhile.then(|| Finishes::of(request.txns)).flatten();
    let Some(finishes) = finishes.filter(|it| it.records.iter().all(is_bucketed)) else {
        return Ok(None);
    };
    let Finishes { ids, tokens, .. } = &finishes;
    let Located { ids: packed_ids, locations, other_ids, other_tokens } =
        packed_claims.take(ids, tokens);
    let finishing = Finishing {
        request,
        range: [ids.iter().min(), ids.iter().max()].map(|id| id.copied().unwrap_or_default()),
        packed_ids,
        changes: MarkChange::all(locations),
        other_ids,
        other_tokens,
        finishes: &finishes,
    };
    match finishing.try_transaction()? {
        Some(answer) => Ok(Some(answer)),
        None => finishing.try_script(),
    }
}

struct Finishing<'a> {
    request: &'a Request<'a>,
    finishes: &'a Finishes<'a>,
    /// The least and the greatest id.
    range: [&'a str; 2],
    packed_ids: Vec<&'a str>,
    changes: Vec<MarkChange>,
    other_ids: Vec<&'a str>,
    other_tokens: Vec<i64>,
}

impl Finishing<'_> {
    /// The plain commands take effect whatever the script finds. So a query first checks that the script
    /// will apply the commit. Any other change to one of the tasks is guarded by its token, and so unpacks
    /// its claim, which aborts the transaction.
    fn try_transaction(&self) -> Result<Option<Vec<u8>>> {
        let Request { scripts, sender, number, .. } = self.request;
        let is_worthwhile = self.packed_ids.len() >= MIN_IN_TRANSACTION;
        if !is_worthwhile || !self.other_ids.is_empty() || scripts.transactions.are_refused() {
            return Ok(None);
        }
        let watched = ["unpacking", "format", &format!("answer:{sender}")];
        let watched = watched.map(|key| [&scripts.prefix, key].concat());
        let [least, greatest] = &self.range;
        let check: [&dyn Pack; _] = [&"can_finish", number, &self.changes, least, greatest];
        let check = scripts.call(["EVALSHA", QUERY.get_hash()], sender, &check);
        let run = |redis: &mut Connection| match scripts.transactions.run(
            redis,
            &watched,
            &check,
            |now| self.commands(now),
        )? {
            None => Ok(None),
            Some(Value::BulkString(answer)) => Ok(Some(answer)),
            Some(_) => Err(Error::damaged("a claim has vanished while its tasks were finished")),
        };
        scripts.server.with(run).map_err(|error| error.at(&scripts.url))
    }

    /// The script is sent whole, since the other commands would run even if the server had lost it.
    fn commands(&self, now: i64) -> Vec<Words> {
        let Request { scripts, sender, .. } = self.request;
        let groups = self.groups(now);
        let call = |args: &[&dyn Pack]| scripts.call(["EVAL", &COMMIT_TEXT], sender, args);
        let mut script = self.with_args(&[], &vec![0; groups.len()], call);
        groups.iter().for_each(|group| group.push_head(&mut script));

        let mut deletion = scripts.command("HDEL", b"tasks", 48 * self.packed_ids.len());
        self.packed_ids.iter().for_each(|id| deletion.push(&[id.as_bytes()]));
        let storing = groups.iter().map(|group| {
            let key = [b"bucket:", group.bucket()].concat();
            let mut command = scripts.command("HSET", &key, group.bytes());
            group.push_fields(&mut command);
            command
        });
        [script, deletion].into_iter().chain(storing).collect()
    }

    fn try_script(&self) -> Result<Option<Vec<u8>>> {
        let mut groups = Vec::new();
        if !self.finishes.records.is_empty() {
            let (Format::Current(_), now) = self.request.scripts.format_and_time()? else {
                return Ok(None);
            };
            groups = self.groups(now);
        }
        let mut words = Words::with_capacity(groups.iter().map(Group::bytes).sum());
        for group in &groups {
            group.push_head(&mut words);
            group.push_fields(&mut words);
        }
        let sizes = Vec::from_iter(groups.iter().map(|group| group.records.len()));
        self.with_args(&self.packed_ids, &sizes, |args| self.request.run_commit(args, &words))
    }

    /// Calls `then` with the arguments of commit.lua, which is to delete the rows of `packed_ids`.
    fn with_args<T>(
        &self,
        packed_ids: &[&str],
        group_sizes: &[usize],
        then: impl FnOnce(&[&dyn Pack]) -> T,
    ) -> T {
        let Finishes { others, counters, sums, .. } = self.finishes;
        let no_steps = Vec::<i64>::new();
        let contents: [&dyn Pack; _] = [
            &no_steps,
            &packed_ids.to_vec(),
            &self.changes,
            &self.other_ids,
            &self.other_tokens,
            &group_sizes.to_vec(),
            counters,
            sums,
            &Vec::from_iter(others.iter().map(|other| other.key)),
            &Vec::from_iter(others.iter().map(|other| other.ttl)),
            &Vec::from_iter(others.iter().map(|other| other.value)),
        ];
        self.request.with_commit_args(self.range, &contents, then)
    }

    /// A stored record starts with its expiry, so this needs the server's time.
    fn groups(&self, now: i64) -> Vec<Group<'_>> {
        let go_together =
            |a: &Record<'_>, b: &Record<'_>| a.ttl == b.ttl && split(a.key).0 == split(b.key).0;
        let groups = self.finishes.records.chunk_by(go_together);
        let group = |records| Group::new(records, now);
        groups.flat_map(|it| it.chunks(MAX_RECORDS_IN_GROUP)).map(group).collect()
    }
}

/// Records that have the same bucket and expiry, as `put_packed` in key_writes.lua takes them.
struct Group<'a> {
    records: &'a [Record<'a>],
    expires: i64,
}

impl<'a> Group<'a> {
    fn new(records: &'a [Record<'a>], now: i64) -> Self {
        Self { records, expires: now.saturating_add(records[0].ttl).min(Time::MAX.micros()) }
    }

    fn bucket(&self) -> &[u8] {
        split(self.records[0].key).0
    }

    /// About how many bytes it takes in a command.
    fn bytes(&self) -> usize {
        self.records.iter().map(|record| record.value.len() + 4 * FIELD_BYTES).sum()
    }

    /// Adds the bucket's name, the expiry, and the member of `bucket-expiries`.
    fn push_head(&self, words: &mut Words) {
        let mut member = vec![self.bucket(), b"\0"];
        member.extend(self.records.iter().map(|record| split(record.key).1));
        words.push(&[self.bucket()]);
        words.push(&[self.expires.to_string().as_bytes()]);
        words.push(&member);
    }

    fn push_fields(&self, words: &mut Words) {
        for record in self.records {
            words.push(&[split(record.key).1]);
            words.push(&[&self.expires.to_be_bytes(), record.value]);
        }
    }
}

/// Whether a record goes into a bucket, which it does if its task's id is a version 7 UUID.
fn is_bucketed(record: &Record<'_>) -> bool {
    let id = record.key.split_once('/').unwrap_or_default().1.as_bytes();
    id.len() == 36 && id[11..13].iter().all(u8::is_ascii_hexdigit) && id[13..15] == *b"-7"
}

/// Splits a key that goes into a bucket into that bucket's name and a field.
fn split(key: &str) -> (&[u8], &[u8]) {
    key.as_bytes().split_at(key.len() - FIELD_BYTES)
}
