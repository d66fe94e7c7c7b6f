//! What commands print. Task data cannot steer the terminal, and a closed pipe is not an error.

use std::fmt::Display;
use std::io::{self, Write};

use crate::Result;

/// `text` with its control characters written as JSON escapes, so that JSON stays valid.
pub(super) fn harmless(text: impl Display) -> String {
    let escape = |c: char| match c {
        '\n' => "\\n".into(),
        _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        _ => String::from(c),
    };
    text.to_string().chars().map(escape).collect()
}

/// Prints one line.
pub(super) fn say(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{}", harmless(line)) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub(super) fn complain(error: &dyn Display) {
    let _ = writeln!(io::stderr(), "error: {}", harmless(error));
}
