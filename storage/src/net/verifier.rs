//! Checks a server's certificate. Unlike rustls's own verifier, this accepts what database servers
//! often have: a self-signed certificate that is given as its own root, one with only a common
//! name, and one of X.509 version 1 where no authority needs to be checked.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::Certificate;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::{ID_CE_NAME_CONSTRAINTS, ID_CE_SUBJECT_ALT_NAME};
use x509_cert::der::{Decode, Encode};

#[derive(Debug)]
pub(super) struct Verifier {
    /// Without roots, any certificate is accepted.
    roots: Option<Vec<CertificateDer<'static>>>,
    /// The certificate must have one of these, if there are any.
    names: Option<Vec<ServerName<'static>>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn new(
        roots: Option<Vec<CertificateDer<'static>>>,
        names: Option<Vec<ServerName<'static>>>,
        provider: &CryptoProvider,
    ) -> Self {
        Self { roots, names, algorithms: provider.signature_verification_algorithms }
    }
}

fn check_name(
    server: &CertificateDer<'_>,
    name: &ServerName<'_>,
    authorities: &[&[CertificateDer<'_>]],
) -> Result<(), Error> {
    let check = ParsedCertificate::try_from(server).and_then(|it| verify_server_name(&it, name));
    // webpki applies an authority's name constraints only to alternative names.
    let is_unconstrained = || !authorities.iter().copied().flatten().any(may_constrain_names);
    check.or_else(|error| {
        if has_only_common_name(server, name) && is_unconstrained() { Ok(()) } else { Err(error) }
    })
}

fn may_constrain_names(authority: &CertificateDer<'_>) -> bool {
    let Ok(Certificate { tbs_certificate: body, .. }) = Certificate::from_der(authority) else {
        return true;
    };
    body.extensions.iter().flatten().any(|it| it.extn_id == ID_CE_NAME_CONSTRAINTS)
}

fn check_dates(server: &CertificateDer<'_>, now: UnixTime) -> Result<(), CertificateError> {
    let parsed = Certificate::from_der(server).map_err(|_| CertificateError::BadEncoding)?;
    let validity = parsed.tbs_certificate.validity;
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

/// Whether the certificate has no alternative names, and this as its common name.
fn has_only_common_name(server: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    let Ok(Certificate { tbs_certificate: body, .. }) = Certificate::from_der(server) else {
        return false;
    };
    let mut common_names =
        body.subject.0.iter().flat_map(|it| it.0.iter()).filter(|it| it.oid == COMMON_NAME);
    body.extensions.iter().flatten().all(|it| it.extn_id != ID_CE_SUBJECT_ALT_NAME)
        && common_names.any(|it| it.value.value().eq_ignore_ascii_case(name.to_str().as_bytes()))
}

fn public_key(server: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    ParsedCertificate::try_from(server).map(|it| it.subject_public_key_info()).or_else(|error| {
        let parsed = Certificate::from_der(server);
        let key = parsed.and_then(|it| it.tbs_certificate.subject_public_key_info.to_der());
        key.map(Into::into).map_err(|_| error)
    })
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        if roots.contains(server) {
            check_dates(server, now)?;
        } else {
            let (parsed, mut store) =
                (ParsedCertificate::try_from(server)?, RootCertStore::empty());
            store.add_parsable_certificates(roots.iter().cloned());
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, &store, chain, now, algorithms)?;
        }
        if let Some(names) = &self.names {
            let checks = names.iter().map(|name| check_name(server, name, &[roots, chain]));
            checks.reduce(Result::or).unwrap_or(Err(CertificateError::NotValidForName.into()))?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(server)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key);
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        let of_scheme = self.algorithms.mapping.iter().filter(|it| it.0 == signed.scheme);
        of_scheme
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok())
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(server)?, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
