//! Reaching a Redis server: connections, what its errors mean, and the subscription to news.

use std::sync::{Arc, Weak};
use std::thread;

use redis::io::tcp::TcpSettings;
use redis::io::tcp::socket2::TcpKeepalive;
use redis::{Client, Connection, IntoConnectionInfo, RedisError};

use crate::pool::{CALL_TIMEOUT, CONNECT_TIMEOUT, LISTENER_PAUSE};
use crate::{Bell, Error, ErrorKind, Result};

pub(super) struct Server {
    client: Client,
    pub bell: Bell,
}

impl Server {
    pub fn new(url: &str) -> Result<Self> {
        let invalid = |error: RedisError| Error::invalid(error.to_string());
        let keepalive = TcpKeepalive::new().with_time(CALL_TIMEOUT);
        let tcp = TcpSettings::default().set_nodelay(true).set_keepalive(keepalive);
        let info = url.into_connection_info().map_err(invalid)?.set_tcp_settings(tcp);
        Ok(Self { client: Client::open(info).map_err(invalid)?, bell: Bell::default() })
    }

    pub fn connect(&self) -> Result<Connection> {
        let connection = self.client.get_connection_with_timeout(CONNECT_TIMEOUT)?;
        connection.set_read_timeout(Some(CALL_TIMEOUT))?;
        connection.set_write_timeout(Some(CALL_TIMEOUT))?;
        Ok(connection)
    }

    /// Rings the bell with what is published on `channel`, for as long as this server is in use.
    pub fn listen(self: &Arc<Self>, channel: String) {
        let server = Arc::downgrade(self);
        let listen = move || {
            while let Err(error) = relay(&server, &channel) {
                tracing::debug!(%error, "no wake-ups from Redis");
                thread::sleep(LISTENER_PAUSE);
            }
        };
        if let Err(error) = thread::Builder::new().name("huey-listener".into()).spawn(listen) {
            tracing::warn!(%error, "no wake-ups from Redis");
        }
    }
}

fn relay(server: &Weak<Server>, channel: &str) -> Result<()> {
    let Some((connection, bell)) = server.upgrade().map(|it| (it.connect(), it.bell.clone()))
    else {
        return Ok(());
    };
    let mut connection = connection?;
    let mut news = connection.as_pubsub();
    news.subscribe(channel)?;
    news.set_read_timeout(Some(LISTENER_PAUSE))?;
    bell.ring_all();
    while server.strong_count() > 0 {
        match news.get_message() {
            Ok(message) => bell.ring(&message.get_payload::<String>()?),
            Err(error) if error.is_timeout() => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

impl From<RedisError> for Error {
    fn from(error: RedisError) -> Self {
        let kind = match error.code() {
            Some("FORMAT") => return Self::other_format(error.detail().unwrap_or_default()),
            Some("SUPERSEDED") => return Self::superseded(),
            Some("LOADING" | "BUSY" | "READONLY" | "MASTERDOWN" | "TRYAGAIN" | "CLUSTERDOWN") => {
                ErrorKind::Unavailable
            }
            None if error.is_io_error() => ErrorKind::Unavailable,
            _ => ErrorKind::Failed,
        };
        Self::new(kind, error.to_string())
    }
}
