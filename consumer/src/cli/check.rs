//! The `doctor` and `health` commands. Their exit status is their verdict.

use std::process::ExitCode;

use huey::Huey;
use serde_json::json;

use super::output::{Format, json, say};
use crate::{Error, Result, doctor, identity};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Look for what keeps tasks from running, and say what to do. Fails if there is anything
    #[command(after_help = "Example:\n  consumer my_app::huey doctor")]
    Doctor(Format),

    /// Fail unless the storage answers and no consumer is stalled, for a container's probe
    #[command(
        after_help = "Example:\n  HEALTHCHECK CMD [\"my-app-consumer\", \"health\", \"--local\"]"
    )]
    Health {
        /// Look only at this host's consumers, and fail unless one has a lease
        #[arg(long)]
        local: bool,
        #[command(flatten)]
        format: Format,
    },
}

impl Command {
    pub fn run(self, huey: &Huey) -> Result<ExitCode> {
        let is_well = match self {
            Self::Doctor(format) => {
                let findings = doctor::examine(huey)?;
                for finding in &findings {
                    if format.json {
                        json(finding)?;
                        continue;
                    }
                    let verdict = if finding.ok { "ok" } else { "PROBLEM" };
                    say(format_args!("{verdict:<8}{:<12}{}", finding.check, finding.detail))?;
                    finding
                        .remedy
                        .iter()
                        .try_for_each(|it| say(format_args!("{:<20}remedy: {it}", "")))?;
                }
                findings.iter().all(|finding| finding.ok)
            }
            Self::Health { local, format } => {
                let (mut consumers, host) = (huey.consumers()?, identity::host());
                let count = consumers.len();
                consumers.retain(|consumer| !local || consumer.host == host);
                if local && consumers.is_empty() {
                    return Err(Error::new(format!("no consumer on {host} has a lease")));
                }
                if let Some(stall) = doctor::without_progress(&consumers).pop() {
                    return Err(Error::new(stall.detail));
                }
                format.either(&json!({"ok": true, "consumers": count}), "ok").map(|()| true)?
            }
        };
        Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
