//! Runs tokio-postgres on the calling thread, with a deadline and without a tokio runtime.
//!
//! The `postgres` crate starts a runtime for each connection instead. That panics inside an
//! application's own runtime, and has no deadline. Here a socket that is not ready makes a future
//! return `Pending`, and [`Poller::run`] then sleeps in `poll(2)` until the socket is ready.

use std::convert::Infallible;
use std::io::{self, Read, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use ring::digest;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5912 as signed;

use crate::Result;
use crate::net::{Stream, network_error};

/// What has happened since the futures were last polled.
#[derive(Default)]
struct Flags {
    is_woken: AtomicBool,
    is_write_blocked: AtomicBool,
}

impl Wake for Flags {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Relaxed);
    }
}

/// A stream that does not block, as tokio-postgres takes it.
pub(super) struct Transport {
    stream: Stream,
    flags: Arc<Flags>,
}

/// Waits for the socket of a [`Transport`].
pub(super) struct Poller {
    pub socket: socket2::Socket,
    flags: Arc<Flags>,
}

pub(super) fn split(stream: Stream) -> Result<(Transport, Poller)> {
    stream.socket.set_nonblocking(true).map_err(network_error)?;
    let (socket, flags) =
        (stream.socket.try_clone().map_err(network_error)?, Arc::<Flags>::default());
    Ok((Transport { stream, flags: flags.clone() }, Poller { socket, flags }))
}

impl Poller {
    /// Calls `step` until it is ready. Returns `None` if the deadline comes first.
    pub fn run<T>(
        &self,
        deadline: Option<Instant>,
        mut step: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Option<T> {
        let waker = Waker::from(self.flags.clone());
        loop {
            if let Poll::Ready(done) = step(&mut Context::from_waker(&waker)) {
                return Some(done);
            }
            let mut events = PollFlags::IN;
            events.set(PollFlags::OUT, self.flags.is_write_blocked.swap(false, Relaxed));
            if self.flags.is_woken.swap(false, Relaxed) {
                continue;
            }
            let left = match deadline {
                Some(deadline) => {
                    Timespec::try_from(deadline.checked_duration_since(Instant::now())?).ok()
                }
                None => None,
            };
            // After an interruption or an error, the next step finds out how the socket is.
            let _ = poll(&mut [PollFd::new(&self.socket, events)], left.as_ref());
        }
    }
}

impl Transport {
    fn pending_if_blocked<T>(&self, result: io::Result<T>, is_write: bool) -> Poll<io::Result<T>> {
        if !matches!(&result, Err(error) if error.kind() == io::ErrorKind::WouldBlock) {
            return Poll::Ready(result);
        }
        let has_unsent_records = self.stream.tls.as_ref().is_some_and(|tls| tls.wants_write());
        self.flags.is_write_blocked.fetch_or(is_write || has_unsent_records, Relaxed);
        Poll::Pending
    }
}

impl AsyncRead for Transport {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // A read is limited to 16 KiB, because the space must be zeroed first and the buffer stays
        // as large as the largest reply so far.
        let space = buffer.initialize_unfilled_to(buffer.remaining().min(16 << 10));
        let read = self.stream.read(space).map(|count| buffer.advance(count));
        self.pending_if_blocked(read, false)
    }
}

impl AsyncWrite for Transport {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        // rustls takes nothing while its buffer is full, which would look like a closed connection.
        let written = self.stream.flush().and_then(|()| self.stream.write(bytes));
        self.pending_if_blocked(written, true)
    }

    fn poll_flush(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = self.stream.flush();
        self.pending_if_blocked(flushed, true)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}

impl TlsStream for Transport {
    /// The hash of the server's certificate that RFC 5929 calls `tls-server-end-point`.
    fn channel_binding(&self) -> ChannelBinding {
        let hash = || {
            let certificate = self.stream.tls.as_ref()?.peer_certificates()?.first()?;
            let algorithm = match x509_cert::Certificate::from_der(certificate)
                .ok()?
                .signature_algorithm
                .oid
            {
                signed::SHA_1_WITH_RSA_ENCRYPTION
                | signed::SHA_256_WITH_RSA_ENCRYPTION
                | signed::ECDSA_WITH_SHA_256 => &digest::SHA256,
                signed::SHA_384_WITH_RSA_ENCRYPTION | signed::ECDSA_WITH_SHA_384 => &digest::SHA384,
                signed::SHA_512_WITH_RSA_ENCRYPTION | signed::ECDSA_WITH_SHA_512 => &digest::SHA512,
                _ => return None,
            };
            Some(digest::digest(algorithm, certificate).as_ref().to_vec())
        };
        hash().map_or(ChannelBinding::none(), ChannelBinding::tls_server_end_point)
    }
}

/// The TLS connector for a transport whose handshake is already done.
pub(super) struct AlreadyEncrypted;

impl TlsConnect<Transport> for AlreadyEncrypted {
    type Stream = Transport;
    type Error = Infallible;
    type Future = std::future::Ready<std::result::Result<Transport, Infallible>>;

    fn connect(self, transport: Transport) -> Self::Future {
        std::future::ready(Ok(transport))
    }
}
