//! The frame around every message and record: a version, a signature, and some parts.
//! `docs/formats.md` describes the bytes. The signature is checked before anything else is read.

use std::ops::Range;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::{Error, Result};

const MAGIC: u8 = b'H';
const VERSION: u8 = 1;
const UNSIGNED: u8 = 0;
const HMAC_SHA256: u8 = 1;
const HEAD: usize = 3;
const TAG: usize = 32;

/// Why an envelope was not opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("it is not in huey-rs's format")]
    Malformed,
    #[error("it is not signed, and this instance has a secret")]
    Unsigned,
    #[error("its signature does not match this instance's secret")]
    Forged,
    #[error("it is in format {0}, which needs a newer huey-rs")]
    Newer(u8),
}

/// Makes and opens one instance's envelopes. The default one signs and checks nothing.
#[derive(Clone, Default)]
pub(crate) struct Sealer {
    /// Keyed, and already fed the instance's name.
    mac: Option<Hmac<Sha256>>,
}

impl Sealer {
    pub fn new(instance: &str, secret: Option<&[u8]>) -> Result<Self> {
        let keyed = |secret: &[u8]| {
            let mac = Hmac::new_from_slice(secret).ok().filter(|_| !secret.trim_ascii().is_empty());
            let mut mac = mac.ok_or(Error::Invalid("the secret is empty".into()))?;
            feed(&mut mac, instance.as_bytes());
            Ok::<_, Error>(mac)
        };
        Ok(Self { mac: secret.map(keyed).transpose()? })
    }

    pub fn signs(&self) -> bool {
        self.mac.is_some()
    }

    /// `bound` is signed but not stored: it is what the envelope must not be moved away from.
    pub fn seal(&self, bound: &[&[u8]], parts: &[&[u8]]) -> Vec<u8> {
        let size: usize = parts.iter().map(|part| 4 + part.len()).sum();
        let mut envelope = Vec::with_capacity(HEAD + size + TAG);
        envelope.extend([MAGIC, VERSION, if self.signs() { HMAC_SHA256 } else { UNSIGNED }]);
        for part in parts {
            envelope.extend((part.len() as u32).to_be_bytes());
            envelope.extend(*part);
        }
        if let Some(mac) = self.signature(bound, &envelope) {
            envelope.extend(mac.finalize().into_bytes());
        }
        envelope
    }

    /// Where the first `N` parts lie. A later release may add more.
    pub fn open<const N: usize>(
        &self,
        bound: &[&[u8]],
        envelope: &[u8],
    ) -> Result<[Range<usize>; N], Refusal> {
        let (signed, tag) = match envelope {
            [MAGIC, _, UNSIGNED, ..] if self.signs() => return Err(Refusal::Unsigned),
            [MAGIC, _, UNSIGNED, ..] => (envelope, &[][..]),
            [MAGIC, _, HMAC_SHA256, rest @ ..] if rest.len() >= TAG => {
                envelope.split_at(envelope.len() - TAG)
            }
            _ => return Err(Refusal::Malformed),
        };
        if let Some(mac) = self.signature(bound, signed) {
            // This compares in constant time.
            mac.verify_slice(tag).map_err(|_| Refusal::Forged)?;
        }
        match signed[1] {
            VERSION => {}
            0 => return Err(Refusal::Malformed),
            newer => return Err(Refusal::Newer(newer)),
        }
        let mut parts = [const { 0..0 }; N];
        let mut at = HEAD;
        for part in &mut parts {
            let (length, rest) = signed[at..].split_first_chunk().ok_or(Refusal::Malformed)?;
            let found =
                rest.get(..u32::from_be_bytes(*length) as usize).ok_or(Refusal::Malformed)?;
            *part = at + 4..at + 4 + found.len();
            at = part.end;
        }
        Ok(parts)
    }

    fn signature(&self, bound: &[&[u8]], signed: &[u8]) -> Option<Hmac<Sha256>> {
        let mut mac = self.mac.clone()?;
        bound.iter().for_each(|field| feed(&mut mac, field));
        mac.update(signed);
        Some(mac)
    }
}

/// With its length, so that no byte can slide from one field into the next.
fn feed(mac: &mut Hmac<Sha256>, field: &[u8]) {
    mac.update(&(field.len() as u32).to_be_bytes());
    mac.update(field);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sealer(instance: &str, secret: &str) -> Sealer {
        Sealer::new(instance, Some(secret.as_bytes())).unwrap()
    }

    #[test]
    fn no_changed_or_cut_envelope_opens() {
        let sealer = sealer("app", "secret");
        let sealed = sealer.seal(&[b"id"], &[b"header", b"arguments"]);
        let [header, arguments] = sealer.open(&[b"id"], &sealed).unwrap();
        assert_eq!([&sealed[header], &sealed[arguments]], [&b"header"[..], b"arguments"]);
        for at in 0..sealed.len() {
            assert!(sealer.open::<2>(&[b"id"], &sealed[..at]).is_err());
            for bit in 0..8 {
                let mut changed = sealed.clone();
                changed[at] ^= 1 << bit;
                let refusal = sealer.open::<2>(&[b"id"], &changed).unwrap_err();
                assert!(!matches!(refusal, Refusal::Newer(_)), "a forgery must not pass for newer");
            }
        }
    }

    #[test]
    fn a_signature_is_bound_to_the_secret_the_instance_and_each_field() {
        let sealed = sealer("app", "secret").seal(&[b"ab", b"c"], &[b""]);
        let open = |sealer: Sealer, bound: [&[u8]; 2]| sealer.open::<1>(&bound, &sealed).err();
        assert_eq!(open(sealer("app", "secret"), [b"ab", b"c"]), None);
        assert_eq!(open(sealer("app", "other"), [b"ab", b"c"]), Some(Refusal::Forged));
        assert_eq!(open(sealer("other", "secret"), [b"ab", b"c"]), Some(Refusal::Forged));
        assert_eq!(open(sealer("app", "secret"), [b"a", b"bc"]), Some(Refusal::Forged));
    }

    #[test]
    fn added_parts_are_passed_over_and_a_newer_version_is_named() {
        let plain = Sealer::new("app", None).unwrap();
        let mut sealed = plain.seal(&[], &[b"one", b"added later"]);
        assert_eq!(plain.open(&[], &sealed).map(|[first]| first), Ok(7..10));
        assert_eq!(plain.open::<3>(&[], &sealed), Err(Refusal::Malformed));
        sealed[1] = 2;
        assert_eq!(plain.open::<1>(&[], &sealed), Err(Refusal::Newer(2)));
    }
}
