//! Reaching Postgres: connections, the first set-up, and what its errors mean.
//!
//! The `postgres` crate panics if it is used or dropped inside a tokio runtime, and has no timeout
//! on a call. So each connection lives on a thread of its own, which a caller can give up on.

use std::thread;

use crossbeam_channel::{Sender, bounded};
use postgres::{Client, Config, GenericClient, NoTls};

use crate::pool::{CALL_TIMEOUT, CONNECT_TIMEOUT};
use crate::{Error, ErrorKind, FORMAT, Result};

const SCHEMA: &str = concat!(
    include_str!("schema.sql"),
    include_str!("commit.sql"),
    include_str!("claim.sql"),
    include_str!("query.sql"),
);

/// The advisory lock under which the schema is made: "huey" in ASCII.
const SET_UP_LOCK: i64 = 0x6875_6579;

pub(super) fn configure(url: &str) -> Result<Config> {
    let invalid = |error| Error::invalid(Error::from(error).to_string());
    let mut config: Config = url.parse().map_err(invalid)?;
    if config.get_connect_timeout().is_none() {
        config.connect_timeout(CONNECT_TIMEOUT);
    }
    if config.get_application_name().is_none() {
        config.application_name("huey");
    }
    config.keepalives_idle(CALL_TIMEOUT).tcp_user_timeout(2 * CALL_TIMEOUT);
    config.notice_callback(|_| {});
    Ok(config)
}

pub(super) fn connect(config: &Config) -> Result<Client> {
    let mut client = config.connect(NoTls)?;
    // Each statement of a commit must see what was committed while it waited for a lock.
    let isolation = client.query_typed("SHOW default_transaction_isolation", &[])?;
    if isolation.iter().any(|row| row.get::<_, &str>(0) != "read committed") {
        client.batch_execute("SET default_transaction_isolation = 'read committed'")?;
    }
    if !has_schema(&mut client)? {
        let mut set_up = client.transaction()?;
        set_up.batch_execute(&format!("SELECT pg_advisory_xact_lock({SET_UP_LOCK})"))?;
        if !has_schema(&mut set_up)? {
            set_up.batch_execute(SCHEMA)?;
            set_up.batch_execute(&format!("INSERT INTO huey.format VALUES ({FORMAT})"))?;
        }
        set_up.commit()?;
    }
    Ok(client)
}

fn has_schema(client: &mut impl GenericClient) -> Result<bool> {
    let exists = "SELECT FROM pg_tables WHERE schemaname = 'huey' AND tablename = 'format'";
    if client.query_typed(exists, &[])?.is_empty() {
        return Ok(false);
    }
    let rows = client.query_typed("SELECT version::bigint FROM huey.format", &[])?;
    match rows.first().map(|row| row.try_get::<_, i64>(0)).transpose()? {
        Some(version) if version == i64::from(FORMAT) => Ok(true),
        Some(version) => Err(Error::other_format(version)),
        None => Err(Error::damaged("the table huey.format is empty")),
    }
}

type Job = Box<dyn FnOnce(Result<&mut Client>) + Send>;

/// A connection's thread. It connects at its first job, and ends when this is dropped.
pub(super) struct Connection(Sender<Job>);

impl Connection {
    pub fn spawn(config: Config) -> Result<Self> {
        let (sender, jobs) = bounded::<Job>(1);
        thread::Builder::new().name("huey-postgres".into()).spawn(move || {
            let mut client = connect(&config);
            jobs.iter().for_each(|job| job(client.as_mut().map_err(|error| error.clone())));
        })?;
        Ok(Self(sender))
    }

    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Client) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = bounded(1);
        // If the thread has gone, the reply is dropped with the job and the wait ends at once.
        let _ = self.0.send(Box::new(move |client| drop(reply.send(client.and_then(work)))));
        answer.recv_timeout(CALL_TIMEOUT).unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::Unavailable, format!("no answer within {CALL_TIMEOUT:?}")))
        })
    }
}

impl From<postgres::Error> for Error {
    fn from(error: postgres::Error) -> Self {
        let cause = std::error::Error::source(&error);
        let Some(server) = error.as_db_error() else {
            let lost = error.is_closed() || cause.is_some_and(|cause| cause.is::<std::io::Error>());
            let kind = if lost { ErrorKind::Unavailable } else { ErrorKind::Failed };
            return Self::new(kind, cause.map_or(error.to_string(), |it| format!("{error}: {it}")));
        };
        let kind = match server.code().code() {
            "HU001" => return Self::superseded(),
            // Read-only, as a replica is; or too many connections.
            "25006" | "53300" => ErrorKind::Unavailable,
            // The connection failed, the transaction was rolled back, or the server is stopping.
            code if ["08", "40", "57"].iter().any(|class| code.starts_with(class)) => {
                ErrorKind::Unavailable
            }
            _ => ErrorKind::Failed,
        };
        Self::new(kind, server.message())
    }
}
