//! Reaching Postgres: connections, and what its errors mean.
//!
//! The `postgres` crate panics if it is used or dropped inside a tokio runtime, and has no timeout
//! on a call. So each connection lives on a thread of its own, which a caller can give up on.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use postgres::{CancelToken, Client};

use super::address::Address;
use super::schema::{self, Ddl};
use crate::tls::is_tls_refusal;
use crate::{Error, ErrorKind, Result};

/// The pauses between requests to cancel a statement double from the first to the last.
const FIRST_CANCEL_PAUSE: Duration = Duration::from_millis(250);
const LAST_CANCEL_PAUSE: Duration = Duration::from_secs(60);

pub(super) fn connect(address: &Address, ddl: Ddl) -> Result<Client> {
    let mut client = address.tls.connect(&address.config)?;
    prepare(&mut client, address, ddl).map(|()| client)
}

fn prepare(client: &mut Client, address: &Address, ddl: Ddl) -> Result<()> {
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
    schema::ensure(client, &address.schema, ddl)
}

type Job = Box<dyn FnOnce(Result<&mut Client>) + Send>;

/// A connection's thread. It connects before its first job, and ends when this is dropped.
pub(super) struct Connection {
    jobs: Sender<Job>,
    address: Arc<Address>,
    /// Cancels the running statement. It is set once the thread has connected.
    cancel: Arc<OnceLock<CancelToken>>,
}

impl Connection {
    pub fn spawn(address: Arc<Address>, ddl: Ddl) -> Result<Self> {
        let (sender, jobs) = bounded::<Job>(1);
        let connection = Self { jobs: sender, address: address.clone(), cancel: Arc::default() };
        let cancel = connection.cancel.clone();
        thread::Builder::new().name("huey-postgres".into()).spawn(move || {
            let mut client = address.tls.connect(&address.config).and_then(|mut client| {
                cancel.get_or_init(|| client.cancel_token());
                prepare(&mut client, &address, ddl).map(|()| client)
            });
            jobs.iter().for_each(|job| job(client.as_mut().map_err(|error| error.clone())));
        })?;
        Ok(connection)
    }

    /// Runs `work` on the connection's thread. If that takes too long, it is cancelled.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Client) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let ((reply, answer), waiting) = (bounded(1), Arc::new(()));
        let caller = Arc::downgrade(&waiting);
        // If the thread has gone, the reply is dropped with the job and the wait ends at once.
        let _ = self.jobs.send(Box::new(move |client| {
            if caller.strong_count() > 0 {
                drop(reply.send(client.and_then(work)));
            }
        }));
        let timeout = self.address.timeout;
        answer.recv_timeout(timeout).unwrap_or_else(|_| {
            self.cancel_until(answer);
            Err(Error::new(ErrorKind::Unavailable, format!("no answer within {timeout:?}")))
        })
    }

    /// Asks the server to cancel until the job has ended. A server ignores a request that comes
    /// while it is still receiving the statement, so one request may not be enough.
    fn cancel_until<T: Send + 'static>(&self, ended: Receiver<T>) {
        let (address, cancel) = (self.address.clone(), self.cancel.clone());
        let ask = move || {
            let mut pause = FIRST_CANCEL_PAUSE;
            while pause < LAST_CANCEL_PAUSE {
                if let Some(Err(error)) = cancel.get().map(|token| address.tls.cancel(token)) {
                    tracing::debug!(%error, "cannot cancel a statement");
                }
                if !matches!(ended.recv_timeout(pause), Err(RecvTimeoutError::Timeout)) {
                    return;
                }
                pause *= 2;
            }
        };
        if let Err(error) = thread::Builder::new().name("huey-cancel".into()).spawn(ask) {
            tracing::warn!(%error, "cannot cancel a statement");
        }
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
