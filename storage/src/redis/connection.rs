//! One connection to a Redis node. The redis crate writes the commands and parses the replies.

use std::io::Write;
use std::time::Duration;

use redis::{ConnectionLike, Parser, RedisResult, Value, cmd};
use socket2::TcpKeepalive;

use super::address::{Address, Login};
use super::wire::Words;
use crate::net::{Endpoint, Liveness, Stream, network_error_kind};
use crate::pool::{CALL_TIMEOUT, CONNECT_TIMEOUT};
use crate::{Error, ErrorKind, Result};

/// The error codes of a server that is starting, is busy, has had its scripts flushed, or is
/// handing over to another.
///
/// ASK is among them because a script's one declared key never exists. A hash slot that is being
/// moved therefore always answers ASK, and no script sees half of an instance.
const TEMPORARY_ERRORS: [&str; 11] = [
    "NOSCRIPT",
    "LOADING",
    "BUSY",
    "READONLY",
    "MASTERDOWN",
    "NOREPLICAS",
    "UNBLOCKED",
    "TRYAGAIN",
    "CLUSTERDOWN",
    "MOVED",
    "ASK",
];

/// Shorter commands are copied, so that they can share a system call.
const MAX_COPIED_BYTES: usize = 64 << 10;

/// A connection that has logged in. It must not be used again after an error of the network.
pub struct Connection {
    pub(super) node: Endpoint,
    stream: Stream,
    parser: Parser,
    database: u32,
}

impl Connection {
    pub(super) fn open(
        address: &Address,
        node: &Endpoint,
        login: &Login,
        timeout: Duration,
    ) -> Result<Self> {
        let keepalive = Some(TcpKeepalive::new().with_time(CALL_TIMEOUT));
        let liveness = Liveness { keepalive, user_timeout: None };
        let mut stream = Err(Error::new(ErrorKind::Unavailable, "the host has no address"));
        for target in node.resolve()? {
            stream = stream
                .or_else(|_| Stream::connect(&target, &liveness, timeout.min(CONNECT_TIMEOUT)));
        }
        let mut stream = stream?;
        if let Some(tls) = &address.tls {
            // A Cluster or a Sentinel may announce addresses, while the certificate has the URL's name.
            let names =
                address.nodes.iter().filter(|it| *it == node).chain([node]).chain(&address.nodes);
            let names = names.filter_map(|node| match node {
                Endpoint::Tcp(host, _) => Some(host.as_str()),
                Endpoint::Unix(_) => None,
            });
            stream.encrypt(tls.client(&names.collect::<Vec<_>>())?)?;
        }
        let mut connection =
            Self { node: node.clone(), stream, parser: Parser::new(), database: login.database };
        if let Some(password) = &login.password {
            cmd("AUTH").arg(&login.user).arg(password).exec(&mut connection)?;
        }
        if login.database != 0 {
            cmd("SELECT").arg(login.database).exec(&mut connection)?;
        }
        connection.set_timeout(timeout).map(|()| connection)
    }

    pub(super) fn set_timeout(&self, timeout: Duration) -> Result<()> {
        self.stream.set_timeout(timeout)
    }

    /// The next reply, or the next message of a subscription.
    pub(super) fn receive(&mut self) -> RedisResult<Value> {
        self.parser.parse_value(&mut self.stream)
    }

    /// Sends one command, which consists of `words` and then `more`, and returns its reply. Unlike
    /// `redis::Cmd`, this does not copy `more`, which matters for a large commit.
    pub(super) fn request(&mut self, words: &Words, more: &Words) -> RedisResult<Value> {
        let count = format!("*{}\r\n", words.count + more.count);
        self.send(&[count.as_bytes(), &words.encoded].concat())?;
        self.req_packed_command(&more.encoded)?.extract_error()
    }

    /// Sends several commands together, and returns their replies, including those that are errors.
    pub(super) fn pipeline<'a>(
        &mut self,
        commands: impl IntoIterator<Item = &'a Words>,
    ) -> RedisResult<Vec<Value>> {
        let mut short = Vec::new();
        let mut count = 0;
        for command in commands {
            count += 1;
            write!(short, "*{}\r\n", command.count)?;
            if command.encoded.len() < MAX_COPIED_BYTES {
                short.extend_from_slice(&command.encoded);
            } else {
                self.send(&std::mem::take(&mut short))?;
                self.send(&command.encoded)?;
            }
        }
        self.req_packed_commands(&short, 0, count)
    }

    fn send(&mut self, commands: &[u8]) -> RedisResult<()> {
        let sent = self.stream.write_all(commands).and_then(|()| self.stream.flush());
        // A server that will not read a command, such as one over its `proto-max-bulk-len`, says why
        // and hangs up. Sending the rest then fails, and that error would hide the reason.
        sent.map_err(redis::RedisError::from).map_err(|error| {
            match error.is_connection_dropped().then(|| self.receive()) {
                Some(Ok(Value::ServerError(reason))) => reason.into(),
                _ => error,
            }
        })
    }
}

impl ConnectionLike for Connection {
    fn req_packed_command(&mut self, command: &[u8]) -> RedisResult<Value> {
        self.send(command).and_then(|()| self.receive())
    }

    fn req_packed_commands(
        &mut self,
        commands: &[u8],
        skipped: usize,
        count: usize,
    ) -> RedisResult<Vec<Value>> {
        self.send(commands)?;
        let replies: RedisResult<Vec<_>> = (0..skipped + count).map(|_| self.receive()).collect();
        Ok(replies?.split_off(skipped))
    }

    fn get_db(&self) -> i64 {
        self.database.into()
    }

    fn check_connection(&mut self) -> bool {
        cmd("PING").exec(self).is_ok()
    }

    fn is_open(&self) -> bool {
        true
    }
}

impl From<redis::RedisError> for Error {
    fn from(error: redis::RedisError) -> Self {
        let mentions = |text: &str| error.detail().is_some_and(|detail| detail.contains(text));
        // When a command inside a script fails, Redis 6.2 puts its code into the text of another
        // error.
        let says = |code: &str| error.code() == Some(code) || mentions(&format!("-{code} "));
        let io = std::error::Error::source(&error).and_then(|cause| {
            let shared =
                cause.downcast_ref::<std::sync::Arc<dyn std::error::Error + Send + Sync>>();
            shared.map_or(cause, |it| &**it).downcast_ref::<std::io::Error>()
        });
        let kind = match error.code() {
            Some("FORMAT") => return Self::other_format(error.detail().unwrap_or_default()),
            Some("SUPERSEDED") => return Self::superseded(),
            _ if says("OOM") => {
                return Self::full("Redis has reached its maxmemory, and takes no new tasks");
            }
            _ if TEMPORARY_ERRORS.into_iter().any(says) || mentions("max number of clients") => {
                ErrorKind::Unavailable
            }
            None if error.is_timeout() => {
                return Self::new(ErrorKind::Unavailable, "no answer in time");
            }
            None if error.is_io_error() => io.map_or(ErrorKind::Unavailable, network_error_kind),
            _ => ErrorKind::Failed,
        };
        Self::new(kind, error.to_string())
    }
}
