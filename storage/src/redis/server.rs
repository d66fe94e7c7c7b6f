//! Reaching a Redis server: connections, what its errors mean, and the subscription to news.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::io::tcp::socket2::TcpKeepalive;
use redis::{
    Client, ClientTlsConfig, Connection, ConnectionAddr, ConnectionInfo, IntoConnectionInfo,
    RedisConnectionInfo, RedisError, TlsCertificates, Value,
};

use super::address::{Address, Node, Tls};
use super::locate::Locator;
use crate::pool::{CALL_TIMEOUT, CONNECT_TIMEOUT, LISTENER_PAUSE, Pool};
use crate::tls::{crypto, is_tls_refusal, read_pem};
use crate::{Bell, Error, ErrorKind, Result};

/// The master that has some keys, wherever that is now.
pub struct Server {
    pub(super) address: Address,
    locator: Locator,
    pool: Pool<(Node, Connection)>,
    pub(super) bell: Bell,
}

impl Server {
    /// In a Cluster, the server is the one that has `key`. Nothing connects yet.
    pub fn new(url: &str, key: &str) -> Result<Self> {
        let address = Address::parse(url)?;
        let (locator, pool) = (Locator::new(&address, key), Pool::new(address.pool_size));
        Ok(Self { address, locator, pool, bell: Bell::default() })
    }

    /// Sets how long a call may take.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.address.timeout = timeout;
        self
    }

    /// Runs `work` on a connection to the master.
    pub fn with<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let master = self.locator.master(&self.address)?;
        let done = self.pool.with(
            || self.connect(&master),
            |pooled| {
                if pooled.0 != master {
                    *pooled = self.connect(&master)?;
                }
                work(&mut pooled.1)
            },
        );
        done.inspect_err(|error| {
            if error.kind() == ErrorKind::Unavailable {
                self.locator.forget();
            }
        })
    }

    fn connect(&self, node: &Node) -> Result<(Node, Connection)> {
        Ok((node.clone(), dial(&self.address, node, &self.address.login, self.address.timeout)?))
    }

    /// Rings the bell with what is published on `channel`, for as long as this server is in use.
    pub(super) fn listen(self: &Arc<Self>, channel: String) {
        let server = Arc::downgrade(self);
        let listen = move || {
            while server.strong_count() > 0 {
                if let Err(error) = relay(&server, &channel) {
                    tracing::debug!(%error, "no wake-ups from Redis");
                    thread::sleep(LISTENER_PAUSE);
                }
            }
        };
        if let Err(error) = thread::Builder::new().name("huey-listener".into()).spawn(listen) {
            tracing::warn!(%error, "no wake-ups from Redis");
        }
    }
}

pub(super) fn dial(
    address: &Address,
    node: &Node,
    login: &RedisConnectionInfo,
    timeout: Duration,
) -> Result<Connection> {
    let target = match (node.clone(), &address.tls) {
        (Node::Unix(path), _) => ConnectionAddr::Unix(path),
        (Node::Tcp(host, port), None) => ConnectionAddr::Tcp(host, port),
        (Node::Tcp(host, port), Some(_)) => {
            ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }
        }
    };
    let keepalive = TcpKeepalive::new().with_time(CALL_TIMEOUT);
    let tcp = TcpSettings::default().set_nodelay(true).set_keepalive(keepalive);
    let info =
        target.into_connection_info()?.set_tcp_settings(tcp).set_redis_settings(login.clone());
    let client = match &address.tls {
        Some(tls) => secure(info, tls)?,
        None => Client::open(info)?,
    };
    let connection = client.get_connection_with_timeout(timeout.min(CONNECT_TIMEOUT))?;
    connection.set_read_timeout(Some(timeout))?;
    connection.set_write_timeout(Some(timeout))?;
    Ok(connection)
}

fn secure(info: ConnectionInfo, tls: &Tls) -> Result<Client> {
    // The redis crate takes the process's default, and panics if two are compiled in and none is
    // chosen. One that the application has chosen stays.
    let _ = crypto().install_default();
    let client_tls = tls.identity.as_ref().map(|(certificate, key)| {
        Ok::<_, Error>(ClientTlsConfig {
            client_cert: read_pem(certificate)?,
            client_key: read_pem(key)?,
        })
    });
    let root_cert = tls.authorities.as_deref().map(read_pem).transpose()?;
    let certificates = TlsCertificates { client_tls: client_tls.transpose()?, root_cert };
    Client::build_with_tls(info, certificates)
        .map_err(|it| Error::new(ErrorKind::Failed, it.to_string()))
}

/// Ends when the server is dropped or its master has changed.
fn relay(server: &Weak<Server>, channel: &str) -> Result<()> {
    let master = || server.upgrade().map(|it| it.locator.master(&it.address)).transpose();
    let Some((shared, node)) = server.upgrade().zip(master()?) else { return Ok(()) };
    let ((node, mut connection), bell) = (shared.connect(&node)?, shared.bell.clone());
    drop(shared);
    let mut news = connection.as_pubsub();
    news.subscribe(channel)?;
    news.set_read_timeout(Some(LISTENER_PAUSE))?;
    bell.ring_all();
    while master()?.as_ref() == Some(&node) {
        match news.get_message() {
            Ok(message) => bell.ring(&message.get_payload::<String>()?),
            Err(error) if error.is_timeout() => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// A server that will not read a command, such as one over its `proto-max-bulk-len`, says why and
/// hangs up. Sending the rest then fails, and that error would hide the reason.
pub(super) fn with_parting_reply(connection: &mut Connection, error: RedisError) -> RedisError {
    if !error.is_connection_dropped() {
        return error;
    }
    match connection.recv_response() {
        Ok(Value::ServerError(reason)) => reason.into(),
        _ => error,
    }
}

impl From<RedisError> for Error {
    fn from(error: RedisError) -> Self {
        // Redis 6.2 wraps what a command in a script was refused with.
        let says = |code: &str| {
            error.code() == Some(code)
                || error.detail().is_some_and(|it| it.contains(&format!("-{code} ")))
        };
        let io = std::error::Error::source(&error).and_then(|cause| {
            let shared = cause.downcast_ref::<Arc<dyn std::error::Error + Send + Sync>>();
            shared.map_or(cause, |it| &**it).downcast_ref::<std::io::Error>()
        });
        let kind = match error.code() {
            Some("FORMAT") => return Self::other_format(error.detail().unwrap_or_default()),
            Some("SUPERSEDED") => return Self::superseded(),
            _ if says("OOM") => {
                let message = "Redis has reached its maxmemory, and takes no new tasks";
                return Self::new(ErrorKind::Failed, message);
            }
            _ if PASSING.into_iter().any(says) => ErrorKind::Unavailable,
            None if error.is_timeout() => {
                return Self::new(ErrorKind::Unavailable, "no answer in time");
            }
            None if error.is_io_error() && !io.is_some_and(is_tls_refusal) => {
                ErrorKind::Unavailable
            }
            _ => ErrorKind::Failed,
        };
        Self::new(kind, error.to_string())
    }
}

/// What a server says while it starts, is busy, has been flushed, or hands over to another.
/// A script's one declared key never exists, so a slot that is moving answers ASK, and no script
/// sees half of an instance.
const PASSING: [&str; 11] = [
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
