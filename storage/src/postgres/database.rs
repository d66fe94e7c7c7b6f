//! The pool of sessions with one database, and calls to the functions of its schema.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use tokio_postgres::Row;

use super::address::Address;
use super::connect::connect;
use super::schema::{self, Ddl};
use super::session::{Parameter, Session};
use super::wire::Arg;
use crate::mutex::locked;
use crate::pool::Pool;
use crate::{Bell, Error, Result};

/// The state that the storage's callers share with the listener's threads.
pub(super) struct Database {
    pub url: String,
    pub instance: String,
    pub address: Arc<Address>,
    pub notifier: Bell,
    /// Whether any session has found the schema.
    is_set_up: AtomicBool,
    is_pooled: AtomicBool,
    pool: Pool<Session>,
    /// Lets only one migration run at a time, because each opens a connection outside the pool.
    migration: Mutex<()>,
}

impl Database {
    pub fn new(url: &str, instance: &str) -> Result<Self> {
        let address = Arc::new(Address::parse(url)?);
        Ok(Self {
            url: crate::url::redact(url),
            instance: instance.into(),
            notifier: Bell::default(),
            is_set_up: false.into(),
            is_pooled: (address.is_pooled == Some(true)).into(),
            pool: Pool::new(address.pool_size),
            migration: Mutex::default(),
            address,
        })
    }

    pub fn is_set_up(&self) -> bool {
        self.is_set_up.load(Relaxed)
    }

    /// Whether the connections are known to go through a pooler such as PgBouncer. LISTEN must not
    /// be used then.
    pub fn is_pooled(&self) -> bool {
        self.is_pooled.load(Relaxed)
    }

    /// Opens a session outside the pool.
    pub fn connect(&self) -> Result<Session> {
        self.connect_with(if self.address.may_change_schema { Ddl::On } else { Ddl::Off })
    }

    fn connect_with(&self, ddl: Ddl) -> Result<Session> {
        let mut session = connect(&self.address)?;
        schema::ensure(&mut session, &self.address.schema, ddl)?;
        self.is_set_up.store(true, Relaxed);
        self.is_pooled.store(session.is_pooled, Relaxed);
        Ok(session)
    }

    pub fn run<T>(&self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        self.pool.with(|| self.connect(), work).map_err(|error| error.at(&self.url))
    }

    /// Calls a function of the schema with the instance and then `args`.
    pub fn call(&self, function: &str, mut args: Vec<Arg>) -> Result<Vec<Row>> {
        args.insert(0, self.instance.as_str().into());
        let slots: Vec<_> = (1..=args.len()).map(|number| format!("${number}")).collect();
        let sql = format!("SELECT * FROM {}.{function}({})", self.address.schema, slots.join(", "));
        let parameters: Vec<Parameter<'_>> =
            args.iter().map(|arg| (&*arg.0 as _, arg.1.clone())).collect();
        self.run(|session| session.transact(&sql, &parameters))
    }

    pub fn call_one(&self, function: &str, args: Vec<Arg>) -> Result<Row> {
        last(&mut self.call(function, args)?)
    }

    pub fn migrate(&self) -> Result<()> {
        let installed = self.run(|session| schema::installed(session, &self.address.schema));
        if matches!(installed, Ok(Some(found)) if !found.is_outdated()) {
            return Ok(());
        }
        let _turn = locked(&self.migration);
        self.connect_with(Ddl::Required).map(drop).map_err(|error| error.at(&self.url))
    }
}

pub(super) fn last(rows: &mut Vec<Row>) -> Result<Row> {
    rows.pop().ok_or_else(|| Error::damaged("a function of the schema returned no row"))
}
