//! The encoding of values that are not plain JSON. Such a value is a *leaf*, which a named codec
//! wrote, or a map or list whose items may each use a different codec. The first byte says which of
//! the three it is. No JSON text starts with any of those bytes.

use std::marker::PhantomData;

use erased_serde::{Deserializer as Erased, Error};
use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, DeserializeOwned, DeserializeSeed, Error as _, Visitor};
use serde::{Serialize, forward_to_deserialize_any};

use crate::format::codec::provided::{Codec, Json, MessagePack};
use crate::format::envelope::{framed, part_at};
use crate::types::error::Result;

const LEAF: u8 = 0;
const MAP: u8 = 1;
const LIST: u8 = 2;
/// The deepest value is a chord callback's arguments: a map that holds a list of `Ok`s of leaves.
const MAX_DEPTH: u8 = 4;
const TRUNCATED: &str = "it is cut short";

pub(crate) fn is_json(encoded: &[u8]) -> bool {
    !matches!(encoded.first(), Some(&(LEAF | MAP | LIST)))
}

pub(crate) fn leaf<C: Codec, T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, String> {
    let bytes = C::encode(value).map_err(|error| error.to_string())?;
    Ok(if C::NAME == Json::NAME { bytes } else { framed(&[LEAF], &[C::NAME.as_bytes(), &bytes]) })
}

pub(crate) fn map(entries: &[(&str, &[u8])]) -> Vec<u8> {
    framed(
        &[MAP],
        &entries.iter().flat_map(|(name, value)| [name.as_bytes(), value]).collect::<Vec<_>>(),
    )
}

pub(crate) fn list(items: &[Vec<u8>]) -> Vec<u8> {
    framed(&[LIST], &items.iter().map(Vec::as_slice).collect::<Vec<_>>())
}

/// A reader of the length-prefixed parts that follow a value's first byte.
struct Parts<'a> {
    rest: &'a [u8],
    depth: u8,
    /// If a map is being read as a struct, the names of that struct's fields.
    wanted: Option<&'static [&'static str]>,
}

impl<'a> Parts<'a> {
    fn of(encoded: &'a [u8], depth: u8) -> Self {
        Self { rest: encoded.get(1..).unwrap_or_default(), depth, wanted: None }
    }

    fn part(&mut self) -> Result<&'a [u8], Error> {
        let range = part_at(self.rest, 0).ok_or_else(|| Error::custom(TRUNCATED))?;
        let part = &self.rest[range.clone()];
        self.rest = &self.rest[range.end..];
        Ok(part)
    }

    fn name(&mut self) -> Result<&'a str, Error> {
        str::from_utf8(self.part()?).map_err(Error::custom)
    }
}

/// Splits a map into its names and their values, which stay encoded.
pub(crate) fn entries(encoded: &[u8]) -> Result<Vec<(&str, &[u8])>, String> {
    let mut parts = Parts::of(encoded, 0);
    let mut entries = Vec::new();
    while !parts.rest.is_empty() {
        let name = parts.name().map_err(|error| error.to_string())?;
        let value = parts.part().map_err(|error| error.to_string())?;
        entries.push((name, value));
    }
    Ok(entries)
}

/// A callback that reads a value from a deserializer. The deserializer's type is erased, so the
/// code for each value type is compiled once and not once for each codec.
type Visit<'v, 'a> = &'v mut dyn FnMut(&mut dyn Erased<'a>) -> Result<(), Error>;

/// The codecs that this program's tasks name. `#[task(codec = ..)]` adds to it.
#[linkme::distributed_slice]
pub static CODECS: [Decoder];

/// A codec's name and its decoding function, so that the codec can be looked up at run time.
#[derive(Clone, Copy)]
pub struct Decoder {
    name: &'static str,
    decode: for<'a> fn(&'a [u8], Visit<'_, 'a>) -> Result<(), Error>,
}

impl Decoder {
    /// The decoder for the codec `C`.
    pub const fn of<C: Codec>() -> Self {
        Self {
            name: C::NAME,
            decode: |bytes, visit| C::decode(bytes, Bridge(visit)).map_err(Error::custom),
        }
    }

    fn named(name: &str) -> Result<Self, Error> {
        let provided = [
            Self::of::<MessagePack>(),
            #[cfg(feature = "bincode")]
            Self::of::<crate::format::codec::provided::Bincode>(),
        ];
        let mut all = provided.into_iter().chain(CODECS.iter().copied());
        all.find(|decoder| decoder.name == name)
            .ok_or_else(|| Error::custom(format!("this program has no codec {name:?}")))
    }
}

/// Adapts a [`Visit`] callback to the `DeserializeSeed` that a codec takes.
struct Bridge<'v, 'a>(Visit<'v, 'a>);

impl<'a> DeserializeSeed<'a> for Bridge<'_, 'a> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'a>>(self, reader: D) -> Result<(), D::Error> {
        self.0(&mut <dyn Erased>::erase(reader)).map_err(D::Error::custom)
    }
}

pub(crate) fn decode<T: DeserializeOwned>(encoded: &[u8]) -> Result<T, String> {
    seeded(encoded, 0, PhantomData).map_err(|error| error.to_string())
}

fn seeded<'a, S: DeserializeSeed<'a>>(
    encoded: &'a [u8],
    depth: u8,
    seed: S,
) -> Result<S::Value, Error> {
    let mut seed = Some(seed);
    let mut value = None;
    read(encoded, depth, &mut |reader| {
        value = seed.take().map(|seed| seed.deserialize(reader)).transpose()?;
        Ok(())
    })?;
    value.ok_or_else(|| Error::custom("its codec read nothing"))
}

fn read<'a>(encoded: &'a [u8], depth: u8, visit: Visit<'_, 'a>) -> Result<(), Error> {
    let mut parts = Parts::of(encoded, depth + 1);
    match encoded.first() {
        _ if depth > MAX_DEPTH => Err(Error::custom("it is nested too deeply")),
        Some(&LEAF) => (Decoder::named(parts.name()?)?.decode)(parts.part()?, visit),
        Some(&MAP) => Bridge(visit).deserialize(parts),
        Some(&LIST) => Bridge(visit).deserialize(SeqAccessDeserializer::new(parts)),
        _ => (Decoder::of::<Json>().decode)(encoded, visit),
    }
}

impl<'a> de::Deserializer<'a> for Parts<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self)
    }

    /// Skips the arguments whose parameters have been removed. That must happen here, because
    /// bincode cannot skip a value of unknown type.
    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_map(Self { wanted: Some(fields), ..self })
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(MapAccessDeserializer::new(self))
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map identifier ignored_any
    }
}

impl<'a> de::MapAccess<'a> for Parts<'a> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        while !self.rest.is_empty() {
            let name = self.name()?;
            if self.wanted.is_none_or(|wanted| wanted.contains(&name)) {
                return seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some);
            }
            self.part()?;
        }
        Ok(None)
    }

    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seeded(self.part()?, self.depth, seed)
    }
}

impl<'a> de::SeqAccess<'a> for Parts<'a> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'a>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        (!self.rest.is_empty()).then(|| seeded(self.part()?, self.depth, seed)).transpose()
    }
}
