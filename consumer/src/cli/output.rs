//! Printing and prompting.
//!
//! Control characters are escaped in everything that is printed, so that a task's data cannot send
//! commands to the terminal. A closed pipe, as after `| head`, is not an error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::human::counted;
use crate::ops::progress::OnProgress;
use crate::{Error, Result};

static IS_STDOUT_CLOSED: AtomicBool = AtomicBool::new(false);

/// Returns whether the reader of standard output has gone, so that a long listing can stop early.
pub(super) fn is_stdout_closed() -> bool {
    IS_STDOUT_CLOSED.load(Relaxed)
}

/// Replaces control characters with their JSON escapes, so that a line of JSON stays valid.
fn escape_controls(text: impl Display) -> String {
    let mut escaped = String::new();
    for c in text.to_string().chars() {
        // Unicode's line separators and bidirectional controls break or reorder the text near them.
        let changes_layout = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c == '\n' {
            escaped.push_str("\\n");
        } else if c.is_control() || changes_layout {
            escaped.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Prints a line to standard output.
pub(super) fn print_line(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{}", escape_controls(line)) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            IS_STDOUT_CLOSED.store(true, Relaxed);
        }
        written => written?,
    }
    Ok(())
}

/// Prints a line to standard error, where it does not mix with output that a program reads.
pub(super) fn print_note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape_controls(line));
}

pub(super) fn print_error(error: &dyn Display) {
    print_note(format_args!("error: {error}"));
}

/// Prints a value as one line of JSON.
pub(super) fn print_json(value: &impl Serialize) -> Result<()> {
    // A task's arguments are kept as they were written, so they can contain line breaks and tabs.
    // JSON allows those only between tokens, where a space means the same.
    let json = serde_json::to_string(value).map_err(Error::new)?;
    print_line(json.replace(['\n', '\r', '\t'], " "))
}

pub(super) fn print_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(escape_controls)));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.lines().try_for_each(|line| print_line(line.trim_end()))
}

/// Asks whether to go ahead with `change`, such as "delete 5 tasks". Fails unless the user answers
/// yes, and also when there is no terminal to ask at.
pub(super) fn ask_to_proceed(change: impl Display) -> Result<()> {
    if !io::stdin().is_terminal() {
        return Err(Error::new(format!("this would {change}; add --yes to go on")));
    }
    let _ = write!(io::stderr(), "This will {}. Go on? [y/N] ", escape_controls(change));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::new("nothing was changed")),
    }
}

/// Runs `work` with a progress bar on standard error, if that is a terminal.
pub(super) fn with_progress<T>(work: impl FnOnce(OnProgress<'_>) -> T) -> T {
    let bar = ProgressBar::no_length();
    let result = work(&mut |step, done, total| update_bar(&bar, step, done, total));
    bar.finish_and_clear();
    result
}

fn update_bar(bar: &ProgressBar, step: &str, done: u64, total: Option<u64>) {
    if bar.message() != step {
        let template = match total {
            Some(_) => "{msg} {bar:40} {human_pos}/{human_len}",
            None => "{msg} {human_pos}",
        };
        bar.set_style(ProgressStyle::with_template(template).expect("the template is valid"));
        bar.set_message(step.to_owned());
    }
    bar.set_length(total.unwrap_or(0).max(done));
    bar.set_position(done);
}

/// The `--json` flag, which chooses between text and JSON.
#[derive(Debug, Clone, Copy, clap::Args)]
pub(super) struct Format {
    /// Print JSON, one object per line
    #[arg(long, global = true)]
    pub json: bool,
}

impl Format {
    /// Prints `value` as JSON, or else `text`.
    pub fn print(self, value: &impl Serialize, text: impl Display) -> Result<()> {
        if self.json { print_json(value) } else { print_line(text) }
    }

    /// Prints how many tasks a command changed, as in `deleted 5 tasks` or `{"deleted":5}`.
    pub fn print_count(self, verb: &str, count: u64) -> Result<()> {
        let text = format!("{verb} {}", counted(count, "task"));
        self.print(&serde_json::json!({ verb: count }), text)
    }

    /// Prints each item as a line of JSON, or else as a row of a table.
    pub fn print_list<T: Serialize, const N: usize>(
        self,
        items: &[T],
        if_empty: &str,
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        if self.json {
            items.iter().try_for_each(print_json)
        } else if items.is_empty() {
            print_line(if_empty)
        } else {
            print_table(header, items.iter().map(row))
        }
    }
}
