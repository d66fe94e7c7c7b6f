//! The commands that work on a storage as a whole: `migrate`, `repair`, `resign` and `copy`.

use huey::Huey;

use super::output::{print_json, print_line, with_progress};
use super::values::{Url, env_var};
use crate::Result;
use crate::ops::storage::{self, Copied, Resigned};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Set up the storage, or upgrade it to the latest format. If interrupted, run it again
    #[command(after_help = "Examples:\n  \
        consumer my_app::huey migrate --engine postgres://admin@db/app\n  \
        consumer my_app::huey migrate --print > migrations/huey.sql")]
    Migrate {
        /// Print the SQL that does this, without connecting to the database
        #[arg(long)]
        print: bool,
    },

    /// Make a damaged file:// storage usable again, by discarding what was written after the damage
    #[command(after_help = "Example:\n  consumer my_app::huey repair")]
    Repair,

    /// Sign all stored data with the first secret, so that the other secrets can be retired
    #[command(after_help = "Example:\n  consumer my_app::huey resign")]
    Resign {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },

    /// Copy tasks, records and schedule entries to another storage. If interrupted, run it again
    #[command(after_help = "Example:\n  consumer my_app::huey copy --to postgres://app@db/app")]
    Copy {
        /// The storage to copy to. It must not hold any data of this instance
        #[arg(long, value_name = "URL", env = env_var("HUEY_COPY_TO"), hide_env_values = true)]
        to: Url,

        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub fn run(self, huey: &Huey) -> Result<()> {
        match self {
            Self::Migrate { print: true } => {
                storage::schema(huey)?.lines().try_for_each(print_line)
            }
            Self::Migrate { print: false } => {
                with_progress(|progress| storage::migrate(huey, progress))?;
                let version = storage::format(huey)?.version();
                print_line(format!("{} is at format {version}", storage::name(huey)))
            }
            Self::Repair => storage::repair(huey)?.iter().try_for_each(print_line),
            Self::Resign { json } => resign(huey, json),
            Self::Copy { to, json } => copy(huey, &to, json),
        }
    }
}

fn resign(huey: &Huey, json: bool) -> Result<()> {
    let result = with_progress(|progress| storage::resign(huey, progress))?;
    if json {
        return print_json(&result);
    }
    let Resigned { resigned, untrusted } = result;
    if untrusted == 0 {
        return print_line(format!("signed {resigned} again"));
    }
    print_line(format!(
        "signed {resigned} again, and left {untrusted} that this instance does not accept"
    ))
}

fn copy(huey: &Huey, to: &Url, json: bool) -> Result<()> {
    let result = with_progress(|progress| storage::copy_to(huey, to.as_str(), progress))?;
    if json {
        return print_json(&result);
    }
    let Copied { tasks, records, entries, other_keys } = result;
    print_line(format!(
        "copied and checked {tasks} tasks, {records} records, {entries} schedule entries \
         and {other_keys} other keys"
    ))
}
