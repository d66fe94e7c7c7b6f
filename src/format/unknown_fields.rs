//! Preserves the header fields of a newer release when this release stores a message again.
//!
//! A header is read into types that ignore the fields they do not know. Writing those types back
//! at once gives the known part of the original. Whatever else the original has is unknown, and is
//! added to the new header at the same place.

use serde_json::Value;

/// Adds to `new` the parts of `original` that `known` lacks.
pub(crate) fn restore(new: &mut Value, known: &Value, original: &Value) {
    match (new, original) {
        (Value::Object(new), Value::Object(original)) => {
            for (name, original) in original {
                match (new.get_mut(name), known.get(name)) {
                    (Some(new), known) => restore(new, known.unwrap_or(&Value::Null), original),
                    (None, None) => drop(new.insert(name.clone(), original.clone())),
                    // This release has removed the field.
                    (None, Some(_)) => {}
                }
            }
        }
        // Items move as others are added and dropped, so each is found by its known part.
        (Value::Array(new), Value::Array(original)) => {
            let known = known.as_array().map_or(&[][..], Vec::as_slice);
            for item in new {
                if let Some((_, whole)) = known.iter().zip(original).find(|(part, _)| *part == item)
                {
                    item.clone_from(whole);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn unknown_fields_are_restored_at_every_depth_and_removed_ones_are_not() {
        let original = json!({
            "later": 1, "start": {"at": 5, "zone": "UTC"}, "options": {"retries": 1, "pool": "a"},
            "attempts": [{"n": 1, "host": "x"}, {"n": 2, "host": "y"}],
        });
        let known = json!({"start": {"at": 5}, "options": {"retries": 1}, "attempts": [{"n": 1}, {"n": 2}]});
        let mut new = json!({"options": {"retries": 2}, "attempts": [{"n": 2}, {"n": 3}]});
        super::restore(&mut new, &known, &original);
        let expected = json!({
            "later": 1, "options": {"retries": 2, "pool": "a"},
            "attempts": [{"n": 2, "host": "y"}, {"n": 3}],
        });
        assert_eq!(new, expected);
    }
}
