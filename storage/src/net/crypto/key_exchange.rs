//! Elliptic-curve Diffie-Hellman, with a new key for each handshake.

use ring::agreement::{self, Algorithm, EphemeralPrivateKey, PublicKey, UnparsedPublicKey};
use ring::rand::SystemRandom;
use rustls::crypto::{ActiveKeyExchange, SharedSecret, SupportedKxGroup};
use rustls::{Error, NamedGroup, PeerMisbehaved};

#[derive(Debug)]
pub(super) struct Group(NamedGroup, &'static Algorithm);

pub(super) static GROUPS: [Group; 3] = [
    Group(NamedGroup::X25519, &agreement::X25519),
    Group(NamedGroup::secp256r1, &agreement::ECDH_P256),
    Group(NamedGroup::secp384r1, &agreement::ECDH_P384),
];

impl SupportedKxGroup for Group {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let failed = |_| Error::FailedToGetRandomBytes;
        let private =
            EphemeralPrivateKey::generate(self.1, &SystemRandom::new()).map_err(failed)?;
        let public = private.compute_public_key().map_err(failed)?;
        Ok(Box::new(Exchange { group: self.0, private, public }))
    }

    fn name(&self) -> NamedGroup {
        self.0
    }
}

struct Exchange {
    group: NamedGroup,
    private: EphemeralPrivateKey,
    public: PublicKey,
}

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, server: &[u8]) -> Result<SharedSecret, Error> {
        // ring checks that the server's key is a valid point.
        let server = UnparsedPublicKey::new(self.private.algorithm(), server);
        agreement::agree_ephemeral(self.private, &server, |secret| secret.into())
            .map_err(|_| PeerMisbehaved::InvalidKeyShare.into())
    }

    fn pub_key(&self) -> &[u8] {
        self.public.as_ref()
    }

    fn group(&self) -> NamedGroup {
        self.group
    }
}
