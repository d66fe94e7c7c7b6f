//! The signing and encryption keys that are derived from one secret and an instance's name.

use chacha20poly1305::aead::{Aead, Generate};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::types::error::{Error, Result};

/// The length of a signature.
pub(super) const TAG_BYTES: usize = 32;

#[derive(Clone)]
pub(super) struct Key {
    /// An HMAC that is keyed with the secret and has already been given the instance's name.
    mac: Hmac<Sha256>,
    cipher: XChaCha20Poly1305,
}

impl Key {
    pub fn new(instance: &str, secret: &[u8]) -> Result<Self> {
        let mac = Hmac::new_from_slice(secret).ok().filter(|_| !secret.trim_ascii().is_empty());
        let mac = with_fields(
            mac.ok_or(Error::Invalid("the secret is empty".into()))?,
            &[instance.as_bytes()],
        );
        // No envelope has "cipher" as its first bound field, so no signature can reveal this key.
        let derived = with_fields(mac.clone(), &[b"cipher"]).finalize().into_bytes();
        Ok(Self { mac, cipher: XChaCha20Poly1305::new(&derived) })
    }

    pub fn sign(&self, bound: &[&[u8]], signed: &[u8]) -> [u8; TAG_BYTES] {
        with_fields(self.mac.clone(), bound).chain_update(signed).finalize().into_bytes().into()
    }

    /// Checks a signature, in constant time.
    pub fn has_signed(&self, bound: &[&[u8]], signed: &[u8], tag: &[u8]) -> bool {
        with_fields(self.mac.clone(), bound).chain_update(signed).verify_slice(tag).is_ok()
    }

    /// Returns a random nonce followed by the ciphertext.
    pub fn encrypt(&self, plain: &[u8]) -> Vec<u8> {
        let nonce = XNonce::generate();
        let ciphertext =
            self.cipher.encrypt(&nonce, plain).expect("it is far below the cipher's limit");
        [&nonce[..], &ciphertext].concat()
    }

    pub fn decrypt(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let (nonce, ciphertext) = bytes.split_first_chunk::<24>()?;
        self.cipher.decrypt(nonce.into(), ciphertext).ok()
    }
}

/// Adds fields to an HMAC. Each is preceded by its length, so that moving bytes from one field to
/// the next changes the signature.
fn with_fields(mut mac: Hmac<Sha256>, fields: &[&[u8]]) -> Hmac<Sha256> {
    for field in fields {
        mac.update(&(field.len() as u32).to_be_bytes());
        mac.update(field);
    }
    mac
}
