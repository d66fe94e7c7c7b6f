//! Helpers for the JSON in which huey stores its own data.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// For `skip_serializing_if`, since fields at their default are not stored.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Encodes one of huey's own types. They hold only text, numbers and lists, so this cannot fail.
pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    // A record's header fits in this, so it is written without growing.
    let mut json = Vec::with_capacity(256);
    serde_json::to_writer(&mut json, value).expect("huey's own types are plain data");
    json
}

/// Decodes a value that is only informative. One that is missing or damaged reads as the default.
pub(crate) fn from_json_or_default<T: DeserializeOwned + Default>(json: Option<&[u8]>) -> T {
    json.and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default()
}
