//! Encodes the scripts' arguments and decodes their replies, in MessagePack as Redis's Lua has it.
//! That has no `bin` type, so bytes travel as strings. Arguments are packed into one, which costs
//! the server less than thousands of small ones. Only records go separately, as [`Words`].

use foldhash::{HashSet, HashSetExt};
use redis::Value;
use rmp::{decode, encode};

use crate::steps::{FailedGuard, Kind, Step};
use crate::{Claim, Error, Op, Place, Result, State, Stored, Task, Time, Token, Txn};

/// Arguments of a command, in Redis's protocol.
#[derive(Default)]
pub(super) struct Words {
    pub count: usize,
    pub encoded: Vec<u8>,
}

impl Words {
    pub fn of(first: &str) -> Self {
        let mut words = Self::default();
        words.push(&[first.as_bytes()]);
        words
    }

    pub fn with_capacity(bytes: usize) -> Self {
        Self { count: 0, encoded: Vec::with_capacity(bytes) }
    }

    /// Adds one argument, which consists of these parts.
    pub fn push(&mut self, parts: &[&[u8]]) {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        self.count += 1;
        self.encoded.push(b'$');
        self.encoded.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
        self.encoded.extend_from_slice(b"\r\n");
        parts.iter().for_each(|part| self.encoded.extend_from_slice(part));
        self.encoded.extend_from_slice(b"\r\n");
    }
}

/// A value that can be a script's argument.
pub(super) trait Pack {
    fn pack(&self, out: &mut Vec<u8>);
}

// Writing to a Vec cannot fail, so the results below are dropped.

impl Pack for i64 {
    fn pack(&self, out: &mut Vec<u8>) {
        let _ = encode::write_sint(out, *self);
    }
}

impl Pack for usize {
    fn pack(&self, out: &mut Vec<u8>) {
        ((*self).min(i32::MAX as usize) as i64).pack(out);
    }
}

impl Pack for &[u8] {
    fn pack(&self, out: &mut Vec<u8>) {
        let _ = encode::write_str_len(out, self.len() as u32);
        out.extend_from_slice(self);
    }
}

impl Pack for &str {
    fn pack(&self, out: &mut Vec<u8>) {
        self.as_bytes().pack(out);
    }
}

impl<T: Pack> Pack for Vec<T> {
    fn pack(&self, out: &mut Vec<u8>) {
        self[..].pack(out);
    }
}

impl<T: Pack> Pack for [T] {
    fn pack(&self, out: &mut Vec<u8>) {
        let _ = encode::write_array_len(out, self.len() as u32);
        self.iter().for_each(|item| item.pack(out));
    }
}

impl Pack for &dyn Pack {
    fn pack(&self, out: &mut Vec<u8>) {
        (**self).pack(out);
    }
}

impl Pack for Step<'_> {
    fn pack(&self, out: &mut Vec<u8>) {
        let name = self.kind.name();
        let mut parts: Vec<&dyn Pack> = vec![&name, &self.txns];
        parts.extend(self.texts.iter().map(|column| column as &dyn Pack));
        parts.extend(self.numbers.iter().map(|column| column as &dyn Pack));
        parts.extend((!self.blobs.is_empty()).then_some(&self.blobs as &dyn Pack));
        parts.pack(out);
    }
}

/// The least and the greatest id of the tasks that these steps remove or requeue.
pub(super) fn range_of_moved_ids<'a>(steps: &[Step<'a>]) -> [&'a str; 2] {
    let moves = |step: &&Step<'_>| matches!(step.kind, Kind::Finish | Kind::Remove | Kind::Requeue);
    let ids = steps.iter().filter(moves).flat_map(|step| step.texts[0].iter().copied());
    [ids.clone().min(), ids.max()].map(Option::unwrap_or_default)
}

/// The columns that `push.lua` takes.
#[derive(Default)]
pub(super) struct Pushes<'a> {
    pub queue: &'a str,
    pub ids: Vec<&'a str>,
    pub priorities: Vec<i64>,
    pub sizes: Vec<usize>,
    pub row_suffixes: Vec<RowSuffix<'a>>,
}

/// A ready task and its token. It packs as one string that holds the task's row without the first
/// two fields, arrival and due time, which only the server knows.
pub(super) struct RowSuffix<'a>(&'a Task, i64);

impl<'a> Pushes<'a> {
    /// Returns the columns if `push.lua` can apply these transactions: they have no guards, and
    /// only push ready tasks with distinct ids into one queue.
    pub fn of(txns: &'a [Txn], token: i64) -> Option<Self> {
        if txns.iter().any(|txn| txn.guarded_task().is_some()) {
            return None;
        }
        let mut all = Self::default();
        let mut seen = HashSet::new();
        for op in txns.iter().flat_map(Txn::ops) {
            let Op::Push { task, place: Place::Now } = op else { return None };
            if !seen.insert(&task.id) || (seen.len() > 1 && all.queue != task.queue) {
                return None;
            }
            all.queue = &task.queue;
            all.ids.push(&task.id);
            all.priorities.push(task.priority.into());
            all.sizes.push(task.body.len());
            all.row_suffixes.push(RowSuffix(task, token));
        }
        (!seen.is_empty() && txns.iter().all(|txn| txn.guards().is_empty())).then_some(all)
    }
}

impl Pack for RowSuffix<'_> {
    fn pack(&self, out: &mut Vec<u8>) {
        let Self(Task { name, queue, group, priority, body, .. }, token) = self;
        let state = State::Ready.letter();
        let queue = queue.as_str();
        let priority = i64::from(*priority);
        let columns: [&dyn Pack; _] =
            [&state, &queue, &queue, &priority, token, &0_i64, &&**name, &&**group, &&**body];
        let mut suffix = Vec::with_capacity(body.len() + 128);
        columns.iter().for_each(|column| column.pack(&mut suffix));
        suffix.as_slice().pack(out);
    }
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn number<T: TryFrom<i64>>(&mut self) -> Result<T> {
        let number: i64 = decode::read_int(&mut self.0).map_err(Error::damaged)?;
        number.try_into().map_err(|_| Error::damaged(format!("{number} is out of range")))
    }

    fn length(&mut self) -> Result<u32> {
        decode::read_array_len(&mut self.0).map_err(Error::damaged)
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = decode::read_str_len(&mut self.0).map_err(Error::damaged)?;
        let bytes = self.0.split_off(..length as usize);
        bytes.ok_or_else(|| Error::damaged("a row is cut short"))
    }

    fn text(&mut self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(Error::damaged)
    }
}

/// Decodes a task's row. A claim is stored apart from the row, and overrides it with its token and
/// its lease.
fn row(id: String, row: &[u8], claim: Option<(Token, &str)>) -> Result<Stored> {
    let mut row = Reader(row);
    let arrival = row.number()?;
    let due = Time::from(row.number::<i64>()?);
    let state = State::from_letter(row.text()?)?;
    let place = row.text()?;
    let queue = row.text()?.into();
    let priority = row.number()?;
    let token = Token::from(row.number::<u64>()?);
    let strikes = row.number()?;
    let name = row.text()?.into();
    let group = row.text()?.into();
    let body = row.bytes()?.into();
    let task = Task { id, name, queue, group, priority, body };
    let (state, (token, place)) = claim.map_or((state, (token, place)), |it| (State::Claimed, it));
    Ok(Stored { task, state, place: place.into(), arrival, due, token, strikes })
}

/// Decodes the tasks in the reply to a claim: a list of ids, and then a list of rows.
pub(super) fn claimed(packed: &[u8], claim: &Claim<'_>) -> Result<Vec<Stored>> {
    let mut packed = Reader(packed);
    let ids: Vec<_> = (0..packed.length()?).map(|_| packed.text()).collect::<Result<_>>()?;
    let mut tasks = Vec::with_capacity(packed.length()? as usize);
    for id in ids {
        // A row is missing only if someone has changed the keys by hand.
        if let Some(rest) = packed.0.strip_prefix(&[rmp::Marker::False.to_u8()]) {
            packed.0 = rest;
        } else {
            tasks.push(row(id.into(), packed.bytes()?, Some((claim.token, claim.lease)))?);
        }
    }
    Ok(tasks)
}

/// Decodes the ids of a packed claim. Each is the end of a list member (see `member` in lists.lua).
pub(super) fn member_ids(packed: &[u8]) -> Result<Vec<&str>> {
    let mut packed = Reader(packed);
    let id = |member| str::from_utf8(<[u8]>::get(member, 20..).unwrap_or_default());
    (0..packed.length()?).map(|_| id(packed.bytes()?).map_err(Error::damaged)).collect()
}

/// Decodes the rows of a packed claim. A row is missing if its task has been recovered and finished
/// since the claim.
pub(super) fn claimed_rows(
    ids: &[&str],
    rows: Vec<Value>,
    claim: &Claim<'_>,
) -> Result<Vec<Stored>> {
    let mut tasks = Vec::with_capacity(ids.len());
    for (&id, stored) in ids.iter().zip(rows) {
        if let Value::BulkString(stored) = stored {
            tasks.push(row(id.into(), &stored, Some((claim.token, claim.lease)))?);
        }
    }
    Ok(tasks)
}

/// What `read_tasks` returns: rows, claims and ids.
pub(super) type Tasks = (Vec<Packed>, Vec<Packed>, Vec<String>);
type Packed = Option<Vec<u8>>;

pub(super) fn tasks((rows, claims, ids): Tasks) -> Result<Vec<Option<Stored>>> {
    let read = |((packed, claim), id): ((Packed, Packed), String)| {
        let Some(packed) = packed else { return Ok(None) };
        let mut fields = Reader(claim.as_deref().unwrap_or_default());
        let claim = match claim {
            Some(_) => Some((Token::from(fields.number::<u64>()?), fields.text()?)),
            None => None,
        };
        row(id, &packed, claim).map(Some)
    };
    rows.into_iter().zip(claims).zip(ids).map(read).collect()
}

/// Decodes the answer to a commit, which lists the guards that failed.
pub(super) fn failures(answer: &[u8]) -> Result<Vec<FailedGuard>> {
    let mut answer = Reader(answer);
    let mut failures = Vec::new();
    for _ in 0..answer.length()? {
        let has_value = answer.length()? == 3;
        let txn = answer.number()?;
        let guard = answer.number()?;
        let found = has_value.then(|| answer.bytes()).transpose()?.map(Vec::from);
        failures.push(FailedGuard { txn, guard, found });
    }
    Ok(failures)
}
