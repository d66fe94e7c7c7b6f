//! Encodes each argument separately with a codec, so that a workflow can later add one argument
//! without decoding the others.

use std::marker::PhantomData;

use serde::Serialize;
use serde::ser::{self, Error as _, Impossible};
use serde_json::{Error, Result};

use crate::format::codec::provided::Codec;
use crate::format::codec::tree;

pub(crate) fn encode<C: Codec, T: Serialize>(
    arguments: &T,
) -> std::result::Result<Vec<u8>, String> {
    arguments
        .serialize(Fields::<C> { encoded: Vec::new(), codec: PhantomData })
        .map_err(|error| error.to_string())
}

type Name = &'static str;

/// A serializer that accepts only a struct, and collects its encoded fields.
struct Fields<C> {
    encoded: Vec<(Name, Vec<u8>)>,
    codec: PhantomData<C>,
}

/// Implements the serializer's methods for everything other than a struct, as errors.
macro_rules! refuse {
    ($($method:ident$(<$generic:ident>)?($($argument:ty),*) $(-> $returns:ident)?;)*) => {$(
        fn $method$(<$generic: Serialize + ?Sized>)?(self $(, _: $argument)*) -> Result<refuse!(@type $($returns)?)> {
            Err(Error::custom("only JSON can flatten a parameter"))
        }
    )*};
    (@type) => { Vec<u8> };
    (@type $returns:ident) => { Self::$returns };
}

impl<C: Codec> ser::Serializer for Fields<C> {
    type Ok = Vec<u8>;
    type Error = Error;
    type SerializeStruct = Self;
    type SerializeSeq = Impossible<Vec<u8>, Error>;
    type SerializeTuple = Self::SerializeSeq;
    type SerializeTupleStruct = Self::SerializeSeq;
    type SerializeTupleVariant = Self::SerializeSeq;
    type SerializeMap = Self::SerializeSeq;
    type SerializeStructVariant = Self::SerializeSeq;

    fn serialize_struct(self, _: Name, _: usize) -> Result<Self> {
        Ok(self)
    }

    refuse! {
        serialize_bool(bool); serialize_char(char); serialize_str(&str); serialize_bytes(&[u8]);
        serialize_i8(i8); serialize_i16(i16); serialize_i32(i32); serialize_i64(i64);
        serialize_u8(u8); serialize_u16(u16); serialize_u32(u32); serialize_u64(u64);
        serialize_f32(f32); serialize_f64(f64); serialize_none(); serialize_some<T>(&T);
        serialize_unit(); serialize_unit_struct(Name); serialize_unit_variant(Name, u32, Name);
        serialize_newtype_struct<T>(Name, &T); serialize_newtype_variant<T>(Name, u32, Name, &T);
        serialize_seq(Option<usize>) -> SerializeSeq; serialize_tuple(usize) -> SerializeSeq;
        serialize_tuple_struct(Name, usize) -> SerializeSeq;
        serialize_tuple_variant(Name, u32, Name, usize) -> SerializeSeq;
        serialize_map(Option<usize>) -> SerializeSeq;
        serialize_struct_variant(Name, u32, Name, usize) -> SerializeSeq;
    }
}

impl<C: Codec> ser::SerializeStruct for Fields<C> {
    type Ok = Vec<u8>;
    type Error = Error;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: Name, value: &T) -> Result<()> {
        self.encoded.push((name, tree::leaf::<C, T>(value).map_err(Error::custom)?));
        Ok(())
    }

    fn end(self) -> Result<Vec<u8>> {
        Ok(tree::map(
            &self.encoded.iter().map(|(name, value)| (*name, &value[..])).collect::<Vec<_>>(),
        ))
    }
}
