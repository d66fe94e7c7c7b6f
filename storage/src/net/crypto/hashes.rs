//! SHA-2 and its HMAC, from which rustls derives a connection's keys.

use ring::{digest, hmac};
use rustls::crypto::hash::{Context, Hash, HashAlgorithm, Output};
use rustls::crypto::hmac::{Hmac, Key, Tag};

pub(super) struct Sha(HashAlgorithm, &'static hmac::Algorithm);

pub(super) static SHA256: Sha = Sha(HashAlgorithm::SHA256, &hmac::HMAC_SHA256);
pub(super) static SHA384: Sha = Sha(HashAlgorithm::SHA384, &hmac::HMAC_SHA384);

impl Hash for Sha {
    fn start(&self) -> Box<dyn Context> {
        Box::new(Hasher(digest::Context::new(self.1.digest_algorithm())))
    }

    fn hash(&self, data: &[u8]) -> Output {
        Output::new(digest::digest(self.1.digest_algorithm(), data).as_ref())
    }

    fn output_len(&self) -> usize {
        self.1.digest_algorithm().output_len()
    }

    fn algorithm(&self) -> HashAlgorithm {
        self.0
    }
}

#[derive(Clone)]
struct Hasher(digest::Context);

impl Context for Hasher {
    fn fork_finish(&self) -> Output {
        self.fork().finish()
    }

    fn fork(&self) -> Box<dyn Context> {
        Box::new(self.clone())
    }

    fn finish(self: Box<Self>) -> Output {
        Output::new(self.0.finish().as_ref())
    }

    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }
}

impl Hmac for Sha {
    fn with_key(&self, key: &[u8]) -> Box<dyn Key> {
        Box::new(HmacKey(hmac::Key::new(*self.1, key)))
    }

    fn hash_output_len(&self) -> usize {
        self.output_len()
    }
}

struct HmacKey(hmac::Key);

impl Key for HmacKey {
    fn sign_concat(&self, first: &[u8], middle: &[&[u8]], last: &[u8]) -> Tag {
        let mut signer = hmac::Context::with_key(&self.0);
        [&[first], middle, &[last]].into_iter().flatten().for_each(|part| signer.update(part));
        Tag::new(signer.sign().as_ref())
    }

    fn tag_len(&self) -> usize {
        self.0.algorithm().digest_algorithm().output_len()
    }
}
