//! Values that are not plain JSON: one that a named codec wrote, or a map or list of values that
//! may each come from another codec. The first byte says which, and no JSON starts with it.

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
/// Arguments hold a list of results, each of which is an `Ok` of a value.
const MAX_DEPTH: u8 = 4;
const CUT: &str = "it is cut short";

pub(crate) fn is_json(encoded: &[u8]) -> bool {
    !matches!(encoded.first(), Some(&(LEAF | MAP | LIST)))
}

pub(crate) fn leaf<C: Codec, T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, String> {
    let bytes = C::encode(value).map_err(|error| error.to_string())?;
    Ok(if C::NAME == Json::NAME { bytes } else { framed(&[LEAF], &[C::NAME.as_bytes(), &bytes]) })
}

pub(crate) fn map(entries: &[(&str, &[u8])]) -> Vec<u8> {
    framed(&[MAP], &entries.iter().flat_map(|(name, it)| [name.as_bytes(), it]).collect::<Vec<_>>())
}

pub(crate) fn list(items: &[Vec<u8>]) -> Vec<u8> {
    framed(&[LIST], &items.iter().map(Vec::as_slice).collect::<Vec<_>>())
}

/// The parts after the first byte, and how deep they lie.
struct Parts<'a> {
    rest: &'a [u8],
    depth: u8,
    /// Of a map that is read as a struct, the names that it has use for.
    wanted: Option<&'static [&'static str]>,
}

impl<'a> Parts<'a> {
    fn of(encoded: &'a [u8], depth: u8) -> Self {
        Self { rest: encoded.get(1..).unwrap_or_default(), depth, wanted: None }
    }

    fn part(&mut self) -> Result<&'a [u8], Error> {
        let range = part_at(self.rest, 0).ok_or_else(|| Error::custom(CUT))?;
        let (part, rest) = (&self.rest[range.clone()], &self.rest[range.end..]);
        self.rest = rest;
        Ok(part)
    }

    fn name(&mut self) -> Result<&'a str, Error> {
        str::from_utf8(self.part()?).map_err(Error::custom)
    }
}

pub(crate) fn entries(encoded: &[u8]) -> Result<Vec<(&str, &[u8])>, String> {
    let (mut parts, mut entries) = (Parts::of(encoded, 0), Vec::new());
    while !parts.rest.is_empty() {
        entries.push(
            parts.name().and_then(|name| Ok((name, parts.part()?))).map_err(|it| it.to_string())?,
        );
    }
    Ok(entries)
}

/// Whoever wants a value, with its type erased so that each is compiled once for all codecs.
type Visit<'v, 'a> = &'v mut dyn FnMut(&mut dyn Erased<'a>) -> Result<(), Error>;

/// The codecs that this program's tasks name. `#[task(codec = ..)]` adds to it.
#[linkme::distributed_slice]
pub static CODECS: [Decoder];

/// A codec, as something that can be found by name.
#[derive(Clone, Copy)]
pub struct Decoder(&'static str, for<'a> fn(&'a [u8], Visit<'_, 'a>) -> Result<(), Error>);

impl Decoder {
    /// The one for `C`.
    pub const fn of<C: Codec>() -> Self {
        Self(C::NAME, |bytes, visit| C::decode(bytes, Bridge(visit)).map_err(Error::custom))
    }

    fn named(name: &str) -> Result<Self, Error> {
        let provided = [
            Self::of::<MessagePack>(),
            #[cfg(feature = "bincode")]
            Self::of::<crate::format::codec::provided::Bincode>(),
        ];
        let mut all = provided.into_iter().chain(CODECS.iter().copied());
        all.find(|it| it.0 == name)
            .ok_or_else(|| Error::custom(format!("this program has no codec {name:?}")))
    }
}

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
    let (mut seed, mut value) = (Some(seed), None);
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
        Some(&LEAF) => Decoder::named(parts.name()?)?.1(parts.part()?, visit),
        Some(&MAP) => Bridge(visit).deserialize(parts),
        Some(&LIST) => Bridge(visit).deserialize(SeqAccessDeserializer::new(parts)),
        _ => Decoder::of::<Json>().1(encoded, visit),
    }
}

impl<'a> de::Deserializer<'a> for Parts<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(self)
    }

    /// An argument whose parameter has gone is passed over here, since bincode cannot do that.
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
