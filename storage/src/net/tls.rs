//! The TLS settings of one connection. Files are read each time, so a renewed certificate is used.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, SupportedProtocolVersion};

use super::crypto;
use super::verifier::Verifier;
use crate::{Error, ErrorKind, Result};

/// Which servers are trusted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Trust {
    /// Any server. The connection is encrypted, but the other end could be anyone.
    Anyone,
    /// Those that the system's certificate authorities have signed.
    System,
    /// Those that a certificate in this file has signed, and those whose own certificate is in it.
    File(PathBuf),
}

#[derive(Clone)]
pub(crate) struct Options {
    pub trust: Trust,
    /// Whether a trusted server's certificate must also have one of its names.
    pub checks_name: bool,
    /// The files of the client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub versions: Vec<&'static SupportedProtocolVersion>,
    /// Whether the server is told the name under which it was reached (SNI).
    pub sends_name: bool,
    /// The application protocol to announce (ALPN).
    pub protocol: Option<&'static str>,
}

impl Options {
    pub fn new(trust: Trust) -> Self {
        let versions = rustls::ALL_VERSIONS.to_vec();
        Self {
            trust,
            checks_name: true,
            identity: None,
            versions,
            sends_name: true,
            protocol: None,
        }
    }

    /// Prepares a handshake with a server that goes by any of `names`.
    pub fn client(&self, names: &[&str]) -> Result<ClientConnection> {
        let parse = |name: &&str| ServerName::try_from(*name).ok().map(|name| name.to_owned());
        let names: Vec<_> = names.iter().filter_map(parse).collect();
        let announced = names.iter().find(|name| matches!(name, ServerName::DnsName(_)));
        let announced = announced.or(names.first()).cloned();
        let announced = announced.ok_or_else(|| failed("the host is not a valid name for TLS"))?;

        let provider = CryptoProvider::get_default().cloned();
        let provider = provider.unwrap_or_else(|| crypto::provider().into());
        let names = self.checks_name.then_some(names);
        let verifier = Verifier::new(self.roots()?, names, &provider);
        let builder = ClientConfig::builder_with_provider(provider);
        let builder = builder.with_protocol_versions(&self.versions).map_err(failed)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            Some((certificate, key)) => builder
                .with_client_auth_cert(certificates(certificate)?, private_key(key)?)
                .map_err(failed)?,
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_name;
        config.alpn_protocols = self.protocol.into_iter().map(Vec::from).collect();
        ClientConnection::new(config.into(), announced).map_err(failed)
    }

    fn roots(&self) -> Result<Option<Vec<CertificateDer<'static>>>> {
        match &self.trust {
            Trust::Anyone => Ok(None),
            Trust::File(path) => certificates(path).map(Some),
            Trust::System => match rustls_native_certs::load_native_certs().certs {
                roots if roots.is_empty() => {
                    Err(failed("this system has no root certificates; install ca-certificates"))
                }
                roots => Ok(Some(roots)),
            },
        }
    }
}

fn failed(cause: impl Display) -> Error {
    Error::new(ErrorKind::Failed, cause.to_string())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| failed(format!("cannot read {}: {error}", path.display())))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(&read(path)?).map(|it| it.ok()).collect();
    let none = || failed(format!("{} holds no certificate in PEM", path.display()));
    found.filter(|found| !found.is_empty()).ok_or_else(none)
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    let none = |_| failed(format!("{} holds no unencrypted private key in PEM", path.display()));
    PrivateKeyDer::from_pem_slice(&read(path)?).map_err(none)
}
