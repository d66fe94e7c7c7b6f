//! The pool of sessions with one database, and calls to the functions of its schema.

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::address::Address;
use super::connect::connect;
use super::schema::{self, Ddl};
use super::session::{Parameter, Session};
use super::wire::Arg;
use crate::mutex::locked;
use crate::pool::Pool;
use crate::{Bell, Error, ErrorKind, Result, UpgradeProgress};

/// The state that the storage's callers share with the listener's threads.
pub(super) struct Database {
    pub url: String,
    pub instance: String,
    pub address: Arc<Address>,
    pub notifier: Bell,
    /// The schema's format when it was last read, or 0 if no session has found the schema yet.
    format: AtomicU32,
    is_pooled: AtomicBool,
    refuses_standbys: AtomicBool,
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
            format: 0.into(),
            is_pooled: (address.is_pooled == Some(true)).into(),
            refuses_standbys: false.into(),
            pool: Pool::new(address.pool_size),
            migration: Mutex::default(),
            address,
        })
    }

    pub fn is_set_up(&self) -> bool {
        self.known_format() > 0
    }

    pub fn known_format(&self) -> u32 {
        self.format.load(Relaxed)
    }

    /// Reads the schema's format again, because another process may have upgraded it.
    pub fn read_format(&self) -> Result<u32> {
        self.run(|session| self.format_in(session))
    }

    fn format_in(&self, session: &mut Session) -> Result<u32> {
        let format = schema::installed(session, &self.address.schema)?.map_or(0, |it| it.format);
        self.format.store(format, Relaxed);
        Ok(format)
    }

    /// Whether the connections are known to go through a pooler such as PgBouncer. LISTEN must not
    /// be used then.
    pub fn is_pooled(&self) -> bool {
        self.is_pooled.load(Relaxed)
    }

    /// Makes each later call fail if its session is with a standby.
    pub fn refuse_standbys(&self) {
        self.refuses_standbys.store(true, Relaxed);
    }

    /// Opens a session outside the pool.
    pub fn connect(&self) -> Result<Session> {
        self.connect_with(if self.address.may_change_schema { Ddl::On } else { Ddl::Off })
    }

    fn connect_with(&self, ddl: Ddl) -> Result<Session> {
        let mut session = connect(&self.address)?;
        session.format = schema::ensure(&mut session, &self.address.schema, ddl)?;
        self.format.store(session.format, Relaxed);
        self.is_pooled.store(session.is_pooled, Relaxed);
        Ok(session)
    }

    pub fn run<T>(&self, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let checked = |session: &mut Session| {
            if session.is_standby && self.refuses_standbys.load(Relaxed) {
                let message = "the server is a standby, and a consumer needs the primary";
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            work(session)
        };
        self.pool.with(|| self.connect(), checked).map_err(|error| error.at(&self.url))
    }

    /// Calls a function of the schema with the instance and then `args`.
    pub fn call(&self, function: &str, args: Vec<Arg<'_>>) -> Result<Vec<Row>> {
        let mut sql = format!("SELECT * FROM {}.{function}($1", self.address.schema);
        let mut parameters: Vec<Parameter<'_>> = vec![(&self.instance, Type::TEXT)];
        for Arg(value, kind) in &args {
            parameters.push((&**value, kind.clone()));
            let _ = write!(sql, ", ${}", parameters.len());
        }
        sql.push(')');

        // A call that was under way or prepared before an upgrade fails and changes nothing. It is
        // made again in a new session.
        let mut was_upgraded = false;
        let called = self.run(|session| {
            session.transact(&sql, &parameters).map_err(|error| {
                was_upgraded = error.kind() == ErrorKind::Failed
                    && session.format < schema::FORMAT
                    && self.format_in(session).is_ok_and(|format| format > session.format);
                // This kind of error makes the pool close its other sessions too.
                if was_upgraded { Error::new(ErrorKind::Unavailable, "upgraded") } else { error }
            })
        });
        if was_upgraded { self.call(function, args) } else { called }
    }

    pub fn call_one(&self, function: &str, args: Vec<Arg<'_>>) -> Result<Row> {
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

    pub fn upgrade(&self, progress: UpgradeProgress<'_>) -> Result<()> {
        let _turn = locked(&self.migration);
        let upgraded = self.connect_with(Ddl::Required).and_then(|mut session| {
            if session.format < schema::FORMAT {
                schema::upgrade(&mut session, &self.address.schema, progress)?;
            }
            self.format_in(&mut session).map(drop)
        });
        upgraded.map_err(|error| error.at(&self.url))
    }
}

pub(super) fn last(rows: &mut Vec<Row>) -> Result<Row> {
    rows.pop().ok_or_else(|| Error::damaged("a function of the schema returned no row"))
}
