//! The `locks`, `limits` and `groups` commands.

use std::collections::BTreeMap;
use std::time::Duration;

use huey::Huey;
use serde_json::json;

use super::output::{Format, ask_to_proceed};
use super::values::{self, non_empty};
use crate::Result;
use crate::human::{number, relative};
use crate::ops::constraints::{self, Constraint, LimitChange};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// List the locks, or free one
    #[command(
        after_help = "Examples:\n  consumer my_app::huey locks\n  consumer my_app::huey locks release backup"
    )]
    Locks {
        #[command(subcommand)]
        change: Option<LockCommand>,
        #[command(flatten)]
        format: Format,
    },

    /// List the concurrency and rate limits, or change one
    #[command(after_help = "Examples:\n  \
        consumer my_app::huey limits set send --concurrency 2 --rate 100\n  \
        consumer my_app::huey limits unset send")]
    Limits {
        #[command(subcommand)]
        change: Option<LimitCommand>,
        #[command(flatten)]
        format: Format,
    },

    /// List the resource groups, or hold or release one
    #[command(after_help = "Example:\n  consumer my_app::huey groups hold payments --for 10m")]
    Groups {
        #[command(subcommand)]
        change: Option<GroupCommand>,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Debug, clap::Subcommand)]
pub(super) enum LockCommand {
    /// Free a lock, even though its owner may still be running
    Release {
        /// The lock's name
        #[arg(value_parser = non_empty)]
        name: String,
        /// Do not ask for confirmation
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(Debug, clap::Subcommand)]
pub(super) enum LimitCommand {
    /// Override the limit that is set in the code. With 0, no task starts
    #[command(group = clap::ArgGroup::new("number").args(["concurrency", "rate"]).required(true).multiple(true))]
    Set {
        #[command(flatten)]
        limit: LimitName,
        /// How many tasks may run at once
        #[arg(long, value_name = "N")]
        concurrency: Option<u32>,
        /// How many tasks may start in each period. The period stays as it is in the code
        #[arg(long, value_name = "N")]
        rate: Option<u32>,
    },
    /// Remove the override, so that the limit in the code applies again
    Unset(LimitName),
    /// Forget the recent starts that count towards a rate limit
    Reset(LimitName),
}

#[derive(Debug, clap::Args)]
pub(super) struct LimitName {
    /// A task's name, or the name of a limit that several tasks share
    #[arg(value_parser = non_empty)]
    name: String,
    /// For a task with limit_by: the value of that argument
    #[arg(long)]
    key: Option<String>,
}

#[derive(Debug, clap::Subcommand)]
pub(super) enum GroupCommand {
    /// Make a group's tasks wait until the group is released
    Hold {
        /// The group's name
        #[arg(value_parser = non_empty)]
        name: String,
        /// End the hold after this long
        #[arg(long = "for", value_name = "DURATION", value_parser = values::positive_duration)]
        time: Option<Duration>,
    },
    /// End every hold on a group
    Release {
        /// The group's name
        #[arg(value_parser = non_empty)]
        name: String,
    },
}

impl Command {
    pub fn run(self, huey: &Huey) -> Result<()> {
        match self {
            Self::Locks { change: None, format } => {
                let locks = constraints::list(huey)?.locks;
                let header = ["LOCK", "OWNER", "WAITING", "OWNER'S TASK", "TAKEN"];
                let mut rows = BTreeMap::new();
                for lock in &locks {
                    rows.insert(&lock.name, lock_row(huey, lock)?);
                }
                format.print_list(&locks, "there are no locks", header, |lock| {
                    rows[&lock.name].clone()
                })
            }
            Self::Limits { change: None, format } => {
                let limits = constraints::list(huey)?.limits;
                let header = ["LIMIT", "KEY", "ALLOWS", "USED", "WAITING"];
                format.print_list(&limits, "there are no limits", header, limit_row)
            }
            Self::Groups { change: None, format } => {
                let groups = constraints::list(huey)?.groups;
                let header = ["GROUP", "STATE", "WAITING", "HELD"];
                format.print_list(&groups, "there are no groups", header, group_row)
            }
            Self::Locks { change: Some(change), format } => change.run(huey, format),
            Self::Limits { change: Some(change), format } => change.run(huey, format),
            Self::Groups { change: Some(change), format } => change.run(huey, format),
        }
    }
}

impl LockCommand {
    fn run(self, huey: &Huey, format: Format) -> Result<()> {
        let Self::Release { name, yes } = self;
        let seen_owner = if yes { None } else { constraints::lock_owner(huey, &name)? };
        if let Some(owner) = &seen_owner {
            ask_to_proceed(format!(
                "take the lock {name} from {owner}, which may still be running"
            ))?;
        }
        // Without --yes, a lock that was free is left alone, even if it has been taken since.
        let is_agreed = yes || seen_owner.is_some();
        let owner = if is_agreed {
            constraints::release_lock(huey, &name, seen_owner.as_deref())?
        } else {
            None
        };
        let text = match &owner {
            Some(owner) => format!("took {name} from {owner}"),
            None => format!("{name} was free"),
        };
        format.print(&json!({"lock": name, "owner": owner}), text)
    }
}

impl LimitCommand {
    fn run(self, huey: &Huey, format: Format) -> Result<()> {
        let (limit, change) = match self {
            Self::Set { limit, concurrency, rate } => {
                (limit, LimitChange::Set { concurrency, rate })
            }
            Self::Unset(limit) => (limit, LimitChange::Unset),
            Self::Reset(limit) => (limit, LimitChange::Reset),
        };
        let name = constraints::resolve_limit_name(huey, &limit.name)?;
        let usage = constraints::change_limit(huey, &name, limit.key.as_deref(), change)?;
        let concurrency = describe_override(usage.concurrency);
        let rate = describe_override(usage.rate);
        format.print(&usage, format!("{name}: concurrency {concurrency}, rate {rate}"))
    }
}

impl GroupCommand {
    fn run(self, huey: &Huey, format: Format) -> Result<()> {
        match self {
            Self::Hold { name, time } => {
                constraints::hold_group(huey, &name, time)?;
                format.print(&json!({"group": name, "held": true}), format!("held {name}"))
            }
            Self::Release { name } => {
                let text = if constraints::release_group(huey, &name)? {
                    format!("released {name}")
                } else {
                    format!("{name} was not held")
                };
                format.print(&json!({"group": name, "held": false}), text)
            }
        }
    }
}

fn describe_override(value: Option<u32>) -> String {
    value.map_or("as in the code".into(), |value| value.to_string())
}

fn lock_row(huey: &Huey, lock: &Constraint) -> Result<[String; 5]> {
    let owner =
        lock.owner.as_deref().map(|owner| constraints::describe_owner(huey, owner)).transpose()?;
    let since = owner.as_ref().and_then(|owner| owner.since).map(relative);
    let task = owner.and_then(|owner| owner.task).map(|record| record.task);
    Ok([
        lock.name.clone(),
        lock.owner.clone().unwrap_or("(free)".into()),
        number(lock.waiting),
        task.unwrap_or_default(),
        since.unwrap_or_default(),
    ])
}

fn limit_row(limit: &Constraint) -> [String; 5] {
    [
        limit.name.clone(),
        limit.key.clone().unwrap_or_default(),
        constraints::describe_limit(limit),
        number(limit.used as u64),
        number(limit.waiting),
    ]
}

fn group_row(group: &Constraint) -> [String; 4] {
    let is_held = constraints::is_held(group);
    let (state, until) =
        if is_held { ("held", constraints::describe_hold(group)) } else { ("open", String::new()) };
    [group.name.clone(), state.into(), number(group.waiting), until]
}
