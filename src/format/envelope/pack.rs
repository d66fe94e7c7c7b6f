//! Compression. The stored form is the uncompressed length in 4 bytes, followed by DEFLATE data. A
//! length over the payload limit is refused, so a small value cannot exhaust memory.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;

use crate::format::payload::MAX_PAYLOAD_BYTES;

/// Values shorter than this are not compressed, because they would shrink very little.
const MIN_COMPRESSED_BYTES: usize = 512;

/// The compressed form, if that is smaller and could be expanded again.
pub(super) fn compress(plain: &[u8]) -> Option<Vec<u8>> {
    if !(MIN_COMPRESSED_BYTES..=MAX_PAYLOAD_BYTES).contains(&plain.len()) {
        return None;
    }
    let length = (plain.len() as u32).to_be_bytes().to_vec();
    let mut encoder = DeflateEncoder::new(length, Compression::fast());
    encoder.write_all(plain).ok()?;
    encoder.finish().ok().filter(|packed| packed.len() < plain.len())
}

pub(super) fn expand(packed: &[u8]) -> Option<Vec<u8>> {
    let (length, deflated) = packed.split_first_chunk()?;
    let length =
        Some(u32::from_be_bytes(*length) as usize).filter(|length| *length <= MAX_PAYLOAD_BYTES)?;
    let mut plain = vec![0; length];
    DeflateDecoder::new(deflated).read_exact(&mut plain).ok().map(|()| plain)
}
