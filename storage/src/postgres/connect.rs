//! Finds a server among a URL's hosts as libpq does, and opens a session with it.

use std::sync::{Arc, Once};
use std::time::Instant;

use socket2::SockAddr;

use super::address::{Address, Host, Target};
use super::session::Session;
use super::tls::Mode;
use crate::net::Stream;
use crate::{Error, ErrorKind, Result};

/// One address of one host.
#[derive(Clone)]
struct Candidate {
    address: Arc<Address>,
    host: Host,
    socket: SockAddr,
}

pub(super) fn connect(address: &Arc<Address>) -> Result<Session> {
    match address.target {
        Target::PreferStandby => first_matching(address, Target::Standby)
            .or_else(|_| first_matching(address, Target::Any)),
        target => first_matching(address, target),
    }
}

fn first_matching(address: &Arc<Address>, target: Target) -> Result<Session> {
    let mut hosts = address.hosts.clone();
    if address.is_shuffled {
        fastrand::shuffle(&mut hosts);
    }
    let mut errors = Vec::new();
    for host in hosts {
        for socket in
            host.endpoint.resolve().map_err(|error| errors.push(error)).unwrap_or_default()
        {
            let candidate = Candidate { address: address.clone(), host: host.clone(), socket };
            match candidate.log_in().and_then(|session| candidate.check_session(session, target)) {
                Ok(session) => return Ok(session),
                Err(error) => errors.push(error),
            }
        }
    }
    // An error such as a wrong password is reported before a timeout, because it tells the operator
    // more.
    let error = errors.into_iter().min_by_key(|error| error.kind() == ErrorKind::Unavailable);
    Err(error.unwrap_or_else(|| Error::new(ErrorKind::Unavailable, "the host has no address")))
}

impl Candidate {
    fn log_in(&self) -> Result<Session> {
        let is_refusal = |error: &Error| error.kind() != ErrorKind::Unavailable;
        match if self.socket.is_unix() { Mode::Disable } else { self.address.tls.mode } {
            // If the second attempt fails too, the first error is reported, because it tells the
            // operator more.
            Mode::Allow => match self.log_in_with(Mode::Disable) {
                Err(error) if is_refusal(&error) => self.log_in_with(Mode::Require).or(Err(error)),
                first => first,
            },
            Mode::Prefer => match self.log_in_with(Mode::Prefer) {
                Err(error) if is_refusal(&error) => self
                    .log_in_with(Mode::Disable)
                    .inspect(|_| warn_of_plain_text(&error))
                    .or(Err(error)),
                first => first,
            },
            mode => self.log_in_with(mode),
        }
    }

    fn log_in_with(&self, mode: Mode) -> Result<Session> {
        let deadline = Instant::now() + self.address.login_timeout;
        let stream = self.dial(mode)?;
        let again = self.clone();
        let mode = if stream.tls.is_some() { Mode::Require } else { Mode::Disable };
        Session::log_in(
            stream,
            self.address.login(&self.host),
            Arc::new(move || again.dial(mode)),
            deadline,
        )
    }

    fn dial(&self, mode: Mode) -> Result<Stream> {
        let Address { liveness, connect_timeout, login_timeout, tls, .. } = &*self.address;
        let mut stream = Stream::connect(&self.socket, liveness, *connect_timeout)?;
        stream.set_timeout(*login_timeout)?;
        if mode != Mode::Disable
            && !tls.start(&mut stream, &self.host.name)?
            && mode != Mode::Prefer
        {
            return Err(Error::new(ErrorKind::Failed, "the server does not support TLS"));
        }
        Ok(stream)
    }

    /// Finds out whether the session is pooled or on a standby, and what its isolation level is. Fails
    /// if the server does not match `target`.
    fn check_session(&self, mut session: Session, target: Target) -> Result<Session> {
        // A pooler answers the login itself, and may then make the first statement wait for a server.
        session.set_timeout(Some(self.address.timeout));
        let facts = "SELECT pg_backend_pid(), pg_is_in_recovery(),
                            current_setting('transaction_read_only')::boolean,
                            current_setting('default_transaction_isolation') <> 'read committed'";
        for row in session.query(facts, &[])? {
            let (is_standby, is_read_only): (bool, bool) = (row.try_get(1)?, row.try_get(2)?);
            let fits = match target {
                Target::ReadWrite => !is_read_only,
                Target::ReadOnly => is_read_only,
                Target::Primary => !is_standby,
                Target::Standby => is_standby,
                Target::Any | Target::PreferStandby => true,
            };
            if !fits {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    "no server fits target_session_attrs",
                ));
            }
            let has_made_up_id = row.try_get::<_, i32>(0)? != session.announced_process_id();
            session.is_pooled = self.address.is_pooled.unwrap_or(has_made_up_id);
            session.is_standby = is_standby;
            session.has_stricter_isolation = row.try_get(3)?;
        }
        Ok(session)
    }
}

fn warn_of_plain_text(error: &Error) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(%error, "TLS to Postgres failed, so the connection is not encrypted; sslmode=require forbids that");
    });
}
