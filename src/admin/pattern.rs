//! Reduces an error to a pattern, so that errors which differ only in their details can be grouped.

use crate::types::failure::Failure;

const MAX_PATTERN_BYTES: usize = 300;

/// The whole chain of a failure, with `…` in place of quoted text and of each word that has a digit
/// or an `@`. A pattern is never empty and has only single spaces inside it, so it passes through a
/// URL or a form unchanged.
pub fn failure_pattern(failure: &Failure) -> String {
    let text = without_quoted_text(&format!("{failure:#}"));
    let words =
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let pattern = words.map(without_details).collect::<Vec<_>>().join(" ");
    match pattern[..pattern.floor_char_boundary(MAX_PATTERN_BYTES)].trim_end() {
        "" => "(no message)".into(),
        pattern => pattern.into(),
    }
}

fn without_details(word: &str) -> String {
    let core = word.trim_matches(|c: char| !c.is_alphanumeric());
    let varies = core.contains(|c: char| c.is_ascii_digit() || c == '@');
    if varies { word.replacen(core, "…", 1) } else { word.into() }
}

/// A quotation mark that follows a letter or a digit, as in `5" disk`, or that has no partner, opens
/// nothing.
fn without_quoted_text(mut rest: &str) -> String {
    let mut text = String::new();
    while let Some((before, after)) = rest.split_once('"') {
        text.push_str(before);
        let can_open = !text.ends_with(char::is_alphanumeric);
        text.push('"');
        rest = after;
        if let Some(end) = closing_quote(after).filter(|_| can_open) {
            text.push_str("…\"");
            rest = &after[end + 1..];
        }
    }
    text + rest
}

fn closing_quote(text: &str) -> Option<usize> {
    let mut is_escaped = false;
    text.find(|c| {
        let closes = c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        closes
    })
}

#[cfg(test)]
mod tests {
    use crate::types::failure::{Failure, FailureKind};

    fn pattern(text: &str) -> String {
        super::failure_pattern(&Failure::new(FailureKind::Error, text))
    }

    #[test]
    fn like_errors_have_one_pattern() {
        assert_eq!(
            pattern("order 17 of ann@example.com: no file \"a b.txt\" (os error 2)"),
            "order … of …: no file \"…\" (os error …)"
        );
        assert_eq!(pattern(r#"bad "a \" b" here"#), r#"bad "…" here"#);
        assert_ne!(pattern("connection refused"), pattern("connection reset"));
    }

    #[test]
    fn an_unpaired_quote_hides_nothing() {
        assert_ne!(
            pattern("expected \" but the disk is full"),
            pattern("expected \" but got a comma")
        );
        assert_eq!(pattern("the 5\" disk \"a\" is full"), "the …\" disk \"…\" is full");
    }

    #[test]
    fn a_pattern_survives_being_trimmed() {
        assert_eq!(pattern(&"word ".repeat(100)), "word ".repeat(60).trim_end());
        assert_eq!(pattern(" \n\0"), "(no message)");
    }
}
