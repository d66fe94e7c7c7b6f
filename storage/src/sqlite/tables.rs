//! The rows of one instance in SQLite: binds and runs the statements of `queries.sql`.

use std::cell::RefCell;
use std::sync::LazyLock;

use rusqlite::types::{FromSql, FromSqlResult, ValueRef};
use rusqlite::{CachedStatement, Connection, Row, ToSql, params};

use crate::local::tables::{Answer, Change, Expired, Line, Tables, TaskHeader};
use crate::{Capacity, Error, Result, State, Stored, Task, Time, Token};

/// Each statement's name and text.
static QUERIES: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
    let sections = include_str!("queries.sql").split("-- name: ").skip(1);
    sections.filter_map(|section| section.split_once('\n')).collect()
});

pub(super) struct Statements<'a> {
    connection: &'a Connection,
    instance: &'a str,
    /// The statements that this transaction has used. They are held here because the connection's
    /// own cache hashes a statement's text at each use.
    prepared: RefCell<Vec<(&'static str, CachedStatement<'a>)>>,
}

type Params<'a> = &'a [&'a dyn ToSql];

impl<'a> Statements<'a> {
    pub fn new(connection: &'a Connection, instance: &'a str) -> Self {
        Self { connection, instance, prepared: RefCell::default() }
    }

    /// Runs the statement called `name`, and calls `visit` with each row until it returns false.
    fn each(
        &self,
        name: &'static str,
        params: Params<'_>,
        mut visit: impl FnMut(&Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        let mut prepared = self.prepared.borrow_mut();
        let index = match prepared.iter().position(|(known, _)| *known == name) {
            Some(index) => index,
            None => {
                let (_, sql) =
                    QUERIES.iter().find(|query| query.0 == name).expect("in queries.sql");
                prepared.push((name, self.connection.prepare_cached(sql)?));
                prepared.len() - 1
            }
        };
        let statement = &mut prepared[index].1;
        statement.raw_bind_parameter(1, self.instance)?;
        for (index, param) in params.iter().enumerate() {
            statement.raw_bind_parameter(index + 2, param)?;
        }
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next()?
            && visit(row)?
        {}
        Ok(())
    }

    fn run(&self, name: &'static str, params: Params<'_>) -> Result<()> {
        self.each(name, params, |_| Ok(true))
    }

    fn all<T>(
        &self,
        name: &'static str,
        params: Params<'_>,
        read: impl Fn(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(name, params, |row| read(row).map(|item| all.push(item)).map(|()| true))?;
        Ok(all)
    }

    fn one<T>(
        &self,
        name: &'static str,
        params: Params<'_>,
        read: impl Fn(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut one = None;
        self.each(name, params, |row| read(row).map(|item| one = Some(item)).map(|()| false))?;
        Ok(one)
    }

    fn stored(&self, row: &Row<'_>) -> Result<Stored> {
        let list: String = row.get(6)?;
        let split = list.get(self.instance.len() + 1..).and_then(|rest| rest.split_at_checked(1));
        let (state, place) = split.ok_or_else(|| Error::damaged(format!("{list:?} is no list")))?;
        let task = Task {
            id: row.get(0)?,
            name: row.get(1)?,
            queue: row.get(2)?,
            group: row.get(3)?,
            priority: row.get(4)?,
            body: row.get(5)?,
        };
        Ok(Stored {
            task,
            state: State::from_letter(state)?,
            place: place.into(),
            arrival: unsigned(row, 7)?,
            due: row.get(8)?,
            token: Token::from(unsigned(row, 9)?),
            strikes: row.get(10)?,
        })
    }
}

fn column<T: FromSql>(row: &Row<'_>) -> Result<T> {
    Ok(row.get(0)?)
}

fn unsigned(row: &Row<'_>, index: usize) -> Result<u64> {
    Ok(row.get::<_, i64>(index)? as u64)
}

fn named_line(row: &Row<'_>) -> Result<(String, Line)> {
    let capacity = Capacity::from_number(row.get(1)?);
    Ok((row.get(0)?, Line { capacity, wake: row.get(2)? }))
}

fn bounded(limit: usize) -> i64 {
    i64::try_from(limit).unwrap_or(i64::MAX)
}

impl Tables for Statements<'_> {
    fn apply(&mut self, change: Change<'_>) -> Result<()> {
        match change {
            Change::Insert(stored) => {
                let Stored { task, state, place, arrival, due, token, strikes } = &*stored;
                let Task { id, name, queue, group, priority, body } = task;
                let arrival = *arrival as i64;
                let token = token.bits() as i64;
                let rank = state.rank(*priority, *due);
                let state = state.letter();
                let due = due.micros();
                let row = params![
                    arrival, state, place, rank, queue, priority, due, token, strikes, id, name,
                    group, body
                ];
                self.run("insert", row)
            }
            Change::Move(arrival, to) => {
                let arrival = arrival as i64;
                let token = to.token.bits() as i64;
                let rank = to.state.rank(to.priority, to.due);
                let state = to.state.letter();
                let due = to.due.micros();
                let row = params![
                    arrival,
                    state,
                    to.place,
                    rank,
                    to.queue,
                    to.priority,
                    due,
                    token,
                    to.strikes
                ];
                self.run("move", row)
            }
            Change::Remove(arrival) => self.run("remove", params![arrival as i64]),
            Change::Body(arrival, body) => self.run("rewrite", params![arrival as i64, body]),
            Change::Put(key, value, expires) => {
                self.run("put", params![key, value, expires.micros()])
            }
            Change::Delete(key) => self.run("delete", params![key]),
            Change::Permit(line, holder, Some(expires)) => {
                self.run("take", params![line, holder, expires.micros()])
            }
            Change::Permit(line, holder, None) => self.run("release", params![line, holder]),
            Change::Line(name, Some(line)) => {
                self.run("set_line", params![name, line.capacity.number(), line.wake.micros()])
            }
            Change::Line(name, None) => self.run("drop_line", params![name]),
            Change::Answer(sender, Some(answer)) => {
                let encoded = rmp_serde::to_vec(&answer).map_err(Error::damaged)?;
                self.run("set_answer", params![sender as i64, answer.expires.micros(), encoded])
            }
            Change::Answer(sender, None) => self.run("drop_answer", params![sender as i64]),
        }
    }

    fn last_arrival(&self) -> Result<u64> {
        Ok(self.one("last_arrival", &[], |row| unsigned(row, 0))?.unwrap_or(0))
    }

    fn header(&self, id: &str) -> Result<Option<TaskHeader>> {
        self.one("header", params![id], |row| {
            let arrival = unsigned(row, 0)?;
            let token = Token::from(unsigned(row, 3)?);
            Ok(TaskHeader { arrival, priority: row.get(1)?, due: row.get(2)?, token })
        })
    }

    fn task(&self, id: &str) -> Result<Option<Stored>> {
        self.one("task", params![id], |row| self.stored(row))
    }

    fn walk(
        &self,
        state: State,
        place: &str,
        (rank, arrival): (i64, u64),
        visit: &mut dyn FnMut(Stored) -> bool,
    ) -> Result<()> {
        let params = params![state.letter(), place, rank, arrival as i64];
        self.each("walk", params, |row| Ok(visit(self.stored(row)?)))
    }

    fn first_rank(&self, state: State, place: &str) -> Result<Option<i64>> {
        self.one("first_rank", params![state.letter(), place], column)
    }

    fn places(&self, state: State) -> Result<Vec<String>> {
        self.all("places", params![state.letter()], column)
    }

    fn count(&self, state: State, place: &str, up_to_rank: i64) -> Result<u64> {
        let count =
            self.one("count", params![state.letter(), place, up_to_rank], |row| unsigned(row, 0))?;
        Ok(count.unwrap_or(0))
    }

    fn value(&self, key: &str, now: Time) -> Result<Option<Vec<u8>>> {
        self.one("value", params![key, now.micros()], column)
    }

    fn entries(
        &self,
        from: &str,
        now: Time,
        visit: &mut dyn FnMut(&str, &[u8], Time) -> bool,
    ) -> Result<()> {
        self.each("entries", params![from, now.micros()], |row| {
            Ok(visit(&column::<String>(row)?, &row.get::<_, Vec<u8>>(1)?, row.get(2)?))
        })
    }

    fn last_entries(
        &self,
        from: &str,
        before: &str,
        now: Time,
        limit: usize,
    ) -> Result<Vec<(String, Vec<u8>)>> {
        let params = params![from, before, now.micros(), bounded(limit)];
        self.all("last_entries", params, |row| Ok((row.get(0)?, row.get(1)?)))
    }

    fn any_permit(&self) -> Result<bool> {
        Ok(self.one("any_permit", &[], column::<bool>)?.is_some())
    }

    fn permit(&self, line: &str, holder: &str) -> Result<Option<Time>> {
        self.one("permit", params![line, holder], column)
    }

    fn permits(&self, line: &str, now: Time, limit: usize) -> Result<Vec<(String, Time)>> {
        self.all("permits", params![line, now.micros(), bounded(limit)], |row| Ok(row.try_into()?))
    }

    fn all_permits(
        &self,
        after: (&str, &str),
        limit: usize,
    ) -> Result<Vec<(String, String, Time)>> {
        self.all(
            "all_permits",
            params![after.0, after.1, bounded(limit)],
            |row| Ok(row.try_into()?),
        )
    }

    fn held(&self, holder: &str) -> Result<Vec<String>> {
        self.all("held", params![holder], column)
    }

    fn line(&self, name: &str) -> Result<Option<Line>> {
        Ok(self.one("line", params![name], named_line)?.map(|(_, line)| line))
    }

    fn next_line(&self) -> Result<Option<(String, Line)>> {
        self.one("next_line", &[], named_line)
    }

    fn answer(&self, sender: u64) -> Result<Option<Answer>> {
        self.one("answer", params![sender as i64], |row| {
            rmp_serde::from_slice(&column::<Vec<u8>>(row)?).map_err(Error::damaged)
        })
    }

    fn expired(&self, now: Time, limit: usize) -> Result<Expired> {
        let params = params![now.micros(), bounded(limit)];
        Ok(Expired {
            keys: self.all("expired_keys", params, column)?,
            permits: self.all("expired_permits", params, |row| Ok(row.try_into()?))?,
            senders: self.all("expired_senders", params, |row| unsigned(row, 0))?,
        })
    }

    fn shrink(&mut self) -> Result<()> {
        // Each step frees one page.
        let mut vacuum = self.connection.prepare_cached("PRAGMA incremental_vacuum(2000)")?;
        let mut steps = vacuum.raw_query();
        while steps.next()?.is_some() {}
        Ok(())
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_i64().map(Self::from)
    }
}
