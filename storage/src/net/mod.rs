//! Sockets to Redis and Postgres, with or without TLS.
//!
//! The drivers' own connectors are not used. They put no time limit on a handshake, cannot check a
//! certificate against another name than the address, and need a TLS provider for the whole process.

mod crypto;
pub(crate) mod tls;
mod verifier;

use std::io::{self, Read, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use rustls::ClientConnection;
use socket2::{SockAddr, Socket, TcpKeepalive, Type};

use crate::{Error, ErrorKind, Result};

/// Where a server listens.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Endpoint {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl Endpoint {
    /// The addresses to try, in order. There is at least one.
    pub fn resolve(&self) -> Result<Vec<SockAddr>> {
        match self {
            Self::Unix(path) => Ok(vec![SockAddr::unix(path)?]),
            Self::Tcp(host, port) => {
                let found = (host.as_str(), *port).to_socket_addrs().map_err(network_error)?;
                Ok(found.map(<SocketAddr as Into<SockAddr>>::into).collect())
            }
        }
    }
}

/// How a TCP connection finds out that its server has vanished.
#[derive(Clone)]
pub(crate) struct Liveness {
    pub keepalive: Option<TcpKeepalive>,
    /// How long sent data may stay unacknowledged. Only Linux has this setting.
    pub user_timeout: Option<Duration>,
}

/// A connected socket.
pub(crate) struct Stream {
    pub socket: Socket,
    pub tls: Option<Box<ClientConnection>>,
}

impl Stream {
    /// Connects within `timeout`, which also limits each read and write until it is changed.
    pub fn connect(address: &SockAddr, liveness: &Liveness, timeout: Duration) -> Result<Self> {
        let open = || {
            let socket = Socket::new(address.domain(), Type::STREAM, None)?;
            socket.connect_timeout(address, timeout)?;
            if !address.is_unix() {
                socket.set_tcp_nodelay(true)?;
                liveness.keepalive.iter().try_for_each(|it| socket.set_tcp_keepalive(it))?;
                #[cfg(target_os = "linux")]
                socket.set_tcp_user_timeout(liveness.user_timeout)?;
            }
            Ok(socket)
        };
        let stream = Self { socket: open().map_err(network_error)?, tls: None };
        stream.set_timeout(timeout).map(|()| stream)
    }

    pub fn set_timeout(&self, timeout: Duration) -> Result<()> {
        self.socket.set_read_timeout(Some(timeout)).map_err(network_error)?;
        self.socket.set_write_timeout(Some(timeout)).map_err(network_error)
    }

    /// Does the TLS handshake. All later reads and writes are encrypted.
    pub fn encrypt(&mut self, mut tls: ClientConnection) -> Result<()> {
        while tls.is_handshaking() {
            tls.complete_io(&mut self.socket).map_err(network_error)?;
        }
        self.tls = Some(tls.into());
        Ok(())
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = match &mut self.tls {
                Some(tls) => rustls::Stream::new(&mut **tls, &mut self.socket).read(buffer),
                None => self.socket.read(buffer),
            };
            // A signal interrupts a socket that has a timeout, whatever the handler's flags.
            if !matches!(&read, Err(error) if error.kind() == io::ErrorKind::Interrupted) {
                return read;
            }
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            Some(tls) => rustls::Stream::new(&mut **tls, &mut self.socket).write(bytes),
            None => self.socket.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            match tls.write_tls(&mut self.socket) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Decides whether an error is worth a retry. A network failure is. A TLS handshake that was
/// refused is not, because it would be refused again. A server with too many connections may answer
/// in plain text, which is an invalid TLS message but only a temporary failure.
pub(crate) fn network_error_kind(error: &io::Error) -> ErrorKind {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        None | Some(rustls::Error::InvalidMessage(_)) => ErrorKind::Unavailable,
        Some(_) => ErrorKind::Failed,
    }
}

pub(crate) fn network_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => {
            Error::new(ErrorKind::Unavailable, "no answer in time")
        }
        _ => Error::new(network_error_kind(&error), error.to_string()),
    }
}
