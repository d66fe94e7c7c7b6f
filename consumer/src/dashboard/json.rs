//! Formats JSON over several lines. Numbers stay as they were written, so that none is rounded.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use crate::human::truncate;

/// How many characters of a value a page shows. `consumer APP show` prints all of them.
const MAX_CHARS: usize = 50_000;
/// Anything deeper stays on one line.
const MAX_DEPTH: usize = 16;

pub(super) fn indented(json: &RawValue) -> String {
    let is_small = json.get().len() <= MAX_CHARS;
    let pretty =
        is_small.then(|| serde_json::to_string_pretty(&Nested { json, depth: 0 }).ok()).flatten();
    pretty.unwrap_or_else(|| truncate(json.get(), MAX_CHARS))
}

struct Nested<'a> {
    json: &'a RawValue,
    depth: usize,
}

impl Serialize for Nested<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let nested = |json| Nested { json, depth: self.depth + 1 };
        let text = self.json.get();
        if self.depth == MAX_DEPTH {
            self.json.serialize(serializer)
        } else if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
            serializer.collect_map(members.into_iter().map(|(name, json)| (name, nested(json))))
        } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) {
            serializer.collect_seq(items.into_iter().map(nested))
        } else {
            self.json.serialize(serializer)
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn nested_values_are_indented_and_no_number_is_rounded() {
        let json = serde_json::from_str(r#"{"a":[{"b":123456789012345678901234567890}]}"#).unwrap();
        let expected =
            "{\n  \"a\": [\n    {\n      \"b\": 123456789012345678901234567890\n    }\n  ]\n}";
        assert_eq!(super::indented(json), expected);
    }
}
