//! Encodes the scripts' arguments and decodes their replies, in MessagePack as Redis's Lua has it.
//! That has no `bin` type, so bytes travel as strings. All arguments are packed into one, which
//! costs the server far less than thousands of separate ones.

use foldhash::{HashSet, HashSetExt};
use rmp::{decode, encode};

use crate::steps::{FailedGuard, Step};
use crate::{Error, Op, Place, Result, State, Stored, Task, Time, Token, Txn};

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

impl Reader<'_> {
    fn number<T: TryFrom<i64>>(&mut self) -> Result<T> {
        let number: i64 = decode::read_int(&mut self.0).map_err(Error::damaged)?;
        number.try_into().map_err(|_| Error::damaged(format!("{number} is out of range")))
    }

    fn length(&mut self) -> Result<u32> {
        decode::read_array_len(&mut self.0).map_err(Error::damaged)
    }

    fn bytes(&mut self) -> Result<Vec<u8>> {
        let length = decode::read_str_len(&mut self.0).map_err(Error::damaged)?;
        let bytes = self.0.split_off(..length as usize);
        bytes.map(<[u8]>::to_vec).ok_or_else(|| Error::damaged("a row is cut short"))
    }

    fn text(&mut self) -> Result<String> {
        String::from_utf8(self.bytes()?).map_err(Error::damaged)
    }
}

/// Decodes a task's row. A claim is stored apart from the row, so the result is the task as it was
/// before any claim.
pub(super) fn row(id: String, row: &[u8]) -> Result<Stored> {
    let mut row = Reader(row);
    let arrival = row.number()?;
    let due = Time::from(row.number::<i64>()?);
    let state = State::from_letter(&row.text()?)?;
    let place = row.text()?;
    let queue = row.text()?;
    let priority = row.number()?;
    let token = Token::from(row.number::<u64>()?);
    let strikes = row.number()?;
    let name = row.text()?;
    let group = row.text()?;
    let body = row.bytes()?;
    let task = Task { id, name, queue, group, priority, body };
    Ok(Stored { task, state, place, arrival, due, token, strikes })
}

/// What `read_tasks` returns: rows, claims and ids.
pub(super) type Tasks = (Vec<Packed>, Vec<Packed>, Vec<String>);
type Packed = Option<Vec<u8>>;

pub(super) fn tasks((rows, claims, ids): Tasks) -> Result<Vec<Option<Stored>>> {
    let read = |((packed, claim), id): ((Packed, Packed), String)| {
        let Some(packed) = packed else { return Ok(None) };
        let mut stored = row(id, &packed)?;
        if let Some(mut claim) = claim.as_deref().map(Reader) {
            stored.state = State::Claimed;
            stored.token = Token::from(claim.number::<u64>()?);
            stored.place = claim.text()?;
        }
        Ok(Some(stored))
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
        let found = has_value.then(|| answer.bytes()).transpose()?;
        failures.push(FailedGuard { txn, guard, found });
    }
    Ok(failures)
}
