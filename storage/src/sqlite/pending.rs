//! Writes that are held back so that many can share a statement, which halves what each one costs.

use foldhash::HashSet;
use rusqlite::params;

use super::statements::Statements;
use crate::{Result, Stored, Task, Time};

/// How many rows one statement inserts. Fewer rows are inserted one at a time, so that only two
/// forms of each statement need preparing.
const ROWS_IN_INSERT: usize = 32;

#[derive(Default)]
pub(super) struct Pending {
    inserted: Vec<Stored>,
    /// The arrivals of the removed tasks. A task is never both here and in `inserted`.
    removed: HashSet<u64>,
    put: Vec<(String, Vec<u8>, Time)>,
}

/// The first and the last of each series of consecutive numbers.
pub(super) fn ranges(mut numbers: Vec<u64>) -> Vec<(i64, i64)> {
    numbers.sort_unstable();
    let range = |series: &[u64]| (series[0] as i64, series[series.len() - 1] as i64);
    numbers.chunk_by(|a, b| a + 1 == *b).map(range).collect()
}

/// Divides items into the rows of each insert: all together if they fill a statement, or else singly.
fn chunks<T>(items: &[T]) -> std::slice::Chunks<'_, T> {
    items.chunks(if items.len() == ROWS_IN_INSERT { ROWS_IN_INSERT } else { 1 })
}

impl Pending {
    pub fn insert(&mut self, statements: &Statements<'_>, stored: Stored) -> Result<()> {
        self.inserted.push(stored);
        if self.inserted.len() == ROWS_IN_INSERT { self.write_tasks(statements) } else { Ok(()) }
    }

    pub fn remove(&mut self, arrival: u64) {
        self.removed.insert(arrival);
    }

    pub fn put(
        &mut self,
        statements: &Statements<'_>,
        key: &str,
        value: &[u8],
        expires: Time,
    ) -> Result<()> {
        self.put.push((key.into(), value.into(), expires));
        if self.put.len() == ROWS_IN_INSERT { self.write_entries(statements) } else { Ok(()) }
    }

    pub fn inserts(&self, id: &str) -> bool {
        self.inserted.iter().any(|stored| stored.task.id == id)
    }

    pub fn removes(&self, arrival: u64) -> bool {
        self.removed.contains(&arrival)
    }

    /// The removals come first, because an insert may use a removed task's id again.
    pub fn write_tasks(&mut self, statements: &Statements<'_>) -> Result<()> {
        if !self.removed.is_empty() {
            for (first, last) in ranges(self.removed.drain().collect()) {
                statements.adjust_count("count_range", params![first, last, -1])?;
                statements.run("remove_range", params![first, last])?;
            }
        }
        for tasks in chunks(&self.inserted) {
            statements.insert("insert", tasks, |stored, bind| {
                let Stored { task, state, place, arrival, due, token, strikes } = stored;
                let Task { id, name, queue, group, priority, body } = task;
                let (arrival, token) = (*arrival as i64, token.bits() as i64);
                let (state, rank, due) =
                    (state.letter(), state.rank(*priority, *due), due.micros());
                bind(params![
                    arrival, state, place, rank, queue, priority, due, token, strikes, id, name,
                    group, body
                ])
            })?;
        }
        for same in self.inserted.chunk_by(|a, b| a.state == b.state && a.place == b.place) {
            let Stored { state, place, .. } = &same[0];
            statements
                .adjust_count("count_list", params![state.letter(), place, same.len() as i64])?;
        }
        self.inserted.clear();
        Ok(())
    }

    pub fn write_entries(&mut self, statements: &Statements<'_>) -> Result<()> {
        for entries in chunks(&self.put) {
            statements.insert("put", entries, |(key, value, expires), bind| {
                bind(params![key, value, expires.micros()])
            })?;
        }
        self.put.clear();
        Ok(())
    }
}
