//! What commands print. Task data cannot steer the terminal, and a closed pipe is not an error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use huey::internal::Observer;
use indicatif::{ProgressBar, ProgressStyle};

use crate::human::counted;
use crate::{Error, Result};

/// `text` with its control characters written as JSON escapes, so that JSON stays valid.
pub(super) fn harmless(text: impl Display) -> String {
    let escape = |c: char| match c {
        '\n' => "\\n".into(),
        // The others reorder or break the text around them.
        _ if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => String::from(c),
    };
    text.to_string().chars().map(escape).collect()
}

static IS_CLOSED: AtomicBool = AtomicBool::new(false);

/// Whether whoever read the output has gone, so that a long listing may end.
pub(super) fn is_closed() -> bool {
    IS_CLOSED.load(Relaxed)
}

/// Prints one line.
pub(super) fn say(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{}", harmless(line)) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => IS_CLOSED.store(true, Relaxed),
        written => written?,
    }
    Ok(())
}

/// Prints one line beside the output, for a person.
pub(super) fn remark(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", harmless(line));
}

/// Goes on only with `--yes`, or with a yes from the terminal.
pub(super) fn confirm(what: impl Display, yes: bool) -> Result<()> {
    if yes {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(Error::new(format!("this would {what}; add --yes to go on")));
    }
    let (_, mut answer) =
        (write!(io::stderr(), "This will {}. Go on? [y/N] ", harmless(what)), String::new());
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::new("nothing was changed")),
    }
}

/// `--json`, for the commands that print.
#[derive(Debug, Clone, Copy, clap::Args)]
pub(super) struct Format {
    /// Print JSON, one object a line
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    /// Says how many tasks a command has changed.
    pub fn report(self, verb: &str, count: u64) -> Result<()> {
        self.either(
            &serde_json::json!({ verb: count }),
            format!("{verb} {}", counted(count, "task")),
        )
    }

    pub fn either(self, value: &impl serde::Serialize, line: impl Display) -> Result<()> {
        if self.json { json(value) } else { say(line) }
    }

    /// Prints a line of JSON or a row of a table for each.
    pub fn rows<T: serde::Serialize, const N: usize>(
        self,
        items: &[T],
        none: &str,
        head: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        match items {
            _ if self.json => items.iter().try_for_each(json),
            [] => say(none),
            _ => table(head, items.iter().map(row)),
        }
    }
}

/// Prints one line of JSON.
pub(super) fn json(value: &impl serde::Serialize) -> Result<()> {
    // Arguments are kept as they were written, and the only line breaks in JSON are spacing.
    say(serde_json::to_string(value).map_err(Error::new)?.replace(['\n', '\r', '\t'], " "))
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
    remark(format_args!("error: {error}"));
}
