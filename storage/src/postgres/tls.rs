//! libpq's TLS parameters, and asking a Postgres server to start TLS.

use std::io::{Read, Write};
use std::path::PathBuf;

use rustls::SupportedProtocolVersion;
use rustls::version::{TLS12, TLS13};

use super::parameters::Parameters;
use crate::net::tls::{Options, Trust};
use crate::net::{Stream, network_error};
use crate::{Error, ErrorKind, Result};

/// The message SSLRequest: its length, and the code 1234.5679.
const REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd)]
pub(super) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub(super) struct Tls {
    pub mode: Mode,
    /// Whether the handshake starts at once, without a request.
    is_direct: bool,
    /// A file, or `None` for the system's roots.
    roots: Option<PathBuf>,
    /// The client's certificate and key, and whether they may be missing.
    identity: Option<(PathBuf, PathBuf, bool)>,
    versions: Vec<&'static SupportedProtocolVersion>,
    sends_name: bool,
}

impl Tls {
    pub fn read(given: &Parameters) -> Result<Self> {
        let modes = [
            ("disable", Mode::Disable),
            ("allow", Mode::Allow),
            ("prefer", Mode::Prefer),
            ("require", Mode::Require),
            ("verify-ca", Mode::VerifyCa),
            ("verify-full", Mode::VerifyFull),
            // This mode is node-postgres's, not libpq's.
            ("no-verify", Mode::Require),
        ];
        let required = (given.get("requiressl") == Some("1")).then_some(Mode::Require);
        let uses_system = given.get("sslrootcert") == Some("system");
        let mode = given.choose("sslmode", &modes)?.or(required);
        let mode = mode.unwrap_or(if uses_system { Mode::VerifyFull } else { Mode::Prefer });
        if uses_system && mode != Mode::VerifyFull {
            return Err(Error::invalid("sslrootcert=system needs sslmode=verify-full"));
        }
        let is_direct = given.choose("sslnegotiation", &[("postgres", false), ("direct", true)])?;
        if is_direct == Some(true) && mode < Mode::Require {
            return Err(Error::invalid("sslnegotiation=direct needs sslmode=require or stronger"));
        }
        let file = |name: &str, default: &str| {
            given.get(name).map_or(given.home.join(".postgresql").join(default), PathBuf::from)
        };
        let is_optional = given.get("sslcert").is_none();
        let identity =
            (file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key"), is_optional);
        Ok(Self {
            mode,
            is_direct: is_direct.unwrap_or(false),
            roots: (!uses_system).then(|| file("sslrootcert", "root.crt")),
            identity: (given.get("sslcertmode") != Some("disable")).then_some(identity),
            versions: versions(given)?,
            sends_name: given.get("sslsni") != Some("0"),
        })
    }

    /// Encrypts a new connection to the server called `name`. Returns false if it has no TLS.
    pub fn start(&self, stream: &mut Stream, name: &str) -> Result<bool> {
        if !self.is_direct {
            let mut answer = [0];
            stream
                .write_all(&REQUEST)
                .and_then(|()| stream.read_exact(&mut answer))
                .map_err(network_error)?;
            match &answer {
                b"S" => {}
                b"N" => return Ok(false),
                _ => {
                    return Err(Error::new(
                        ErrorKind::Unavailable,
                        "the server takes no connection",
                    ));
                }
            }
        }
        stream.encrypt(self.options()?.client(&[name])?).map(|()| true)
    }

    fn options(&self) -> Result<Options> {
        // As in libpq, the server is checked against the file of root certificates whenever that
        // file exists, whatever the mode.
        let trust = match &self.roots {
            None => Trust::System,
            Some(path) if path.exists() => Trust::File(path.clone()),
            Some(_) if self.mode < Mode::VerifyCa => Trust::Anyone,
            Some(path) => {
                let message = format!(
                    "the root certificate {} does not exist; give sslrootcert=FILE or sslrootcert=system",
                    path.display()
                );
                return Err(Error::new(ErrorKind::Failed, message));
            }
        };
        let identity =
            self.identity.clone().filter(|(file, _, is_optional)| !is_optional || file.exists());
        Ok(Options {
            checks_name: self.mode == Mode::VerifyFull,
            identity: identity.map(|(certificate, key, _)| (certificate, key)),
            versions: self.versions.clone(),
            sends_name: self.sends_name,
            protocol: Some("postgresql"),
            ..Options::new(trust)
        })
    }
}

fn versions(given: &Parameters) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let min = given.choose("ssl_min_protocol_version", &minors)?.unwrap_or(0);
    let max = given.choose("ssl_max_protocol_version", &minors)?.unwrap_or(3);
    let allowed = [(3, &TLS13), (2, &TLS12)].into_iter().filter(|it| (min..=max).contains(&it.0));
    let allowed: Vec<_> = allowed.map(|(_, version)| version).collect();
    if allowed.is_empty() {
        return Err(Error::invalid("ssl_max_protocol_version must allow TLS 1.2 or 1.3"));
    }
    Ok(allowed)
}
