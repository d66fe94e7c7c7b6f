//! The commands that work on a storage as a whole: `migrate`, `repair`, `resign` and `copy`.

use huey::Huey;
use huey::internal::{Copied, Resigned};

use super::output::{self, say, with_progress};
use super::values::Url;
use super::values::variable;
use crate::{Error, Result};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Set the storage up, also one with ?ddl=off
    #[command(after_help = "Examples:\n  \
        consumer my_app::huey migrate --engine postgres://admin@db/app\n  \
        consumer my_app::huey migrate --print > migrations/huey.sql")]
    Migrate {
        /// Print the SQL that sets a new database up, and connect to nothing
        #[arg(long)]
        print: bool,
    },

    /// Make a damaged file:// storage usable again, by giving up what was written after the damage
    #[command(after_help = "Example:\n  consumer my_app::huey repair")]
    Repair,

    /// Sign what is stored with the first secret, so that the others can be retired
    #[command(after_help = "Example:\n  consumer my_app::huey resign")]
    Resign {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },

    /// Copy tasks, records and schedule entries to another storage. If cut short, run it again
    #[command(after_help = "Example:\n  consumer my_app::huey copy --to postgres://app@db/app")]
    Copy {
        /// The storage to fill. It must hold nothing of this instance
        #[arg(long, value_name = "URL", env = variable("HUEY_COPY_TO"), hide_env_values = true)]
        to: Url,

        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub fn run(self, huey: &Huey) -> Result<()> {
        let storage = huey.link().storage();
        match self {
            Self::Migrate { print: true } => {
                let no_sql =
                    || Error::new(format!("{storage} is not an SQL database, and has no schema"));
                storage.sql().ok_or_else(no_sql)?.set_up().lines().try_for_each(say)
            }
            Self::Migrate { print: false } => {
                huey.migrate()?;
                say(format!("{storage} is at format {}", huey::storage::FORMAT))
            }
            Self::Repair => {
                let other =
                    || Error::new(format!("only a file:// storage can be repaired, not {storage}"));
                storage.repair().ok_or_else(other)??.iter().try_for_each(say)
            }
            Self::Resign { json } => match with_progress(|observer| huey.resign(observer))? {
                done if json => output::json(&done),
                Resigned { resigned, untrusted: 0 } => say(format!("signed {resigned} again")),
                Resigned { resigned, untrusted } => say(format!(
                    "signed {resigned} again, and left {untrusted} that this instance does not accept"
                )),
            },
            Self::Copy { to, .. } if to.as_str().to_lowercase().starts_with("memory:") => {
                Err(Error::new("a copy in memory:// would be gone when this command ends"))
            }
            Self::Copy { to, json } => {
                match with_progress(|observer| huey.copy_to(to.as_str(), observer))? {
                    done if json => output::json(&done),
                    Copied { tasks, records, entries, other_keys } => say(format!(
                        "copied and checked {tasks} tasks, {records} records, {entries} schedule entries \
                     and {other_keys} other keys"
                    )),
                }
            }
        }
    }
}
