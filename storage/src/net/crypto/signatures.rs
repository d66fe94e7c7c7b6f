//! The signatures that are accepted from a server, and signing with a client's key.

use std::sync::Arc;

use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, RsaEncoding, RsaKeyPair};
use rustls::crypto::{KeyProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{Signer, SigningKey};
use rustls::{Error, SignatureAlgorithm, SignatureScheme as Scheme};
use webpki::ring::*;

pub(super) const ECDSA_SCHEMES: &[Scheme] =
    &[Scheme::ED25519, Scheme::ECDSA_NISTP384_SHA384, Scheme::ECDSA_NISTP256_SHA256];
pub(super) const RSA_SCHEMES: &[Scheme] = &[
    Scheme::RSA_PSS_SHA512,
    Scheme::RSA_PSS_SHA384,
    Scheme::RSA_PSS_SHA256,
    Scheme::RSA_PKCS1_SHA512,
    Scheme::RSA_PKCS1_SHA384,
    Scheme::RSA_PKCS1_SHA256,
];

pub(super) static VERIFICATION: WebPkiSupportedAlgorithms = WebPkiSupportedAlgorithms {
    all: webpki::ALL_VERIFICATION_ALGS,
    // TLS 1.3 uses only the first algorithm of a scheme.
    mapping: &[
        (Scheme::ECDSA_NISTP256_SHA256, &[ECDSA_P256_SHA256, ECDSA_P384_SHA256]),
        (Scheme::ECDSA_NISTP384_SHA384, &[ECDSA_P384_SHA384, ECDSA_P256_SHA384]),
        (Scheme::ED25519, &[ED25519]),
        (Scheme::RSA_PSS_SHA256, &[RSA_PSS_2048_8192_SHA256_LEGACY_KEY]),
        (Scheme::RSA_PSS_SHA384, &[RSA_PSS_2048_8192_SHA384_LEGACY_KEY]),
        (Scheme::RSA_PSS_SHA512, &[RSA_PSS_2048_8192_SHA512_LEGACY_KEY]),
        (Scheme::RSA_PKCS1_SHA256, &[RSA_PKCS1_2048_8192_SHA256]),
        (Scheme::RSA_PKCS1_SHA384, &[RSA_PKCS1_2048_8192_SHA384]),
        (Scheme::RSA_PKCS1_SHA512, &[RSA_PKCS1_2048_8192_SHA512]),
    ],
};

#[derive(Debug)]
enum KeyPair {
    Rsa(RsaKeyPair),
    Ecdsa(EcdsaKeyPair, Scheme),
    Ed25519(Ed25519KeyPair),
}

impl KeyPair {
    fn read(key: &PrivateKeyDer<'_>) -> Option<Self> {
        let bytes = key.secret_der();
        let rsa = || RsaKeyPair::from_pkcs8(bytes).or_else(|_| RsaKeyPair::from_der(bytes));
        let ed25519 = || Ed25519KeyPair::from_pkcs8_maybe_unchecked(bytes);
        let ecdsa = |algorithm, scheme| {
            let random = SystemRandom::new();
            let pair = match sec1::EcPrivateKey::try_from(bytes) {
                Ok(it) => EcdsaKeyPair::from_private_key_and_public_key(
                    algorithm,
                    it.private_key,
                    it.public_key?,
                    &random,
                ),
                Err(_) => EcdsaKeyPair::from_pkcs8(algorithm, bytes, &random),
            };
            Some(Self::Ecdsa(pair.ok()?, scheme))
        };
        (rsa().ok().map(Self::Rsa))
            .or_else(|| ed25519().ok().map(Self::Ed25519))
            .or_else(|| {
                ecdsa(&signature::ECDSA_P256_SHA256_ASN1_SIGNING, Scheme::ECDSA_NISTP256_SHA256)
            })
            .or_else(|| {
                ecdsa(&signature::ECDSA_P384_SHA384_ASN1_SIGNING, Scheme::ECDSA_NISTP384_SHA384)
            })
    }

    fn schemes(&self) -> &[Scheme] {
        match self {
            Self::Rsa(_) => RSA_SCHEMES,
            Self::Ecdsa(_, scheme) => std::slice::from_ref(scheme),
            Self::Ed25519(_) => &[Scheme::ED25519],
        }
    }
}

#[derive(Debug)]
pub(super) struct KeyLoader;

impl KeyProvider for KeyLoader {
    fn load_private_key(&self, key: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        let unknown = "the client's key must be RSA, ECDSA with P-256 or P-384, or Ed25519";
        Ok(Arc::new(ClientKey(KeyPair::read(&key).ok_or(Error::General(unknown.into()))?.into())))
    }
}

#[derive(Debug)]
struct ClientKey(Arc<KeyPair>);

impl SigningKey for ClientKey {
    fn choose_scheme(&self, offered: &[Scheme]) -> Option<Box<dyn Signer>> {
        let scheme = self.0.schemes().iter().find(|scheme| offered.contains(scheme))?;
        Some(Box::new(ClientSigner(self.0.clone(), *scheme)))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        match *self.0 {
            KeyPair::Rsa(_) => SignatureAlgorithm::RSA,
            KeyPair::Ecdsa(..) => SignatureAlgorithm::ECDSA,
            KeyPair::Ed25519(_) => SignatureAlgorithm::ED25519,
        }
    }
}

#[derive(Debug)]
struct ClientSigner(Arc<KeyPair>, Scheme);

impl Signer for ClientSigner {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let random = SystemRandom::new();
        let signed = match &*self.0 {
            KeyPair::Ed25519(pair) => Ok(pair.sign(message).as_ref().to_vec()),
            KeyPair::Ecdsa(pair, _) => pair.sign(&random, message).map(|it| it.as_ref().to_vec()),
            KeyPair::Rsa(pair) => {
                let mut signed = vec![0; pair.public().modulus_len()];
                pair.sign(rsa_padding(self.1), &random, message, &mut signed).map(|()| signed)
            }
        };
        signed.map_err(|_| Error::General("cannot sign with the client's key".into()))
    }

    fn scheme(&self) -> Scheme {
        self.1
    }
}

fn rsa_padding(scheme: Scheme) -> &'static dyn RsaEncoding {
    match scheme {
        Scheme::RSA_PSS_SHA512 => &signature::RSA_PSS_SHA512,
        Scheme::RSA_PSS_SHA384 => &signature::RSA_PSS_SHA384,
        Scheme::RSA_PSS_SHA256 => &signature::RSA_PSS_SHA256,
        Scheme::RSA_PKCS1_SHA512 => &signature::RSA_PKCS1_SHA512,
        Scheme::RSA_PKCS1_SHA384 => &signature::RSA_PKCS1_SHA384,
        _ => &signature::RSA_PKCS1_SHA256,
    }
}
