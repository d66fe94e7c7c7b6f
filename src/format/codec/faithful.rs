//! Refuses the values that would not survive a round trip through JSON or MessagePack. JSON writes
//! NaN as null, `Some(None)` is read back as `None`, and a value that is nested too deeply cannot
//! be read at all.

use serde::Serialize;
use serde::ser::{self, Error as _};
use serde_json::{Error, Result};

/// serde_json reads 127 levels, and a message may wrap the value in one or two.
const MAX_DEPTH: usize = 120;

/// Which floating-point numbers the codec can represent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Floats {
    Finite,
    Any,
}

pub(super) fn check<T: Serialize + ?Sized>(value: &T, floats: Floats) -> Result<()> {
    value.serialize(Check { depth: 0, in_some: false, floats })
}

/// A serializer that writes nothing, and fails at the first value that would change.
#[derive(Clone, Copy)]
struct Check {
    depth: usize,
    in_some: bool,
    floats: Floats,
}

impl Check {
    fn enter(self, levels: usize) -> Result<Self> {
        if self.depth + levels > MAX_DEPTH {
            return Err(Error::custom(format!("it is nested more than {MAX_DEPTH} levels deep")));
        }
        Ok(Self { depth: self.depth + levels, in_some: false, ..self })
    }

    fn null(self) -> Result<()> {
        if self.in_some {
            return Err(Error::custom("its codec cannot tell `Some` of a null from `None`"));
        }
        Ok(())
    }
}

/// Implements the serializer's methods whose result does not depend on their arguments.
macro_rules! methods {
    ($check:ident => $body:expr, $returns:ty: $($method:ident($($argument:ty),*))*) => {$(
        fn $method(self $(, _: $argument)*) -> Result<$returns> {
            let $check = self;
            $body
        }
    )*};
}

type Name = &'static str;

impl ser::Serializer for Check {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    methods!(_check => Ok(()), ():
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64)
        serialize_i128(i128) serialize_u128(u128) serialize_unit_variant(Name, u32, Name));
    methods!(check => check.null(), ():
        serialize_none() serialize_unit() serialize_unit_struct(Name));
    methods!(check => check.enter(1), Self:
        serialize_seq(Option<usize>) serialize_tuple(usize) serialize_tuple_struct(Name, usize)
        serialize_map(Option<usize>) serialize_struct(Name, usize));
    methods!(check => check.enter(2), Self:
        serialize_tuple_variant(Name, u32, Name, usize)
        serialize_struct_variant(Name, u32, Name, usize));

    fn serialize_f32(self, number: f32) -> Result<()> {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Result<()> {
        if number.is_finite() || self.floats == Floats::Any {
            Ok(())
        } else {
            Err(Error::custom(format!("JSON has no {number}")))
        }
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<()> {
        value.serialize(Self { in_some: true, ..self })
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> Result<()> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(self, _: Name, _: u32, _: Name, value: &T) -> Result<()>
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self.enter(1)?)
    }
}

macro_rules! compounds {
    ($($compound:ident { $($method:ident($($name:ty)?))* })*) => {$(
        impl ser::$compound for Check {
            type Ok = ();
            type Error = Error;

            $(
                fn $method<T: Serialize + ?Sized>(&mut self, $(_: $name,)? value: &T) -> Result<()> {
                    value.serialize(*self)
                }
            )*

            fn end(self) -> Result<()> {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(Name) }
    SerializeStructVariant { serialize_field(Name) }
}
