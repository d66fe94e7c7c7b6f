//! One secret, as it signs and encrypts for one instance.

use chacha20poly1305::aead::{Aead, Generate};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::types::error::{Error, Result};

/// The length of a signature.
pub(super) const TAG: usize = 32;

#[derive(Clone)]
pub(super) struct Key {
    /// Keyed, and already fed the instance's name.
    mac: Hmac<Sha256>,
    cipher: XChaCha20Poly1305,
}

impl Key {
    pub fn new(instance: &str, secret: &[u8]) -> Result<Self> {
        let mac = Hmac::new_from_slice(secret).ok().filter(|_| !secret.trim_ascii().is_empty());
        let mac =
            fed(mac.ok_or(Error::Invalid("the secret is empty".into()))?, &[instance.as_bytes()]);
        // No envelope has this for its first bound field, so no signature is ever this key.
        let derived = fed(mac.clone(), &[b"cipher"]).finalize().into_bytes();
        Ok(Self { mac, cipher: XChaCha20Poly1305::new(&derived) })
    }

    pub fn sign(&self, bound: &[&[u8]], signed: &[u8]) -> [u8; TAG] {
        fed(self.mac.clone(), bound).chain_update(signed).finalize().into_bytes().into()
    }

    /// This compares in constant time.
    pub fn has_signed(&self, bound: &[&[u8]], signed: &[u8], tag: &[u8]) -> bool {
        fed(self.mac.clone(), bound).chain_update(signed).verify_slice(tag).is_ok()
    }

    /// A random nonce, and then the ciphertext.
    pub fn encrypt(&self, plain: &[u8]) -> Vec<u8> {
        let nonce = XNonce::generate();
        let hidden =
            self.cipher.encrypt(&nonce, plain).expect("it is far below the cipher's limit");
        [&nonce[..], &hidden].concat()
    }

    pub fn decrypt(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let (nonce, hidden) = bytes.split_first_chunk::<24>()?;
        self.cipher.decrypt(nonce.into(), hidden).ok()
    }
}

/// Each field after its length, so that no byte can slide from one into the next.
fn fed(mac: Hmac<Sha256>, fields: &[&[u8]]) -> Hmac<Sha256> {
    let feed = |mac: Hmac<Sha256>, field: &&[u8]| {
        mac.chain_update((field.len() as u32).to_be_bytes()).chain_update(field)
    };
    fields.iter().fold(mac, feed)
}
