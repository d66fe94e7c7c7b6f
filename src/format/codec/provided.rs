//! The codec trait, and the codecs that come with it.

use std::error::Error;

use serde::Serialize;
use serde::de::DeserializeSeed;

use crate::format::codec::faithful::Floats;
use crate::format::codec::{faithful, json};

/// Deeper nesting is refused, so that a damaged value cannot overflow the stack.
const MAX_MESSAGEPACK_DEPTH: usize = 128;

/// How a task's arguments and result are written: `#[task(codec = huey::MessagePack)]`.
///
/// Each value is stored with its codec's name. A program can read the provided codecs and every
/// codec that one of its tasks names, so a task can change its codec while older messages are still
/// queued.
///
/// ```
/// use std::error::Error;
/// use serde::{Serialize, de::DeserializeSeed};
///
/// struct PrettyJson;
///
/// impl huey::Codec for PrettyJson {
///     const NAME: &str = "pretty-json";
///
///     fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, Box<dyn Error>> {
///         Ok(serde_json::to_vec_pretty(value)?)
///     }
///
///     fn decode<'a, S: DeserializeSeed<'a>>(
///         bytes: &'a [u8],
///         seed: S,
///     ) -> Result<S::Value, Box<dyn Error>> {
///         Ok(seed.deserialize(&mut serde_json::Deserializer::from_slice(bytes))?)
///     }
/// }
///
/// #[huey::task(codec = PrettyJson)]
/// fn greet(names: Vec<String>) {}
/// ```
#[doc(alias = "serializer")]
pub trait Codec {
    /// A name that no other codec has, and that never changes.
    const NAME: &str;

    /// Writes one argument, or a result.
    fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, Box<dyn Error>>;

    /// Reads what [`encode`](Self::encode) wrote, by giving `seed` a deserializer for it.
    fn decode<'a, S: DeserializeSeed<'a>>(
        bytes: &'a [u8],
        seed: S,
    ) -> Result<S::Value, Box<dyn Error>>;
}

/// JSON, the default. It refuses NaN, and maps whose keys are not text or numbers.
#[derive(Debug, Clone, Copy)]
pub struct Json;

impl Codec for Json {
    const NAME: &str = "json";

    fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, Box<dyn Error>> {
        Ok(json::encode(value)?)
    }

    fn decode<'a, S: DeserializeSeed<'a>>(
        bytes: &'a [u8],
        seed: S,
    ) -> Result<S::Value, Box<dyn Error>> {
        Ok(seed.deserialize(&mut serde_json::Deserializer::from_slice(bytes))?)
    }
}

/// MessagePack, with fields by name. It holds bytes, NaN and any key of a map.
#[derive(Debug, Clone, Copy)]
pub struct MessagePack;

impl Codec for MessagePack {
    const NAME: &str = "msgpack";

    fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, Box<dyn Error>> {
        faithful::check(value, Floats::Any)?;
        Ok(rmp_serde::to_vec_named(value)?)
    }

    fn decode<'a, S: DeserializeSeed<'a>>(
        bytes: &'a [u8],
        seed: S,
    ) -> Result<S::Value, Box<dyn Error>> {
        let mut reader = rmp_serde::Deserializer::from_read_ref(bytes);
        reader.set_max_depth(MAX_MESSAGEPACK_DEPTH);
        Ok(seed.deserialize(&mut reader)?)
    }
}

/// bincode 2, which is no longer maintained. It stores no names or types: a struct whose fields
/// have been reordered reads wrongly without an error, and an untagged enum does not read at all.
#[cfg(feature = "bincode")]
#[derive(Debug, Clone, Copy)]
pub struct Bincode;

#[cfg(feature = "bincode")]
impl Bincode {
    /// bincode's size limit counts integers at their full width, so they are written at that width
    /// too.
    fn config() -> impl bincode::config::Config {
        bincode::config::standard()
            .with_fixed_int_encoding()
            .with_limit::<{ crate::format::payload::MAX_PAYLOAD_BYTES }>()
    }
}

#[cfg(feature = "bincode")]
impl Codec for Bincode {
    const NAME: &str = "bincode";

    fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, Box<dyn Error>> {
        Ok(bincode::serde::encode_to_vec(value, Self::config())?)
    }

    fn decode<'a, S: DeserializeSeed<'a>>(
        bytes: &'a [u8],
        seed: S,
    ) -> Result<S::Value, Box<dyn Error>> {
        match bincode::serde::seed_decode_from_slice(seed, bytes, Self::config())? {
            (value, read) if read == bytes.len() => Ok(value),
            _ => Err("bytes are left over, so it was written as another type".into()),
        }
    }
}
