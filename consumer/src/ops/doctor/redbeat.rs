//! The check of the entries that Celery RedBeat keeps.

use huey::internal::Core;
use huey::{Huey, RedBeat, Result};

use super::finding::{Check, Finding};
use crate::human::number;

/// Gives the problems, or else one finding that counts the entries.
pub(crate) fn check(huey: &Huey, redbeat: &RedBeat) -> Vec<Finding> {
    findings(huey, redbeat).unwrap_or_else(|error| {
        vec![Finding::problem(
            Check::RedBeat,
            error.to_string(),
            "check the --redbeat flags, and that RedBeat's Redis is running",
        )]
    })
}

fn findings(huey: &Huey, redbeat: &RedBeat) -> Result<Vec<Finding>> {
    let scheduler = huey.redbeat_scheduler(redbeat)?;
    let entries = scheduler.entries("", "", usize::MAX)?;
    let enabled = Vec::from_iter(entries.iter().filter(|entry| entry.enabled));
    let errors = Vec::from_iter(enabled.iter().filter_map(|entry| entry.error.as_ref()));
    let mut findings = Vec::new();
    if let Some(first) = errors.first() {
        let detail =
            format!("{} of its entries cannot fire, such as {first}", number(errors.len() as u64));
        findings.push(Finding::problem(
            Check::RedBeat,
            detail,
            "mend or disable them; `schedule list` shows each",
        ));
    }
    if let Some(entry) = enabled.iter().find(|entry| entry.next_run.is_some())
        && !scheduler.has_scheduler()?
    {
        let detail = format!(
            "entries such as {} do not fire, since nothing holds RedBeat's lock",
            entry.name
        );
        findings.push(Finding::problem(Check::RedBeat, detail, "run a consumer with --redbeat"));
    }
    if findings.is_empty() {
        let [all, enabled] = [entries.len(), enabled.len()].map(|count| number(count as u64));
        findings.push(Finding::ok(
            Check::RedBeat,
            format!("{enabled} of its {all} entries are enabled"),
        ));
    }
    Ok(findings)
}
