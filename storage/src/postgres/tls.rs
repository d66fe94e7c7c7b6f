//! TLS to Postgres, with `sslmode`, `sslrootcert`, `sslcert` and `sslkey` as libpq has them.

use std::path::PathBuf;
use std::sync::Arc;

use postgres::config::{Host, SslMode};
use postgres::{CancelToken, Client, Config, NoTls};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::settings::Settings;
use crate::tls::{crypto, read_pem};
use crate::{Error, ErrorKind, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub(super) struct Tls {
    mode: Mode,
    /// A file, or `system`.
    roots: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl Tls {
    pub fn take(settings: &mut Settings<'_>) -> Result<Self> {
        let modes = "disable, allow, prefer, require, verify-ca or verify-full";
        let mode = settings.parse("sslmode", modes, |mode| match mode {
            "disable" => Some(Mode::Disable),
            "allow" => Some(Mode::Allow),
            "prefer" => Some(Mode::Prefer),
            "require" => Some(Mode::Require),
            "verify-ca" => Some(Mode::VerifyCa),
            "verify-full" => Some(Mode::VerifyFull),
            _ => None,
        })?;
        let roots = settings.take("sslrootcert")?;
        let mode = match (roots.as_deref(), mode) {
            (Some("system"), None | Some(Mode::VerifyFull)) => Mode::VerifyFull,
            (Some("system"), _) => {
                return Err(Error::invalid("sslrootcert=system needs sslmode=verify-full"));
            }
            _ => mode.unwrap_or(Mode::Prefer),
        };
        Ok(Self {
            mode,
            roots,
            certificate: settings.take("sslcert")?,
            key: settings.take("sslkey")?,
        })
    }

    pub fn connect(&self, config: &Config) -> Result<Client> {
        let plain = || Ok(config.clone().ssl_mode(SslMode::Disable).connect(NoTls)?);
        let secure = |mode| Ok(config.clone().ssl_mode(mode).connect(self.connector()?)?);
        // The second try is for a server that answered and refused. Its own refusal says less.
        let or = |first: Result<Client>, second: &dyn Fn() -> Result<Client>| match first {
            Err(error) if error.kind() != ErrorKind::Unavailable => second().or(Err(error)),
            first => first,
        };
        let hosts = config.get_hosts();
        match self.mode {
            _ if !hosts.is_empty() && hosts.iter().all(|host| matches!(host, Host::Unix(_))) => {
                plain()
            }
            Mode::Disable => plain(),
            Mode::Allow => or(plain(), &|| secure(SslMode::Require)),
            Mode::Prefer => or(secure(SslMode::Prefer), &plain),
            _ => secure(SslMode::Require),
        }
    }

    /// Cancels a connection's statement. The token knows whether that connection uses TLS.
    pub fn cancel(&self, token: &CancelToken) -> Result<()> {
        Ok(match self.connector() {
            Ok(connector) => token.cancel_query(connector),
            // A connection without TLS works whatever is wrong with the certificates.
            Err(_) => token.cancel_query(NoTls),
        }?)
    }

    fn connector(&self) -> Result<MakeRustlsConnect> {
        let provider = Arc::new(crypto());
        let verifier = Verifier {
            roots: self.roots()?,
            checks_name: self.mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder
            .map_err(failed)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let certificate = file(&self.certificate, "postgresql.crt");
        let mut config = if self.certificate.is_some() || certificate.exists() {
            let key = file(&self.key, "postgresql.key");
            let unread = |_| failed(format!("{} holds no private key in PEM", key.display()));
            let key = PrivateKeyDer::from_pem_slice(&read_pem(&key)?).map_err(unread)?;
            builder.with_client_auth_cert(certificates(&certificate)?, key).map_err(failed)?
        } else {
            builder.with_no_client_auth()
        };
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }

    /// Whatever the mode, a server is checked against a file of roots that exists.
    fn roots(&self) -> Result<Option<(RootCertStore, Vec<CertificateDer<'static>>)>> {
        let path = file(&self.roots, "root.crt");
        let roots = match self.roots.as_deref() {
            Some("system") => rustls_native_certs::load_native_certs().certs,
            _ if path.exists() => certificates(&path)?,
            _ if self.mode < Mode::VerifyCa => return Ok(None),
            _ => {
                return Err(failed(format!(
                    "the root certificate {} does not exist; give sslrootcert=FILE or sslrootcert=system",
                    path.display()
                )));
            }
        };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        Ok(Some((store, roots)))
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Failed, cause.to_string())
}

fn file(given: &Option<String>, default: &str) -> PathBuf {
    let in_home = || std::env::home_dir().unwrap_or_default().join(".postgresql").join(default);
    given.as_ref().map_or_else(in_home, PathBuf::from)
}

fn certificates(path: &std::path::Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(&read_pem(path)?).map(|it| it.ok()).collect();
    let none = || failed(format!("{} holds no certificate in PEM", path.display()));
    found.filter(|found| !found.is_empty()).ok_or_else(none)
}

#[derive(Debug)]
struct Verifier {
    roots: Option<(RootCertStore, Vec<CertificateDer<'static>>)>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verified<T> = std::result::Result<T, rustls::Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Verified<ServerCertVerified> {
        if let Some((store, roots)) = &self.roots {
            let parsed = ParsedCertificate::try_from(server)?;
            // A self-signed certificate may be its own root, which rustls does not allow for.
            if !roots.contains(server) {
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    store,
                    chain,
                    now,
                    self.algorithms.all,
                )?;
            }
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls12_signature(message, server, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls13_signature(message, server, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
