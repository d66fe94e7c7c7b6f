//! What commands print. Task data cannot steer the terminal, and a closed pipe is not an error.

use std::fmt::Display;
use std::io::{self, Write};

use huey::internal::Observer;
use indicatif::{ProgressBar, ProgressStyle};

use crate::{Error, Result};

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

/// Prints one line of JSON.
pub(super) fn json(value: &impl serde::Serialize) -> Result<()> {
    // Arguments are kept as they were written, and the only line breaks in JSON are spacing.
    say(serde_json::to_string(value).map_err(Error::new)?.replace(['\n', '\r', '\t'], " "))
}

/// RFC 3339 in UTC, to the second.
pub(super) fn time(time: std::time::SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

pub(super) fn table<const N: usize>(
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(head);
    table.add_rows(rows.map(|row| row.map(harmless)));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.lines().try_for_each(|line| say(line.trim_end()))
}

/// Runs long work with a progress bar on standard error, if that is a terminal.
pub(super) fn with_progress<T>(work: impl FnOnce(Observer<'_>) -> T) -> T {
    let bar = ProgressBar::no_length();
    let done = work(&mut |what, done, all| {
        if bar.message() != what {
            let layout = if all.is_some() {
                "{msg} {bar:40} {human_pos}/{human_len}"
            } else {
                "{msg} {human_pos}"
            };
            bar.set_style(ProgressStyle::with_template(layout).expect("the layout is valid"));
            bar.set_message(what.to_owned());
        }
        bar.set_length(all.unwrap_or(0).max(done));
        bar.set_position(done);
    });
    bar.finish_and_clear();
    done
}

pub(super) fn complain(error: &dyn Display) {
    let _ = writeln!(io::stderr(), "error: {}", harmless(error));
}
