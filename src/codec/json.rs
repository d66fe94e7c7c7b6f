//! Arguments and results as JSON. A value that would not come back the same is refused.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{faithful, tree};

pub(crate) const SHAPE: &str = "they must be an array by position or an object by name";

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, String> {
    faithful::check(value, faithful::Floats::Finite)
        .and_then(|()| serde_json::to_vec(value))
        .map_err(|it| it.to_string())
}

pub(super) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let error = match T::deserialize(&mut reader) {
        Ok(value) => return reader.end().map(|()| value).map_err(|error| error.to_string()),
        Err(error) => error,
    };
    // Read again, slowly, to learn which field it was.
    let again = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json));
    let text = again.map_or_else(|traced| traced.to_string(), |_: T| error.to_string());
    let position = format!(" at line {} column {}", error.line(), error.column());
    Err(text.strip_suffix(&position).unwrap_or(&text).to_owned())
}

/// Arguments as an object by name, from that, an array by position, or null for none.
pub(crate) fn by_name<'a>(parameters: &[&str], json: &'a [u8]) -> Result<Cow<'a, [u8]>, String> {
    if json.starts_with(b"{") || !tree::is_json(json) {
        return Ok(json.into());
    }
    let values: Option<Vec<&RawValue>> = serde_json::from_slice(json).map_err(|_| SHAPE)?;
    let values = values.unwrap_or_default();
    if values.len() > parameters.len() {
        return Err(format!("it takes {} and was given {}", parameters.len(), values.len()));
    }
    let named: BTreeMap<_, _> = parameters.iter().zip(values).collect();
    serde_json::to_vec(&named).map(Cow::from).map_err(|error| error.to_string())
}

/// The names in an object that a `T` has no use for.
pub(super) fn strays<T: DeserializeOwned>(json: &[u8]) -> Vec<String> {
    let mut strays = Vec::new();
    let mut reader = serde_json::Deserializer::from_slice(json);
    let _: Result<T, _> = serde_ignored::deserialize(&mut reader, |path| {
        if let serde_ignored::Path::Map { parent: serde_ignored::Path::Root, key } = path {
            strays.push(key);
        }
    });
    strays
}
