//! The words and flags of the `schedule` commands.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Subcommand, ValueEnum};
use huey::internal::parse_time;
use huey::{Missed, Rule};

use crate::cli::enqueue::Placing;
use crate::cli::{redbeat, values};
use crate::{Error, Result};

#[derive(Debug, Subcommand)]
pub(in crate::cli) enum Command {
    /// Add an entry, or replace the one of its name
    #[command(after_help = "Examples:\n  \
        consumer my_app::huey schedule add sums add '[1, 2]' --every 30s\n  \
        consumer my_app::huey schedule add nightly backup --cron '0 3 * * *' --tz Europe/Berlin")]
    Add(Box<Add>),
    /// Remove an entry
    Remove {
        name: String,
        /// Remove every entry whose name starts with NAME
        #[arg(long)]
        prefix: bool,
        /// Do not ask, as --prefix otherwise does
        #[arg(short, long)]
        yes: bool,
    },
    /// Let an entry fire again, from its next tick
    Enable { name: String },
    /// Keep an entry from firing
    Disable { name: String },
    /// Enqueue an entry's task now, and print its id
    #[command(alias = "run-now")]
    Run { name: String },
    /// Show one entry
    #[command(alias = "show")]
    Get {
        name: String,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// List the entries by name
    List {
        /// Only those whose names start with this
        #[arg(long, default_value = "", hide_default_value = true)]
        prefix: String,
        /// Only those after this name
        #[arg(long, value_name = "NAME")]
        after: Option<String>,
        /// At most this many
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Print the dynamic entries as JSON Lines
    Export {
        /// Only those whose names start with this
        #[arg(long, default_value = "", hide_default_value = true)]
        prefix: String,
    },
    /// Save each line of FILE, or of standard input for -. If any line is wrong, none is saved
    Import { file: PathBuf },
    /// Print a rule in words, and its coming times
    #[command(after_help = "Example:\n  \
        consumer my_app::huey schedule preview --cron '30 2 * * mon-fri' --tz America/New_York")]
    Preview {
        #[command(flatten)]
        when: When,
        /// Start from this time and not from now; without an offset, it is in --tz
        #[arg(long, value_name = "TIME")]
        after: Option<String>,
        /// How many times to print
        #[arg(long, value_name = "N", default_value = "5", value_parser = clap::value_parser!(u32).range(1..=100_000))]
        count: u32,
        /// Print only the times, as a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Move entries between RedBeat and the built-in schedule. It can be run again
    #[command(after_help = "Example:\n  \
        consumer my_app::huey schedule move --to built-in --redbeat redis://cache/1 --delete")]
    Move {
        /// Where they go
        #[arg(long)]
        to: Side,
        /// Delete each from where it was
        #[arg(long)]
        delete: bool,
        #[command(flatten)]
        redbeat: redbeat::Flags,
    },
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(in crate::cli) enum Side {
    #[value(alias = "builtin")]
    BuiltIn,
    Redbeat,
}

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct Add {
    /// The entry's name
    pub name: String,
    /// The task's name, or an ending of it that no other has
    pub task: String,
    /// Its arguments: an array by position, or an object by name
    #[arg(value_name = "JSON")]
    pub arguments: Option<String>,
    #[command(flatten)]
    pub when: When,
    #[command(flatten)]
    pub placing: Placing,
    /// For ticks that pass while no scheduler runs: skip, once, or how many to catch up
    #[arg(long, value_name = "POLICY", default_value = "once", value_parser = missed)]
    pub missed: Missed,
    /// Skip a tick while the task of the one before has not ended
    #[arg(long)]
    pub skip_overlap: bool,
    /// Delay each task by a random time up to this
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub jitter: Option<Duration>,
    /// Count the interval from the end of the last run that completed
    #[arg(long, requires = "every")]
    pub from_last_success: bool,
    /// Do not fire until it is enabled
    #[arg(long)]
    pub disabled: bool,
}

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("rule").required(true).args(["every", "cron", "at", "rrule"]))]
pub(in crate::cli) struct When {
    /// At this interval
    #[arg(long, value_name = "DURATION", value_parser = values::interval)]
    every: Option<Duration>,
    /// By five cron fields, six with the seconds first, or a name such as @daily
    #[arg(long, value_name = "EXPR")]
    cron: Option<String>,
    /// Once; without an offset, the time is in --tz
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// By an RFC 5545 rule, such as 'FREQ=WEEKLY;INTERVAL=2;BYDAY=TU;BYHOUR=9'
    #[arg(long, value_name = "RULE")]
    rrule: Option<String>,
    /// The time zone, such as Europe/Berlin or -03:00 [default: UTC]
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    tz: Option<String>,
}

impl When {
    pub fn zone(&self) -> &str {
        self.tz.as_deref().unwrap_or("UTC")
    }

    pub fn rule(&self) -> Result<Rule> {
        let rule = match (&self.cron, &self.at, &self.rrule) {
            (Some(expression), ..) => Rule::cron(expression),
            (_, Some(time), _) => Rule::at(parse_time(time, self.zone()).map_err(Error::new)?),
            (.., Some(rule)) => Rule::rrule(rule),
            _ => Rule::every(self.every.unwrap_or_default()),
        };
        Ok(self.tz.iter().fold(rule, Rule::tz))
    }
}

fn missed(text: &str) -> Result<Missed, &'static str> {
    match text.trim().to_lowercase().as_str() {
        "skip" => Ok(Missed::Skip),
        "once" => Ok(Missed::Once),
        count => count.parse().map(Missed::CatchUp).map_err(|_| "give skip, once or a number"),
    }
}
