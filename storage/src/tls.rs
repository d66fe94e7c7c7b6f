//! What TLS to Redis and to Postgres have in common.

use crate::{Error, ErrorKind, Result};

/// A certificate or key. It is read at each connection, so that a renewed one is used.
pub(crate) fn read_pem(path: &std::path::Path) -> Result<Vec<u8>> {
    let failed = |error| format!("cannot read {}: {error}", path.display());
    std::fs::read(path).map_err(|error| Error::new(ErrorKind::Failed, failed(error)))
}

/// Whether an I/O error is a refusal of a certificate, which trying again will not mend.
pub(crate) fn is_tls_refusal(error: &std::io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>())
}

#[allow(
    deprecated,
    reason = "it lacks post-quantum key exchange, but builds with only a C compiler"
)]
pub(crate) fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
