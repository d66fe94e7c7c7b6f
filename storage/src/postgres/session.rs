//! One session with a Postgres server: logging in, running statements within a time limit, and what
//! the server's errors mean.

use std::collections::{HashMap, VecDeque};
use std::io::{Read, Write};
use std::net::Shutdown;
use std::pin::pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_lite::future::zip;
use socket2::{Domain, Socket, Type as SocketType};
use tokio_postgres::config::{SslMode, SslNegotiation};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{AsyncMessage, Client, Config, Connection, Row, Statement};

use super::transport::{self, AlreadyEncrypted, Poller, Transport};
use crate::net::{Stream, network_error, network_error_kind};
use crate::{Error, ErrorKind, Result};

/// The pause between requests to cancel a statement doubles from the minimum to the maximum.
const MIN_CANCEL_PAUSE: Duration = Duration::from_millis(250);
const MAX_CANCEL_PAUSE: Duration = Duration::from_secs(8);

/// PgBouncer gives all its errors one code. These texts mark the errors that a retry cannot fix.
const POOLER_REFUSALS: [&str; 7] = [
    "no such ",
    "authentication failed",
    "login rejected",
    "does not exist",
    "not allowed",
    "unsupported startup parameter",
    "SSL required",
];

/// Opens another connection to the same server, with the same encryption.
pub(super) type Redial = std::sync::Arc<dyn Fn() -> Result<Stream> + Send + Sync>;

pub(super) type Parameter<'a> = (&'a (dyn ToSql + Sync), Type);

pub(super) struct Session {
    client: Client,
    driver: Driver,
    /// Whether other clients use the same server session between this one's transactions.
    pub is_pooled: bool,
    /// Whether the server's default isolation level is stricter than read committed.
    pub has_stricter_isolation: bool,
    /// Whether the server was a standby when the session was opened. A primary cannot become one
    /// without ending its sessions.
    pub is_standby: bool,
    /// The format that the schema had when the session was opened.
    pub format: u32,
    /// The statements that have been prepared, by their text.
    prepared: HashMap<String, Statement>,
}

/// Does the connection's reading and writing while a caller waits.
struct Driver {
    connection: Connection<Transport, Transport>,
    poller: Poller,
    /// The payloads of notifications, once this session listens.
    notifications: Option<VecDeque<String>>,
    timeout: Option<Duration>,
    /// The message CancelRequest for this session.
    cancel_request: [u8; 16],
    redial: Redial,
}

impl Session {
    /// Logs in over `stream` by `deadline`.
    pub fn log_in(
        stream: Stream,
        mut login: Config,
        redial: Redial,
        deadline: Instant,
    ) -> Result<Self> {
        // With these settings, tokio-postgres sends no request for TLS of its own.
        let mode = if stream.tls.is_some() { SslMode::Require } else { SslMode::Disable };
        login.ssl_mode(mode).ssl_negotiation(SslNegotiation::Direct);
        let (transport, poller) = transport::split(stream)?;
        let mut connecting = pin!(login.connect_raw(transport, AlreadyEncrypted));
        let connected = poller.run(Some(deadline), |context| connecting.as_mut().poll(context));
        let (client, connection) = connected.ok_or_else(no_answer_to_login)??;
        let cancel_request = cancel_request(&client)?;
        let driver = Driver {
            connection,
            poller,
            notifications: None,
            timeout: None,
            cancel_request,
            redial,
        };
        Ok(Self {
            client,
            driver,
            is_pooled: false,
            has_stricter_isolation: false,
            is_standby: false,
            format: 0,
            prepared: HashMap::new(),
        })
    }

    /// The process id that was given at login. A pooler makes one up.
    pub fn announced_process_id(&self) -> i32 {
        i32::from_be_bytes(self.driver.cancel_request.as_chunks().0[2])
    }

    /// How long each later statement may take before it is cancelled.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.driver.timeout = timeout;
    }

    /// Runs statements that have no parameters.
    pub fn execute(&mut self, sql: &str) -> Result<()> {
        Ok(self.driver.wait(self.client.batch_execute(sql))??)
    }

    /// Like [`execute`](Self::execute), and passes each notice to `on_notice` as it comes.
    pub fn execute_reporting(&mut self, sql: &str, on_notice: &mut dyn FnMut(&str)) -> Result<()> {
        Ok(self.driver.wait_reporting(self.client.batch_execute(sql), on_notice)??)
    }

    /// Prepares a statement once, unless a pooler could run it in another server session.
    fn prepare(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Option<Statement>> {
        if !self.is_pooled && !self.prepared.contains_key(sql) {
            let types: Vec<_> = parameters.iter().map(|(_, kind)| kind.clone()).collect();
            let statement = self.driver.wait(self.client.prepare_typed(sql, &types))??;
            self.prepared.insert(sql.into(), statement);
        }
        Ok(self.prepared.get(sql).cloned())
    }

    pub fn query(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        Ok(self.driver.wait(self.client.query_typed(sql, parameters))??)
    }

    /// Runs a statement as one transaction at read committed, so that each part of it sees what was
    /// committed while it waited for a lock. It changes no setting of the session.
    pub fn transact(&mut self, sql: &str, parameters: &[Parameter<'_>]) -> Result<Vec<Row>> {
        let prepared = self.prepare(sql, parameters)?;
        let values: Vec<_> = parameters.iter().map(|(value, _)| *value).collect();
        let client = &self.client;
        loop {
            let rows = self.driver.wait(async {
                let statement = async {
                    match &prepared {
                        Some(prepared) => client.query(prepared, &values).await,
                        None => client.query_typed(sql, parameters).await,
                    }
                };
                if !self.has_stricter_isolation {
                    return statement.await;
                }
                // All three are sent together, so a client that freezes holds no lock.
                let begin = client.batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED");
                let ((begun, rows), committed) =
                    zip(zip(begin, statement), client.batch_execute("COMMIT")).await;
                begun.and(rows).and_then(|rows| committed.map(|()| rows))
            })?;
            match rows {
                // This is a deadlock, so the statement is run again. One side of a deadlock always
                // succeeds, so the loop ends.
                Err(error) if error.code().is_some_and(|code| code.code() == "40P01") => {}
                rows => return Ok(rows?),
            }
        }
    }

    pub fn listen(&mut self, channel: &str) -> Result<()> {
        self.driver.notifications.get_or_insert_default();
        self.execute(&format!("LISTEN {channel}"))
    }

    /// The payload of the next notification, if one comes within `timeout`.
    pub fn notification(&mut self, timeout: Duration) -> Result<Option<String>> {
        let Driver { connection, poller, notifications, .. } = &mut self.driver;
        let next = poller.run(Some(Instant::now() + timeout), |context| {
            let ended = pump(connection, notifications, &mut |_| {}, context);
            match notifications.as_mut().and_then(VecDeque::pop_front) {
                Some(payload) => Poll::Ready(Ok(payload)),
                None => ended.map(Err),
            }
        });
        next.transpose()
    }
}

/// Does all the reading and writing that is possible without waiting. Returns `Ready` only once the
/// connection has ended.
fn pump(
    connection: &mut Connection<Transport, Transport>,
    notifications: &mut Option<VecDeque<String>>,
    on_notice: &mut dyn FnMut(&str),
    context: &mut Context<'_>,
) -> Poll<Error> {
    loop {
        match (std::task::ready!(connection.poll_message(context)), &mut *notifications) {
            (Some(Ok(AsyncMessage::Notification(it))), Some(all)) => {
                all.push_back(it.payload().into())
            }
            (Some(Ok(AsyncMessage::Notice(notice))), _) => on_notice(notice.message()),
            (Some(Ok(_)), _) => {}
            (Some(Err(error)), _) => return Poll::Ready(error.into()),
            (None, _) => {
                return Poll::Ready(Error::new(ErrorKind::Unavailable, "connection closed"));
            }
        }
    }
}

impl Driver {
    fn wait<T>(&mut self, request: impl Future<Output = T>) -> Result<T> {
        self.wait_reporting(request, &mut |_| {})
    }

    fn wait_reporting<T>(
        &mut self,
        request: impl Future<Output = T>,
        on_notice: &mut dyn FnMut(&str),
    ) -> Result<T> {
        let mut request = pin!(request);
        let deadline = self.timeout.map(|it| Instant::now() + it);
        let done = self.poller.run(deadline, |context| {
            if let Poll::Ready(done) = request.as_mut().poll(context) {
                return Poll::Ready(Ok(done));
            }
            let ended = pump(&mut self.connection, &mut self.notifications, on_notice, context);
            // A server that hangs up has usually answered the request with its reason.
            match request.as_mut().poll(context) {
                Poll::Ready(done) => Poll::Ready(Ok(done)),
                Poll::Pending => ended.map(Err),
            }
        });
        done.unwrap_or_else(|| {
            if let Err(error) = self.cancel() {
                tracing::warn!(%error, "cannot cancel a statement");
            }
            let message = format!("no answer within {:?}", self.timeout.unwrap_or_default());
            Err(Error::new(ErrorKind::Unavailable, message))
        })
    }

    /// Asks the server to cancel until it closes the connection. It ignores a request that comes
    /// while it is still receiving the statement, so one may not be enough.
    fn cancel(&self) -> std::io::Result<()> {
        let mut socket = self.poller.socket.try_clone()?;
        let redial = self.redial.clone();
        let request = self.cancel_request;
        let ask = move || {
            let mut stream = redial()?;
            stream.write_all(&request).and_then(|()| stream.flush()).map_err(network_error)?;
            // The server hangs up when it has acted on the request.
            drop(stream.read(&mut [0]));
            Ok::<_, Error>(())
        };
        let ask_until_closed = move || {
            let mut pause = MIN_CANCEL_PAUSE;
            while pause <= MAX_CANCEL_PAUSE {
                if let Err(error) = ask() {
                    return tracing::debug!(%error, "cannot cancel a statement");
                }
                let drained = socket.shutdown(Shutdown::Write).and_then(|()| {
                    socket.set_nonblocking(false)?;
                    socket.set_read_timeout(Some(pause))?;
                    std::io::copy(&mut socket, &mut std::io::sink())
                });
                if !drained.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock) {
                    return;
                }
                pause *= 2;
            }
        };
        std::thread::Builder::new().name("huey-cancel".into()).spawn(ask_until_closed).map(drop)
    }
}

/// Returns the CancelRequest message for a session. tokio-postgres reveals a session's process id
/// and secret key only by sending that message, so it is sent into a local socket pair and read
/// back.
fn cancel_request(client: &Client) -> Result<[u8; 16]> {
    let (writer, mut reader) =
        Socket::pair(Domain::UNIX, SocketType::STREAM, None).map_err(network_error)?;
    let (transport, poller) = transport::split(Stream { socket: writer, tls: None })?;
    let token = client.cancel_token();
    let mut writing = pin!(token.cancel_query_raw(transport, AlreadyEncrypted));
    poller.run(None, |context| writing.as_mut().poll(context)).transpose()?;
    let mut request = [0; 16];
    reader.read_exact(&mut request).map_err(network_error).map(|()| request)
}

fn no_answer_to_login() -> Error {
    Error::new(ErrorKind::Unavailable, "no answer in time")
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let cause = std::error::Error::source(&error);
        let Some(server) = error.as_db_error() else {
            let io = cause.and_then(|cause| cause.downcast_ref::<std::io::Error>());
            let other = if error.is_closed() { ErrorKind::Unavailable } else { ErrorKind::Failed };
            let message = cause.map_or(error.to_string(), |it| format!("{error}: {it}"));
            return Self::new(io.map_or(other, network_error_kind), message);
        };
        let kind = match server.code().code() {
            "HU001" => return Self::superseded(),
            "08P01" if POOLER_REFUSALS.iter().any(|it| server.message().contains(it)) => {
                ErrorKind::Failed
            }
            // The server is read-only, as a replica is, or has too many connections, or a lock
            // timed out.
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
