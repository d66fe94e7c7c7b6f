//! The arguments of the database's functions, and the rows that they return.

use std::collections::BTreeSet;

use bytes::BytesMut;
use tokio_postgres::Row;
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use crate::steps::{self, Kind, Step};
use crate::{Error, Guard, Op, Result, State, Stored, Task, Token, Txn};

/// An argument with its type, which a statement needs if it is not prepared.
pub(super) struct Arg<'a>(pub Box<dyn ToSql + Sync + 'a>, pub Type);

macro_rules! args {
    ($($rust:ty => $postgres:ident,)*) => {$(
        impl<'a> From<$rust> for Arg<'a> {
            fn from(value: $rust) -> Self {
                Self(Box::new(value), Type::$postgres)
            }
        }
    )*};
}

args! {
    bool => BOOL,
    i64 => INT8,
    &'a str => TEXT,
    &'a [u8] => BYTEA,
    Option<String> => TEXT,
    Option<&'a str> => TEXT,
    Vec<i64> => INT8_ARRAY,
    Vec<Option<i64>> => INT8_ARRAY,
    &'a [&'a str] => TEXT_ARRAY,
    Vec<&'a str> => TEXT_ARRAY,
    Vec<&'a [u8]> => BYTEA_ARRAY,
    Vec<RowAddress> => TID_ARRAY,
}

impl From<usize> for Arg<'_> {
    fn from(value: usize) -> Self {
        count(value).into()
    }
}

/// The address of a row, as the bytes of a `tid`.
#[derive(Debug, Clone, Copy)]
pub(super) struct RowAddress(pub [u8; 6]);

impl ToSql for RowAddress {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> std::result::Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(kind: &Type) -> bool {
        *kind == Type::TID
    }

    to_sql_checked!();
}

pub(super) fn count(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

/// The steps of a commit, as the last five arguments of `huey.commit`.
#[derive(Default)]
struct Columns<'a> {
    kinds: Vec<&'a str>,
    shapes: Vec<i64>,
    texts: Vec<&'a str>,
    numbers: Vec<i64>,
    blobs: Vec<&'a [u8]>,
}

impl<'a> Columns<'a> {
    fn step(&mut self, step: &Step<'a>) {
        let blobs = usize::from(!step.blobs.is_empty());
        self.kinds.push(step.kind.name());
        let shape = [step.txns.len(), step.texts.len(), 1 + step.numbers.len(), blobs];
        self.shapes.extend(shape.map(count));
        self.texts.extend(step.texts.iter().flatten());
        self.numbers.extend(step.txns.iter().chain(step.numbers.iter().flatten()));
        self.blobs.extend(&step.blobs);
    }

    /// Adds a step that locks the keys or lines in `names`.
    fn lock(&mut self, kind: &'static str, names: BTreeSet<&'a str>, even_if_none: bool) {
        if even_if_none || !names.is_empty() {
            self.kinds.push(kind);
            self.shapes.extend([count(names.len()), 1, 0, 0]);
            self.texts.extend(names);
        }
    }
}

/// Plans `txns` and adds the steps that take locks. Tasks are locked first, then keys and then
/// lines, so that commits seldom deadlock.
pub(super) fn commit_args(txns: &[Txn]) -> [Arg<'_>; 5] {
    let steps = steps::plan(txns);
    let on_lines = [Kind::IfRoom, Kind::Release, Kind::Take, Kind::Resize];
    let lines = steps.iter().filter(|step| on_lines.contains(&step.kind));
    let on_tasks = |step: &&Step<'_>| [Kind::Finish, Kind::IfToken].contains(&step.kind);
    let task_locks = steps.iter().take_while(on_tasks).count();

    let mut columns = Columns::default();
    steps[..task_locks].iter().for_each(|step| columns.step(step));
    columns.lock("lock_keys", txns.iter().flat_map(contended_keys).collect(), false);
    // `lock_lines` also locks the lines whose permits the first steps released, so a commit with
    // guards needs it even if it names no line.
    let lines = lines.flat_map(|step| step.texts[0].iter().copied());
    columns.lock("lock_lines", lines.collect(), txns.iter().any(|txn| !txn.guards().is_empty()));
    steps[task_locks..].iter().for_each(|step| columns.step(step));

    let Columns { kinds, shapes, texts, numbers, blobs } = columns;
    [kinds.into(), shapes.into(), texts.into(), numbers.into(), blobs.into()]
}

/// The keys to lock beforehand, present or not: those that a transaction reads or deletes, and
/// those that it puts after reading. Any other put locks its key as it writes.
fn contended_keys(txn: &Txn) -> impl Iterator<Item = &str> {
    let read = txn.guards().iter().filter_map(|guard| match guard {
        Guard::Key { key, .. } => Some(key.as_str()),
        _ => None,
    });
    let reads = read.clone().next().is_some();
    read.chain(txn.ops().iter().filter_map(move |op| match op {
        Op::Delete { key } => Some(key.as_str()),
        Op::Put { key, .. } if reads => Some(key.as_str()),
        _ => None,
    }))
}

/// A task from a row of `huey.find` or `huey.list`.
pub(super) fn stored(row: &Row) -> Result<Stored> {
    let list: &str = row.try_get("list")?;
    let split = list.split_once('/').and_then(|(_, rest)| rest.split_at_checked(1));
    let (state, place) = split.ok_or_else(|| Error::damaged(format!("{list:?} is no list")))?;
    let token = Token::from(row.try_get::<_, i64>("token")? as u64);
    let own = (row.try_get("id")?, row.try_get("body")?, row.try_get("arrival")?);
    let columns = ["name", "queue", "task_group", "priority", "due", "strikes"];
    read(row, columns, own, State::from_letter(state)?, place, token)
}

/// A task that has this id, body and arrival, and the rest from these columns.
pub(super) fn read<I: tokio_postgres::row::RowIndex + std::fmt::Display>(
    row: &Row,
    [name, queue, group, priority, due, strikes]: [I; 6],
    (id, body, arrival): (String, Vec<u8>, i64),
    state: State,
    place: &str,
    token: Token,
) -> Result<Stored> {
    let task = Task {
        id,
        name: row.try_get(name)?,
        queue: row.try_get(queue)?,
        group: row.try_get(group)?,
        priority: row.try_get(priority)?,
        body,
    };
    Ok(Stored {
        task,
        state,
        place: place.into(),
        arrival: arrival as u64,
        due: row.try_get::<_, i64>(due)?.into(),
        token,
        strikes: row.try_get::<_, i64>(strikes)? as u32,
    })
}

/// Returns a text that sorts after every text that starts with `prefix`, if there is one. Its last
/// character is ASCII, so that it is valid in every database encoding. The bound may therefore let
/// other keys through, which [`with_prefix`] drops.
pub(super) fn prefix_end(prefix: &str) -> Option<String> {
    let mut end = prefix.trim_end_matches(|last| last >= '\x7f').to_owned();
    let last = end.pop()?;
    end.push((last as u8 + 1).into());
    Some(end)
}

/// The leading rows whose first column starts with `prefix`.
pub(super) fn with_prefix<'a>(rows: &'a [Row], prefix: &'a str) -> impl Iterator<Item = &'a Row> {
    rows.iter().take_while(move |row| {
        row.try_get::<_, &str>(0).map_or(true, |key| key.starts_with(prefix))
    })
}
