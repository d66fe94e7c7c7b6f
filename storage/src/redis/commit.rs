//! Sends a commit in the cheapest form that fits it: as pushes, as finishes, or as steps.

use super::connection::Connection;
use super::packed::{Finishing, PackedClaims};
use super::scripts::{COMMIT, PUSH, Scripts};
use super::wire::{self, Pack, Pushes, Words};
use crate::commit_id::ANSWER_TTL;
use crate::finishes::{Finishes, Record};
use crate::{CommitId, Error, ErrorKind, Format, News, Result, Time, Txn, Verdict, steps};

/// Sending a commit as finishes takes one more round trip, to read the server's time. That is worth
/// it for this many tasks. It is also worth it for fewer while this process has a packed claim,
/// because sending them as steps would make the server unpack that claim.
const MIN_FINISHES: usize = 32;

/// The most records for one command, and for one member of `bucket-expiries`.
const MAX_RECORDS_IN_GROUP: usize = 1000;

/// The length of a field in a bucket. This and `bucket_of` must match `locate` in keys.lua.
const FIELD_BYTES: usize = 25;

pub(super) fn commit(
    scripts: &Scripts,
    packed_claims: &PackedClaims,
    id: CommitId,
    txns: &[Txn],
) -> Result<Vec<Verdict>> {
    let commit = Commit {
        scripts,
        packed_claims,
        sender: format!("{:x}", id.sender),
        number: id.number as i64,
        token: id.token().bits() as i64,
        answer_ttl: &ANSWER_TTL.as_secs().to_string(),
        txns,
    };
    let answer = if let Some(pushes) = Pushes::of(txns, commit.token) {
        commit.send_pushes(pushes)?
    } else if let Some(answer) = commit.try_finishes()? {
        answer
    } else {
        commit.send_steps()?
    };
    Ok(steps::verdicts(txns.len(), wire::failures(&answer)?))
}

struct Commit<'a> {
    scripts: &'a Scripts,
    packed_claims: &'a PackedClaims,
    sender: String,
    number: i64,
    token: i64,
    answer_ttl: &'a str,
    txns: &'a [Txn],
}

impl Commit<'_> {
    fn send_pushes(&self, pushes: Pushes<'_>) -> Result<Vec<u8>> {
        let Pushes { queue, ids, priorities, sizes, row_suffixes } = pushes;
        let args: [&dyn Pack; _] =
            [&self.number, &self.answer_ttl, &queue, &ids, &priorities, &sizes, &row_suffixes];
        let wait = |redis: &mut Connection| self.await_replicas(redis);
        self.scripts.run_and(&PUSH, &self.sender, &args, &Words::default(), wait)
    }

    fn send_steps(&self) -> Result<Vec<u8>> {
        let is_new_work = self.txns.iter().any(Txn::is_new_work);
        self.packed_claims.forget_those_in(self.txns);
        let steps = steps::plan(self.txns);
        let ids = wire::range_of_moved_ids(&steps);
        self.send(is_new_work, ids, &[&steps], &Words::default())
    }

    /// Returns `None` if the commit has to be sent as steps.
    fn try_finishes(&self) -> Result<Option<Vec<u8>>> {
        let tasks: usize = self.txns.iter().map(|txn| txn.parts().finishes.len().max(1)).sum();
        let is_worthwhile = tasks >= MIN_FINISHES || !self.packed_claims.is_empty();
        let Some(finishes) = is_worthwhile.then(|| Finishes::of(self.txns)).flatten() else {
            return Ok(None);
        };
        let Finishes { ids, tokens, records, others, counters, sums } = finishes;
        let Some((group_sizes, words)) = self.pack_records(&records)? else { return Ok(None) };
        let range = [ids.iter().min(), ids.iter().max()].map(|id| id.copied().unwrap_or_default());
        let no_steps = Vec::<i64>::new();
        let Finishing { packed_ids, changes, other_ids, other_tokens } =
            self.packed_claims.finishing(&ids, &tokens);
        let contents: [&dyn Pack; _] = [
            &no_steps,
            &packed_ids,
            &changes,
            &other_ids,
            &other_tokens,
            &group_sizes,
            &counters,
            &sums,
            &Vec::from_iter(others.iter().map(|other| other.key)),
            &Vec::from_iter(others.iter().map(|other| other.ttl)),
            &Vec::from_iter(others.iter().map(|other| other.value)),
        ];
        let answer: Option<Vec<u8>> = self.send(false, range, &contents, &words)?;
        Ok(answer.inspect(|_| self.packed_claims.record(changes)))
    }

    /// Returns what `put_packed` in key_writes.lua takes, unless some record does not go into a bucket.
    /// A stored record starts with its expiry, so this first asks for the server's time.
    fn pack_records(&self, records: &[Record<'_>]) -> Result<Option<(Vec<usize>, Words)>> {
        if records.is_empty() {
            return Ok(Some(Default::default()));
        }
        if records.iter().any(|record| bucket_of(record.key).is_none()) {
            return Ok(None);
        }
        let (Format::Current(_), now) = self.scripts.format_and_time()? else { return Ok(None) };
        let bytes = records.iter().map(|record| record.value.len() + 4 * FIELD_BYTES).sum();
        let mut words = Words::with_capacity(bytes);
        let mut group_sizes = Vec::new();
        let go_together =
            |a: &Record<'_>, b: &Record<'_>| a.ttl == b.ttl && split(a.key).0 == split(b.key).0;
        for group in records.chunk_by(go_together).flat_map(|it| it.chunks(MAX_RECORDS_IN_GROUP)) {
            let expires = now.saturating_add(group[0].ttl).min(Time::MAX.micros());
            group_sizes.push(group.len());
            let mut member = vec![split(group[0].key).0, b"\0"];
            member.extend(group.iter().map(|record| split(record.key).1));
            words.push(&[member[0]]);
            words.push(&[expires.to_string().as_bytes()]);
            words.push(&member);
            for record in group {
                words.push(&[split(record.key).1]);
                words.push(&[&expires.to_be_bytes(), record.value]);
            }
        }
        Ok(Some((group_sizes, words)))
    }

    /// Runs commit.lua. `contents` are its arguments from the steps on.
    fn send<T: redis::FromRedisValue>(
        &self,
        is_new_work: bool,
        [least_id, greatest_id]: [&str; 2],
        contents: &[&dyn Pack],
        words: &Words,
    ) -> Result<T> {
        let changed = News::of(self.txns);
        let notification = changed.keys + " " + changed.work;
        let head: [&dyn Pack; _] = [
            &self.number,
            &self.token,
            &notification.trim(),
            &self.answer_ttl,
            &i64::from(is_new_work),
            &least_id,
            &greatest_id,
        ];
        let wait =
            |redis: &mut Connection| if is_new_work { self.await_replicas(redis) } else { Ok(()) };
        self.scripts.run_and(&COMMIT, &self.sender, &[&head, contents].concat(), words, wait)
    }

    /// Waits until as many replicas as the URL asks for have this connection's writes.
    fn await_replicas(&self, redis: &mut Connection) -> Result<()> {
        let address = &self.scripts.server.address;
        let wanted = address.replicas;
        if wanted == 0 {
            return Ok(());
        }
        let milliseconds = (address.timeout.as_millis() as u64 / 2).min(1000);
        let found: u32 = redis::cmd("WAIT").arg(wanted).arg(milliseconds).query(redis)?;
        let few = || format!("the master has the task, but only {found} of {wanted} replicas do");
        if found >= wanted { Ok(()) } else { Err(Error::new(ErrorKind::Unavailable, few())) }
    }
}

/// Returns the name of a key's bucket, or `None` if the key is plain.
fn bucket_of(key: &str) -> Option<&[u8]> {
    let id = &key.as_bytes()[key.bytes().position(|byte| byte == b'/')? + 1..];
    let is_uuid_7 =
        id.len() == 36 && id[11..13].iter().all(u8::is_ascii_hexdigit) && id[13..15] == *b"-7";
    is_uuid_7.then(|| split(key).0)
}

/// Splits a key that goes into a bucket into that bucket's name and a field.
fn split(key: &str) -> (&[u8], &[u8]) {
    key.as_bytes().split_at(key.len() - FIELD_BYTES)
}
