//! Enqueueing inside a transaction of the application's own, on Postgres and SQLite.
//!
//! Such a transaction may stay open for long and may roll back, so it takes no key: a unique task
//! is stored at the head of its queue, and asks for its key when a consumer claims it from there.

use std::fmt;

use huey_storage::{Sql, SqlTransaction};

use crate::{Call, Error, Handle, Huey, Result};

/// `&mut postgres::Transaction` or `&rusqlite::Transaction`, for [`Huey::enqueue_in`].
pub trait Transaction: SqlTransaction {}

impl<T: SqlTransaction> Transaction for T {}

/// An enqueue as SQL, for any driver to run: see [`Huey::enqueue_statement`].
#[must_use = "nothing is enqueued until the statement is run"]
pub struct Statement<T> {
    sql: Sql,
    parameter: String,
    handle: Handle<T>,
}

impl<T> Statement<T> {
    /// One statement, which is the same for every call on an instance and holds no task data.
    pub fn sql(&self) -> &str {
        &self.sql.enqueue
    }

    /// The text to bind to its only parameter. Run it once.
    pub fn parameter(&self) -> &str {
        &self.parameter
    }

    /// The task's handle, which finds nothing until the transaction has committed.
    pub fn handle(&self) -> &Handle<T> {
        &self.handle
    }
}

impl<T> fmt::Debug for Statement<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Statement").field(&self.handle).finish()
    }
}

impl Huey {
    /// Enqueues as part of a transaction on the database that holds the tasks: the task is there
    /// once that commits, and never if it rolls back.
    pub fn enqueue_in<T>(&self, transaction: impl Transaction, call: Call<T>) -> Result<Handle<T>> {
        let Statement { sql, parameter, handle } = self.enqueue_statement(call)?;
        transaction.run(self.link().storage(), &sql, &parameter)?;
        Ok(handle)
    }

    /// Like [`enqueue_in`](Self::enqueue_in), for any other driver. This does not block, and
    /// does not set the storage up: call [`migrate`](Self::migrate) when the application starts.
    pub fn enqueue_statement<T>(&self, call: Call<T>) -> Result<Statement<T>> {
        let storage = self.link().storage();
        let sql = storage.sql().ok_or_else(|| {
            Error::Invalid(format!("only Postgres and SQLite share a transaction, not {storage}"))
        })?;
        let mut plan = self.plan(call.draft, None)?;
        let main = &mut plan.messages[plan.main];
        if main.header.chosen {
            let message = "in a transaction a call takes no id; give it a `unique_key` instead";
            return Err(Error::Invalid(message.into()));
        }
        if plan.unique.is_some() {
            main.ask_for_key_later();
        }
        let receipt = plan.receipt();
        let parameter = sql.batch(&plan.pushes(&self.config.sealer))?;
        Ok(Statement { sql, parameter, handle: Handle::new(self, receipt) })
    }
}
