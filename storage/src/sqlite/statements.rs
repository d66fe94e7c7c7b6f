//! Binds and runs the statements of `queries.sql` in one transaction.

use std::cell::RefCell;
use std::sync::LazyLock;

use rusqlite::config::DbConfig;
use rusqlite::{CachedStatement, Connection, Row, ToSql};

use crate::Result;

/// Each statement's name and text.
static QUERIES: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
    let sections = include_str!("queries.sql").split("-- name: ").skip(1);
    sections.filter_map(|section| section.split_once('\n')).collect()
});

pub(super) type Params<'a> = &'a [&'a dyn ToSql];

pub(super) struct Statements<'a> {
    pub connection: &'a Connection,
    pub instance: &'a str,
    /// The statements that this transaction has used, by name and number of rows. They are held here
    /// because the connection's own cache hashes a statement's text at each use.
    prepared: RefCell<Vec<((&'static str, usize), CachedStatement<'a>)>>,
}

/// The text of a statement, with its line of VALUES repeated for this many rows.
fn text(name: &str, rows: usize) -> String {
    let (_, sql) = QUERIES.iter().find(|query| query.0 == name).expect("in queries.sql");
    let row = sql.lines().find_map(|line| line.strip_prefix("VALUES ")).unwrap_or_default();
    let row = row.trim_end_matches(';');
    if rows == 1 { (*sql).into() } else { sql.replace(row, &vec![row; rows].join(", ")) }
}

impl<'a> Statements<'a> {
    pub fn new(connection: &'a Connection, instance: &'a str) -> Self {
        Self { connection, instance, prepared: RefCell::default() }
    }

    fn with<T>(
        &self,
        key @ (name, rows): (&'static str, usize),
        work: impl FnOnce(&mut CachedStatement<'a>) -> Result<T>,
    ) -> Result<T> {
        let mut prepared = self.prepared.borrow_mut();
        let index = match prepared.iter().position(|(known, _)| *known == key) {
            Some(index) => index,
            None => {
                let mut statement = self.connection.prepare_cached(&text(name, rows))?;
                // A binding lasts until the statement goes back to the cache.
                statement.raw_bind_parameter(1, self.instance)?;
                prepared.push((key, statement));
                prepared.len() - 1
            }
        };
        work(&mut prepared[index].1)
    }

    /// Inserts `items` with one statement. `row` must pass an item's parameters to its second argument.
    pub fn insert<T>(
        &self,
        name: &'static str,
        items: &[T],
        row: impl Fn(&T, &mut dyn FnMut(Params<'_>) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        self.with((name, items.len()), |statement| {
            let mut numbers = 2..;
            let mut bind = |params: Params<'_>| {
                let mut numbered = params.iter().zip(&mut numbers);
                Ok(numbered
                    .try_for_each(|(param, number)| statement.raw_bind_parameter(number, param))?)
            };
            items.iter().try_for_each(|item| row(item, &mut bind))?;
            Ok(statement.raw_execute().map(drop)?)
        })
    }

    /// Runs the statement called `name`, and calls `visit` with each row until it returns false.
    pub fn each(
        &self,
        name: &'static str,
        params: Params<'_>,
        mut visit: impl FnMut(&Row<'_>) -> Result<bool>,
    ) -> Result<()> {
        self.with((name, 1), |statement| {
            for (index, param) in params.iter().enumerate() {
                statement.raw_bind_parameter(index + 2, param)?;
            }
            let mut rows = statement.raw_query();
            while let Some(row) = rows.next()?
                && visit(row)?
            {}
            Ok(())
        })
    }

    pub fn run(&self, name: &'static str, params: Params<'_>) -> Result<()> {
        self.each(name, params, |_| Ok(true))
    }

    /// Runs a statement that changes a count, unless a trigger is going to do that.
    pub fn adjust_count(&self, name: &'static str, params: Params<'_>) -> Result<()> {
        let has_triggers = self.connection.db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER)?;
        if has_triggers { Ok(()) } else { self.run(name, params) }
    }

    pub fn all<T>(
        &self,
        name: &'static str,
        params: Params<'_>,
        read: impl Fn(&Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        self.each(name, params, |row| read(row).map(|item| all.push(item)).map(|()| true))?;
        Ok(all)
    }

    pub fn one<T>(
        &self,
        name: &'static str,
        params: Params<'_>,
        read: impl Fn(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut one = None;
        self.each(name, params, |row| read(row).map(|item| one = Some(item)).map(|()| false))?;
        Ok(one)
    }
}
