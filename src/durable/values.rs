//! Encodes and decodes the values in a history, with errors that say which value is meant.

use std::any::type_name;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::format::codec;
use crate::format::history::{Entry, MAX_BYTES};
use crate::types::error::{Error, Result};

fn describe(entry: &Entry) -> String {
    match entry.name.as_str() {
        "" => format!("the {}", entry.kind),
        name => format!("the {} {name:?}", entry.kind),
    }
}

/// Encodes the value of `entry`.
pub(super) fn encode<T: Serialize + ?Sized>(entry: &Entry, value: &T) -> Result<Vec<u8>> {
    let why = match codec::encode(&value) {
        Ok(json) if json.len() <= MAX_BYTES => return Ok(json),
        Ok(json) => format!("it is {} bytes, and the limit is {MAX_BYTES}", json.len()),
        Err(why) => why,
    };
    Err(Error::Invalid(format!("the value of {} cannot be stored: {why}", describe(entry))))
}

pub(super) fn decode<T: DeserializeOwned>(entry: &Entry) -> Result<T> {
    codec::decode(&entry.value).map_err(|why| {
        Error::Invalid(format!(
            "the value of {} cannot be read as {}: {why}",
            describe(entry),
            type_name::<T>()
        ))
    })
}
