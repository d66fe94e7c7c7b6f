//! The rules for the names of tasks, queues, locks and the like.

use crate::types::error::{Error, Result};
use crate::types::id::is_valid_name;

/// Checks a queue's name. The consumer's `-Q` flag separates names with commas and weights with
/// equals signs, so a name can contain neither.
pub fn check_queue(name: &str) -> Result<()> {
    check_name("queue name", name)?;
    if name.contains([',', '=']) || name.trim() != name {
        let rule = "no comma, no equals sign and no space at either end";
        return Err(Error::Invalid(format!("the queue name {name:?} must have {rule}")));
    }
    Ok(())
}

/// Checks any name.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if is_valid_name(name) {
        return Ok(());
    }
    let start = &name[..name.floor_char_boundary(60)];
    Err(Error::Invalid(format!(
        "the {what} {start:?} must have 1 to 200 bytes and no control characters"
    )))
}
