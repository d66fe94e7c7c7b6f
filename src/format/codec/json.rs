//! Arguments and results as JSON. A value that would not come back the same is refused.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::format::codec::faithful;
use crate::types::error::Result;

pub(crate) const WRONG_SHAPE: &str = "they must be an array by position or an object by name";

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, String> {
    faithful::check(value, faithful::Floats::Finite)
        .and_then(|()| serde_json::to_vec(value))
        .map_err(|error| error.to_string())
}

pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let error = match T::deserialize(&mut reader) {
        Ok(value) => return reader.end().map(|()| value).map_err(|error| error.to_string()),
        Err(error) => error,
    };
    // Tracking the path is slow, so it is done only in a second pass, to name the field at fault.
    let again = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json));
    let text = again.map_or_else(|traced| traced.to_string(), |_: T| error.to_string());
    let position = format!(" at line {} column {}", error.line(), error.column());
    Err(text.strip_suffix(&position).unwrap_or(&text).to_owned())
}

/// The top-level keys of a JSON object that `T` would ignore.
pub(crate) fn unknown_names<T: DeserializeOwned>(json: &[u8]) -> Vec<String> {
    let mut unknown_names = Vec::new();
    let mut reader = serde_json::Deserializer::from_slice(json);
    let _: Result<T, _> = serde_ignored::deserialize(&mut reader, |path| {
        if let serde_ignored::Path::Map { parent: serde_ignored::Path::Root, key } = path {
            unknown_names.push(key);
        }
    });
    unknown_names
}
