//! Reaching Postgres: connections, and what its errors mean.
//!
//! The `postgres` crate panics if it is used or dropped inside a tokio runtime, and has no timeout
//! on a call. So each connection lives on a thread of its own, which a caller can give up on.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Sender, bounded};
use postgres::Client;

use super::address::Address;
use super::schema;
use crate::tls::is_tls_refusal;
use crate::{Error, ErrorKind, Result};

pub(super) fn connect(address: &Address, may_create: bool) -> Result<Client> {
    let mut client = address.tls.connect(&address.config)?;
    // Each statement of a commit must see what was committed while it waited for a lock.
    let isolation = client.query_typed("SHOW default_transaction_isolation", &[])?;
    if isolation.iter().any(|row| row.get::<_, &str>(0) != "read committed") {
        let set = "SET default_transaction_isolation = 'read committed'";
        if address.pgbouncer {
            let message =
                format!("behind PgBouncer, use a role of its own with ALTER ROLE .. {set}");
            return Err(Error::new(ErrorKind::Failed, message));
        }
        client.batch_execute(set)?;
    }
    schema::ensure(&mut client, &address.schema, may_create)?;
    Ok(client)
}

type Job = Box<dyn FnOnce(Result<&mut Client>) + Send>;

/// A connection's thread. It connects at its first job, and ends when this is dropped.
pub(super) struct Connection(Sender<Job>, Duration);

impl Connection {
    pub fn spawn(address: Arc<Address>, may_create: bool) -> Result<Self> {
        let ((sender, jobs), timeout) = (bounded::<Job>(1), address.timeout);
        thread::Builder::new().name("huey-postgres".into()).spawn(move || {
            let mut client = connect(&address, may_create);
            jobs.iter().for_each(|job| job(client.as_mut().map_err(|error| error.clone())));
        })?;
        Ok(Self(sender, timeout))
    }

    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Client) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = bounded(1);
        // If the thread has gone, the reply is dropped with the job and the wait ends at once.
        let _ = self.0.send(Box::new(move |client| drop(reply.send(client.and_then(work)))));
        answer.recv_timeout(self.1).unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::Unavailable, format!("no answer within {:?}", self.1)))
        })
    }
}

impl From<postgres::Error> for Error {
    fn from(error: postgres::Error) -> Self {
        let cause = std::error::Error::source(&error);
        let Some(server) = error.as_db_error() else {
            let io = cause.and_then(|cause| cause.downcast_ref::<std::io::Error>());
            let lost = error.is_closed() || io.is_some_and(|io| !is_tls_refusal(io));
            let kind = if lost { ErrorKind::Unavailable } else { ErrorKind::Failed };
            return Self::new(kind, cause.map_or(error.to_string(), |it| format!("{error}: {it}")));
        };
        let kind = match server.code().code() {
            "HU001" => return Self::superseded(),
            // Read-only, as a replica is; too many connections; or a lock that stayed taken.
            "25006" | "53300" | "55P03" => ErrorKind::Unavailable,
            // The connection failed, the transaction was rolled back, or the server is stopping.
            code if ["08", "40", "57"].iter().any(|class| code.starts_with(class)) => {
                ErrorKind::Unavailable
            }
            _ => ErrorKind::Failed,
        };
        Self::new(kind, server.message())
    }
}
