//! The subcommands and flags of `schedule`.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgGroup, Subcommand, ValueEnum};
use huey::{Missed, Rule};

use crate::cli::enqueue::Routing;
use crate::cli::{redbeat, values};
use crate::error::{Error, Result};
use crate::human::parse_duration;
use crate::ops::entry_changes::{Timing, parse_missed};

#[derive(Debug, Subcommand)]
pub(in crate::cli) enum Command {
    /// Add an entry, or replace the whole entry that has the same name
    #[command(after_help = "Examples:\n  \
        consumer my_app::huey schedule add sums add '[1, 2]' --every 30s\n  \
        consumer my_app::huey schedule add nightly backup --cron '0 3 * * *' --tz Europe/Berlin")]
    Add(Box<Add>),
    /// Change an entry. Whatever is not given stays as it is
    #[command(after_help = "Examples:\n  \
        consumer my_app::huey schedule edit nightly --cron '0 4 * * *'\n  \
        consumer my_app::huey schedule edit sums --args '[3, 4]' --skip-overlap=false")]
    Edit(Box<Edit>),
    /// Remove an entry
    Remove {
        name: String,
        /// Remove every entry whose name starts with NAME
        #[arg(long)]
        prefix: bool,
        /// With --prefix: do not ask for confirmation
        #[arg(short, long)]
        yes: bool,
    },
    /// Let a disabled entry fire again, starting at its next scheduled time
    Enable {
        name: String,
        #[command(flatten)]
        redbeat: redbeat::Flags,
    },
    /// Stop an entry from firing until it is enabled
    Disable {
        name: String,
        #[command(flatten)]
        redbeat: redbeat::Flags,
    },
    /// Enqueue an entry's task now, and print the task's id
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
    /// List the entries, sorted by name. With --redbeat, RedBeat's follow
    List {
        /// Only entries whose names start with this
        #[arg(long, default_value = "", hide_default_value = true)]
        prefix: String,
        /// Only entries whose names sort after this
        #[arg(long, value_name = "NAME")]
        after: Option<String>,
        /// List at most this many entries
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        /// Print one JSON object per line
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        redbeat: redbeat::Flags,
    },
    /// Print the entries that are not declared in the code, as JSON Lines
    Export {
        /// Only entries whose names start with this
        #[arg(long, default_value = "", hide_default_value = true)]
        prefix: String,
    },
    /// Save an entry for each line of FILE (- for standard input). If any line is invalid, nothing
    /// is saved
    Import { file: PathBuf },
    /// Describe a rule in words, and print the next times at which it fires
    #[command(after_help = "Example:\n  \
        consumer my_app::huey schedule preview --cron '30 2 * * mon-fri' --tz America/New_York")]
    #[command(mut_group("rule", |group| group.required(true)))]
    Preview {
        #[command(flatten)]
        rule: RuleFlags,
        /// Start from this time instead of now. A time without an offset is in the --tz zone
        #[arg(long, value_name = "TIME")]
        after: Option<String>,
        /// How many times to print
        #[arg(long, value_name = "N", default_value = "5", value_parser = clap::value_parser!(u32).range(1..=100_000))]
        count: u32,
        /// Print only the times, as a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Move entries between RedBeat and the built-in schedule. It is safe to run again
    #[command(after_help = "Example:\n  \
        consumer my_app::huey schedule move --to built-in --redbeat redis://cache/1 --delete")]
    Move {
        /// Where to move the entries
        #[arg(long)]
        to: Destination,
        /// Delete each entry from its old place
        #[arg(long)]
        delete: bool,
        #[command(flatten)]
        redbeat: redbeat::Flags,
    },
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(in crate::cli) enum Destination {
    #[value(alias = "builtin")]
    BuiltIn,
    Redbeat,
}

#[derive(Debug, clap::Args)]
#[command(mut_group("rule", |group| group.required(true)))]
pub(in crate::cli) struct Add {
    /// The entry's name
    pub name: String,
    /// The task's name. A unique suffix is enough, such as send for mail::send
    pub task: String,
    /// Its arguments: an array by position, or an object by name
    #[arg(value_name = "JSON")]
    pub arguments: Option<String>,
    #[command(flatten)]
    pub rule: RuleFlags,
    /// Give each run a tag. This can be repeated
    #[arg(long = "tag", value_name = "TEXT", value_parser = values::non_empty)]
    pub tags: Vec<String>,
    #[command(flatten)]
    pub routing: Routing,
    /// What to do about runs that were missed while no scheduler was running: skip, once, or
    /// the number of runs to catch up on
    #[arg(long, value_name = "POLICY", default_value = "once", value_parser = parse_missed)]
    pub missed: Missed,
    /// Skip a run if the task of the previous run has not finished
    #[arg(long)]
    pub skip_overlap: bool,
    /// Delay each task by a random time up to this
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub jitter: Option<Duration>,
    /// Count the interval from the end of the last run that completed
    #[arg(long, requires = "every")]
    pub from_last_success: bool,
    /// Save the entry as disabled
    #[arg(long)]
    pub disabled: bool,
}

#[derive(Debug, clap::Args)]
pub(in crate::cli) struct Edit {
    /// The entry's name
    pub name: String,
    /// Another task for it. A unique suffix of the name is enough
    pub task: Option<String>,
    /// That task's arguments: an array by position, or an object by name
    #[arg(value_name = "JSON")]
    pub arguments: Option<String>,
    /// Other arguments for the task that it has
    #[arg(long, value_name = "JSON", conflicts_with = "arguments")]
    pub args: Option<String>,
    #[command(flatten)]
    pub rule: RuleFlags,
    /// Replace the tags of its runs. This can be repeated, and an empty one removes them all
    #[arg(long = "tag", value_name = "TEXT")]
    pub tags: Option<Vec<String>>,
    #[command(flatten)]
    pub routing: Routing,
    /// What to do about missed runs: skip, once, or the number of runs to catch up on
    #[arg(long, value_name = "POLICY", value_parser = parse_missed)]
    pub missed: Option<Missed>,
    /// Skip a run if the task of the previous run has not finished
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub skip_overlap: Option<bool>,
    /// Delay each task by a random time up to this. 0 turns that off
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub jitter: Option<Duration>,
    /// Count the interval from the end of the last run that completed
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub from_last_success: Option<bool>,
    /// Disable the entry
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub disabled: Option<bool>,
}

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("rule").args(["every", "cron", "at", "rrule"]))]
pub(in crate::cli) struct RuleFlags {
    /// Fire at this interval
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    every: Option<Duration>,
    /// Fire by a cron expression: five fields, six with the seconds first, or a name such as @daily
    #[arg(long, value_name = "EXPR")]
    cron: Option<String>,
    /// Fire once, at this time. A time without an offset is in the --tz zone
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Fire by an RFC 5545 rule, such as 'FREQ=WEEKLY;INTERVAL=2;BYDAY=TU;BYHOUR=9'
    #[arg(long, value_name = "RULE")]
    rrule: Option<String>,
    /// The time zone, such as Europe/Berlin or -03:00. Without this, a new rule is in UTC
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    pub tz: Option<String>,
}

impl RuleFlags {
    pub fn zone(&self) -> &str {
        self.tz.as_deref().unwrap_or("UTC")
    }

    pub fn timing(&self) -> Option<Timing> {
        let Self { every, cron, at, rrule, .. } = self;
        every
            .map(Timing::Every)
            .or(cron.clone().map(Timing::Cron))
            .or(at.clone().map(Timing::At))
            .or(rrule.clone().map(Timing::Rrule))
    }

    pub fn to_rule(&self) -> Result<Rule> {
        let timing = self.timing().ok_or(Error::new("give --every, --cron, --at or --rrule"))?;
        Ok(timing.into_rule(self.tz.as_deref())?)
    }
}
