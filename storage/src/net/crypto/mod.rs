//! Connects rustls to the ring crate, for a process that has installed no TLS provider.
//!
//! rustls has such a provider behind its `ring` feature, but Cargo would switch that on for the whole
//! application. One that also has rustls's default provider then panics in its own
//! `ClientConfig::builder()`. These adapters can go once rustls ships its providers as crates.
//! They implement no algorithm themselves.

mod hashes;
mod key_exchange;
mod records;
mod signatures;

use ring::aead::{AES_128_GCM, AES_256_GCM, CHACHA20_POLY1305};
use ring::rand::{SecureRandom as _, SystemRandom};
use rustls::CipherSuite::{self, *};
use rustls::crypto::tls12::PrfUsingHmac;
use rustls::crypto::tls13::HkdfUsingHmac;
use rustls::crypto::{
    CipherSuiteCommon, CryptoProvider, GetRandomFailed, KeyExchangeAlgorithm, SecureRandom,
};
use rustls::{SupportedCipherSuite, Tls12CipherSuite, Tls13CipherSuite};

use self::hashes::{SHA256, SHA384, Sha};
use self::records::Aead;
use self::signatures::{ECDSA_SCHEMES, KeyLoader, RSA_SCHEMES};

pub(super) fn provider() -> CryptoProvider {
    let tls13 = TLS13.iter().map(SupportedCipherSuite::Tls13);
    CryptoProvider {
        cipher_suites: tls13.chain(TLS12.iter().map(SupportedCipherSuite::Tls12)).collect(),
        kx_groups: key_exchange::GROUPS.iter().map(|group| group as _).collect(),
        signature_verification_algorithms: signatures::VERIFICATION,
        secure_random: &Random,
        key_provider: &KeyLoader,
    }
}

const fn common(suite: CipherSuite, hash: &'static Sha) -> CipherSuiteCommon {
    // AES-GCM needs a new key after about this many records (RFC 8446, section 5.5).
    CipherSuiteCommon { suite, hash_provider: hash, confidentiality_limit: 1 << 24 }
}

macro_rules! tls13 {
    ($suite:ident, $hash:ident, $cipher:ident) => {
        Tls13CipherSuite {
            common: common($suite, &$hash),
            hkdf_provider: &HkdfUsingHmac(&$hash),
            aead_alg: &Aead(&$cipher),
            quic: None,
        }
    };
}

macro_rules! tls12 {
    ($suite:ident, $schemes:ident, $hash:ident, $cipher:ident) => {
        Tls12CipherSuite {
            common: common($suite, &$hash),
            prf_provider: &PrfUsingHmac(&$hash),
            kx: KeyExchangeAlgorithm::ECDHE,
            sign: $schemes,
            aead_alg: &Aead(&$cipher),
        }
    };
}

static TLS13: [Tls13CipherSuite; 3] = [
    tls13!(TLS13_AES_256_GCM_SHA384, SHA384, AES_256_GCM),
    tls13!(TLS13_AES_128_GCM_SHA256, SHA256, AES_128_GCM),
    tls13!(TLS13_CHACHA20_POLY1305_SHA256, SHA256, CHACHA20_POLY1305),
];

static TLS12: [Tls12CipherSuite; 6] = [
    tls12!(TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, ECDSA_SCHEMES, SHA384, AES_256_GCM),
    tls12!(TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, ECDSA_SCHEMES, SHA256, AES_128_GCM),
    tls12!(TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, ECDSA_SCHEMES, SHA256, CHACHA20_POLY1305),
    tls12!(TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, RSA_SCHEMES, SHA384, AES_256_GCM),
    tls12!(TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, RSA_SCHEMES, SHA256, AES_128_GCM),
    tls12!(TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, RSA_SCHEMES, SHA256, CHACHA20_POLY1305),
];

#[derive(Debug)]
struct Random;

impl SecureRandom for Random {
    fn fill(&self, bytes: &mut [u8]) -> Result<(), GetRandomFailed> {
        SystemRandom::new().fill(bytes).map_err(|_| GetRandomFailed)
    }
}
