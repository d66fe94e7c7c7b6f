//! The `locks`, `limits` and `groups` commands.

use std::time::Duration;

use huey::Huey;
use huey::internal::{Curb, CurbKind};
use serde_json::json;

use super::output::{Format, confirm};
use super::values::{self, word};
use crate::human::{allowance, number};
use crate::{Error, Result};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// List the locks, or free one
    #[command(
        after_help = "Examples:\n  consumer my_app::huey locks\n  consumer my_app::huey locks release backup"
    )]
    Locks {
        #[command(subcommand)]
        change: Option<Lock>,
        #[command(flatten)]
        format: Format,
    },

    /// List the limits on concurrency and rate, or change one
    #[command(after_help = "Examples:\n  \
        consumer my_app::huey limits set send --concurrency 2 --rate 100\n  \
        consumer my_app::huey limits unset send")]
    Limits {
        #[command(subcommand)]
        change: Option<Limit>,
        #[command(flatten)]
        format: Format,
    },

    /// List the resource groups, or hold or release one
    #[command(after_help = "Example:\n  consumer my_app::huey groups hold payments --for 10m")]
    Groups {
        #[command(subcommand)]
        change: Option<Group>,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(Debug, clap::Subcommand)]
pub(super) enum Lock {
    /// Free a lock, although its owner may still be running
    Release {
        #[arg(value_parser = word)]
        name: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(Debug, clap::Subcommand)]
pub(super) enum Limit {
    /// Replace the numbers that the code has. With 0, no task starts
    #[command(group = clap::ArgGroup::new("number").args(["concurrency", "rate"]).required(true).multiple(true))]
    Set {
        #[command(flatten)]
        which: Which,
        /// How many may run at once
        #[arg(long, value_name = "N")]
        concurrency: Option<u32>,
        /// How many may start in the task's period
        #[arg(long, value_name = "N")]
        rate: Option<u32>,
    },
    /// Go back to the numbers that the code has
    Unset(Which),
    /// Forget the starts that count towards a rate
    Reset(Which),
}

#[derive(Debug, clap::Args)]
pub(super) struct Which {
    /// A task, or the name of a limit that tasks share
    #[arg(value_parser = word)]
    name: String,
    /// The value of the argument that it is limited by
    #[arg(long)]
    key: Option<String>,
}

#[derive(Debug, clap::Subcommand)]
pub(super) enum Group {
    /// Have a group's tasks wait
    Hold {
        #[arg(value_parser = word)]
        name: String,
        /// Only for this long
        #[arg(long = "for", value_name = "DURATION", value_parser = values::positive_duration)]
        time: Option<Duration>,
    },
    /// End every hold on a group
    Release {
        #[arg(value_parser = word)]
        name: String,
    },
}

impl Command {
    pub fn run(self, huey: &Huey) -> Result<()> {
        let of = |kinds: &[CurbKind]| {
            huey.curbs()
                .map(|all| Vec::from_iter(all.into_iter().filter(|it| kinds.contains(&it.kind))))
        };
        match self {
            Self::Locks { change: None, format } => {
                let row = |it: &Curb| {
                    [
                        it.name.clone(),
                        it.owner.clone().unwrap_or("(free)".into()),
                        number(it.waiting),
                    ]
                };
                format.rows(
                    &of(&[CurbKind::Lock])?,
                    "there are no locks",
                    ["LOCK", "OWNER", "WAITING"],
                    row,
                )
            }
            Self::Locks { change: Some(Lock::Release { name, yes }), format } => {
                if let Some(owner) = huey.lock(&name).owner()? {
                    confirm(
                        format!("take the lock {name} from {owner}, which may still be running"),
                        yes,
                    )?;
                }
                let owner = huey.break_lock(&name)?;
                let line = owner
                    .as_ref()
                    .map_or(format!("{name} was free"), |it| format!("took {name} from {it}"));
                format.either(&json!({"lock": name, "owner": owner}), line)
            }
            Self::Limits { change: None, format } => {
                let row = |it: &Curb| {
                    [
                        it.name.clone(),
                        it.key.clone().unwrap_or_default(),
                        allowance(it),
                        number(it.used as u64),
                        number(it.waiting),
                    ]
                };
                let limits = of(&[CurbKind::Concurrency, CurbKind::Rate])?;
                format.rows(
                    &limits,
                    "there are no limits",
                    ["LIMIT", "KEY", "ALLOWS", "USED", "WAITING"],
                    row,
                )
            }
            Self::Limits { change: Some(change), format } => change.run(huey, format),
            Self::Groups { change: None, format } => {
                let row = |it: &Curb| {
                    [
                        it.name.clone(),
                        if it.used > 0 { "held" } else { "open" }.into(),
                        number(it.waiting),
                    ]
                };
                format.rows(
                    &of(&[CurbKind::Group])?,
                    "there are no groups",
                    ["GROUP", "STATE", "WAITING"],
                    row,
                )
            }
            Self::Groups { change: Some(Group::Hold { name, time }), format } => {
                huey.hold_group(&name, time)?;
                format.either(&json!({"group": name, "held": true}), format!("held {name}"))
            }
            Self::Groups { change: Some(Group::Release { name }), format } => {
                let line = if huey.release_group(&name)? {
                    format!("released {name}")
                } else {
                    format!("{name} was not held")
                };
                format.either(&json!({"group": name, "held": false}), line)
            }
        }
    }
}

impl Limit {
    fn run(self, huey: &Huey, format: Format) -> Result<()> {
        let (Self::Set { which: Which { name, key }, .. }
        | Self::Unset(Which { name, key })
        | Self::Reset(Which { name, key })) = &self;
        let is_shared =
            huey.limit_names().contains(name) || huey.curbs()?.iter().any(|it| it.name == *name);
        let name = if is_shared {
            name
        } else {
            huey.registry()
                .resolve(name)
                .map_err(|why| Error::new(format!("no limit has that name, and {why}")))?
                .name
        };
        let limit = key.iter().fold(huey.limit(name), huey::Limit::key);
        match self {
            Self::Set { concurrency, rate, .. } => {
                concurrency.into_iter().try_for_each(|most| limit.set_concurrency(most))?;
                rate.into_iter().try_for_each(|starts| limit.set_rate(starts))?;
            }
            Self::Unset(_) => limit.set_concurrency(None).and_then(|()| limit.set_rate(None))?,
            Self::Reset(_) => limit.reset()?,
        }
        let usage = limit.usage()?;
        let [concurrency, rate] = [usage.concurrency, usage.rate]
            .map(|it| it.map_or("as in the code".into(), |it| it.to_string()));
        format.either(&usage, format!("{name}: concurrency {concurrency}, rate {rate}"))
    }
}
