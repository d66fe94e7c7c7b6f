//! libpq's password file, `~/.pgpass`. It is read at each connection, so a changed password is used.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// The password of the first line that matches a host, port, database and user.
pub(super) fn find(path: &Path, wanted: [&str; 4]) -> Option<String> {
    if std::fs::metadata(path).ok()?.permissions().mode() & 0o077 != 0 {
        tracing::warn!("{} is ignored, since others can use it; run chmod 600", path.display());
        return None;
    }
    let text = std::fs::read_to_string(path);
    let text = text.inspect_err(|error| tracing::warn!(%error, "cannot read {}", path.display()));
    first_match(&text.ok()?, wanted)
}

fn first_match(text: &str, wanted: [&str; 4]) -> Option<String> {
    let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
    lines.map(fields).find_map(|fields| {
        let matches =
            fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(4).filter(|_| matches)
    })
}

/// Splits a line at its colons. A backslash escapes the next character.
fn fields(line: &str) -> Vec<String> {
    let mut fields = Vec::new();
    let mut field = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or(character)),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[test]
fn the_first_line_that_matches_gives_the_password() {
    let text = "#db:*:*:*:comment\r\ndb:5432:app\r\ndb:5433:*:*:other\r\ndb:*:app:ann:a\\:b\\\\\r\n*:*:*:*:any";
    assert_eq!(first_match(text, ["db", "5432", "app", "ann"]).unwrap(), "a:b\\");
    assert_eq!(first_match(text, ["db", "5432", "app", "bob"]).unwrap(), "any");
}
