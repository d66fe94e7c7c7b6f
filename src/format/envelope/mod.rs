//! The frame around every message and record: a version, a signature, and some parts.
//! `docs/formats.md` describes the bytes. The signature is checked before anything else is read.

mod key;
mod pack;
#[cfg(test)]
mod tests;

use std::ops::Range;

use self::key::{Key, TAG};
use crate::types::error::{Error, Result};

const MAGIC: u8 = b'H';
const VERSION: u8 = 1;
const SIGNED: u8 = 1;
const ENCRYPTED: u8 = 2;
const COMPRESSED: u8 = 4;
const HEAD: usize = 3;

/// Why an envelope was not opened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum OpenError {
    #[error("it is not in huey-rs's format")]
    Malformed,
    #[error("it is not signed, and this instance has a secret")]
    Unsigned,
    #[error("its signature does not match this instance's secret")]
    Forged,
    #[error("it is in format {0}, which needs a newer huey-rs")]
    Newer(u8),
    #[error("it has a setting that needs a newer huey-rs")]
    UnknownValue,
    #[error("it is encrypted, and this instance has no secret")]
    Encrypted,
}

/// What the builder has been told.
#[derive(Default)]
pub(crate) struct SealOptions {
    /// The first signs, and any may have signed.
    pub secrets: Option<Vec<Vec<u8>>>,
    pub accepts_unsigned: bool,
    pub encrypts: bool,
    pub compresses: bool,
}

/// Makes and opens one instance's envelopes. The default one signs and checks nothing.
#[derive(Clone, Default)]
pub(crate) struct Sealer {
    keys: Vec<Key>,
    accepts_unsigned: bool,
    encrypts: bool,
    compresses: bool,
}

/// One part of an envelope that has been opened.
#[derive(Clone)]
pub(crate) enum Segment {
    Within(Range<usize>),
    Unpacked(Vec<u8>),
}

impl Segment {
    pub const EMPTY: Self = Self::Within(0..0);

    pub fn of<'a>(&'a self, envelope: &'a [u8]) -> &'a [u8] {
        match self {
            Self::Within(range) => &envelope[range.clone()],
            Self::Unpacked(bytes) => bytes,
        }
    }
}

impl Sealer {
    pub fn new(instance: &str, sealing: &SealOptions) -> Result<Self> {
        let &SealOptions { ref secrets, accepts_unsigned, encrypts, compresses } = sealing;
        let keys = secrets.iter().flatten().map(|secret| Key::new(instance, secret));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        match secrets {
            Some(_) if keys.is_empty() => {
                Err(Error::Invalid("the list of secrets is empty".into()))
            }
            None if encrypts => Err(Error::Invalid("encryption needs a secret".into())),
            _ => Ok(Self { keys, accepts_unsigned, encrypts, compresses }),
        }
    }

    pub fn signs(&self) -> bool {
        !self.keys.is_empty()
    }

    /// For the start-up banner.
    pub fn describe(&self) -> String {
        let traits = [
            (self.signs(), "signed"),
            (!self.signs(), "not signed"),
            (self.encrypts, "encrypted"),
            (self.compresses, "compressed"),
            (self.signs() && self.accepts_unsigned, "accepting unsigned messages"),
        ];
        traits.iter().filter(|it| it.0).map(|it| it.1).collect::<Vec<_>>().join(", ")
    }

    /// `bound` is signed but not stored: it is what the envelope must not be moved away from.
    pub fn seal(&self, bound: &[&[u8]], parts: &[&[u8]]) -> Vec<u8> {
        self.seal_with_outline(bound, parts, Vec::new)
    }

    /// If the parts are packed, `outline` stands in the clear in the place of the first.
    pub fn seal_with_outline(
        &self,
        bound: &[&[u8]],
        parts: &[&[u8]],
        outline: impl FnOnce() -> Vec<u8>,
    ) -> Vec<u8> {
        let (signer, mut flags) = (self.keys.first(), u8::from(self.signs()));
        let mut packed = None;
        if self.compresses
            && let Some(smaller) = pack::compress(&framed(&[], parts))
        {
            (packed, flags) = (Some(smaller), flags | COMPRESSED);
        }
        if let Some(key) = signer.filter(|_| self.encrypts) {
            let plain = packed.unwrap_or_else(|| framed(&[], parts));
            (packed, flags) = (Some(key.encrypt(&plain)), flags | ENCRYPTED);
        }
        let mut envelope = match packed {
            Some(packed) => framed(&[MAGIC, VERSION, flags], &[&outline(), &packed]),
            None => framed(&[MAGIC, VERSION, flags], parts),
        };
        if let Some(key) = signer {
            envelope.extend(key.sign(bound, &envelope));
        }
        envelope
    }

    /// The first `N` parts. A later release may add more.
    pub fn open<const N: usize>(
        &self,
        bound: &[&[u8]],
        envelope: &[u8],
    ) -> Result<[Segment; N], OpenError> {
        let mut parts = self.parts(bound, envelope)?;
        let mut first = [Segment::EMPTY; N];
        for part in &mut first {
            *part = parts.next().ok_or(OpenError::Malformed)?;
        }
        Ok(first)
    }

    fn parts<'a>(
        &self,
        bound: &[&[u8]],
        envelope: &'a [u8],
    ) -> Result<impl Iterator<Item = Segment> + use<'a>, OpenError> {
        let &[MAGIC, version, flags, ..] = envelope else { return Err(OpenError::Malformed) };
        let (signed, key) = self.check(bound, envelope, flags)?;
        match (version, flags & !(SIGNED | ENCRYPTED | COMPRESSED)) {
            (VERSION, 0) => {}
            (0 | VERSION, _) => return Err(OpenError::Malformed),
            (newer, _) => return Err(OpenError::Newer(newer)),
        }
        let packed = || Some(&signed[part_at(signed, part_at(signed, HEAD)?.end)?]);
        let mut unpacked = None;
        if flags & ENCRYPTED != 0 {
            let key = key.ok_or(if flags & SIGNED == 0 {
                OpenError::Malformed
            } else {
                OpenError::Encrypted
            })?;
            unpacked = Some(packed().and_then(|it| key.decrypt(it)).ok_or(OpenError::Malformed)?);
        }
        if flags & COMPRESSED != 0 {
            let expanded = unpacked.as_deref().or_else(packed).and_then(pack::expand);
            unpacked = Some(expanded.ok_or(OpenError::Malformed)?);
        }
        let mut at = if unpacked.is_some() { 0 } else { HEAD };
        Ok(std::iter::from_fn(move || {
            let range = part_at(unpacked.as_deref().unwrap_or(signed), at)?;
            at = range.end;
            Some(match &unpacked {
                Some(bytes) => Segment::Unpacked(bytes[range].to_vec()),
                None => Segment::Within(range),
            })
        }))
    }

    /// The envelope without its signature, and the key that made that.
    fn check<'a>(
        &self,
        bound: &[&[u8]],
        envelope: &'a [u8],
        flags: u8,
    ) -> Result<(&'a [u8], Option<&Key>), OpenError> {
        if flags & SIGNED == 0 {
            let is_accepted = self.accepts_unsigned || !self.signs();
            return if is_accepted { Ok((envelope, None)) } else { Err(OpenError::Unsigned) };
        }
        let split = envelope.split_last_chunk::<TAG>().filter(|(signed, _)| signed.len() >= HEAD);
        let (signed, tag) = split.ok_or(OpenError::Malformed)?;
        match self.keys.iter().find(|key| key.has_signed(bound, signed, tag)) {
            None if self.signs() => Err(OpenError::Forged),
            key => Ok((signed, key)),
        }
    }

    /// Seals an envelope again, with all of its parts, if it is outdated or `revise` says that it
    /// has changed them. `revise` gets at least one part, and also gives the outline.
    pub fn renew(
        &self,
        bound: &[&[u8]],
        envelope: &[u8],
        revise: impl FnOnce(&mut [Vec<u8>]) -> Result<(Vec<u8>, bool), OpenError>,
    ) -> Result<Option<Vec<u8>>, OpenError> {
        let mut parts: Vec<_> =
            self.parts(bound, envelope)?.map(|it| it.of(envelope).to_vec()).collect();
        let (outline, is_changed) =
            if parts.is_empty() { Err(OpenError::Malformed) } else { revise(&mut parts) }?;
        let parts: Vec<_> = parts.iter().map(Vec::as_slice).collect();
        let is_due = is_changed || self.is_outdated(bound, envelope);
        Ok(is_due.then(|| self.seal_with_outline(bound, &parts, || outline)))
    }

    /// Whether an envelope that opens would be sealed otherwise now: with another secret, or with
    /// or without encryption.
    pub fn is_outdated(&self, bound: &[&[u8]], envelope: &[u8]) -> bool {
        let (Some(first), Some(&flags)) = (self.keys.first(), envelope.get(2)) else {
            return false;
        };
        let by_first = |(signed, tag): (_, &[u8; TAG])| first.has_signed(bound, signed, tag);
        flags & (SIGNED | ENCRYPTED) != SIGNED | if self.encrypts { ENCRYPTED } else { 0 }
            || self.keys.len() > 1 && !envelope.split_last_chunk().is_some_and(by_first)
    }
}

pub(crate) fn is_encrypted(envelope: &[u8]) -> bool {
    matches!(envelope, [MAGIC, _, flags, ..] if flags & ENCRYPTED != 0)
}

/// The first part, or the outline that stands for it, with nothing checked.
pub(crate) fn outline(envelope: &[u8]) -> &[u8] {
    part_at(envelope, HEAD).map_or(&[], |range| &envelope[range])
}

/// `head`, and then each part after its length.
pub(crate) fn framed(head: &[u8], parts: &[&[u8]]) -> Vec<u8> {
    let size: usize = parts.iter().map(|part| 4 + part.len()).sum();
    let mut bytes = Vec::with_capacity(head.len() + size + TAG);
    bytes.extend(head);
    for part in parts {
        bytes.extend((part.len() as u32).to_be_bytes());
        bytes.extend(*part);
    }
    bytes
}

/// Where the part lies whose length is at `at`.
pub(crate) fn part_at(bytes: &[u8], at: usize) -> Option<Range<usize>> {
    let (length, rest) = bytes.get(at..)?.split_first_chunk()?;
    let part = rest.get(..u32::from_be_bytes(*length) as usize)?;
    Some(at + 4..at + 4 + part.len())
}
