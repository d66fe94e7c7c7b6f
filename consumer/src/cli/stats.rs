//! The `stats` command.

use huey::Huey;

use super::output::say;
use crate::Result;

pub(super) fn run(huey: &Huey, json: bool) -> Result<()> {
    let stats = huey.stats()?;
    if json {
        return super::output::json(&stats);
    }
    let row = |name: &str, count: u64| say(format_args!("{name:<20} {count:>10}"));
    row("pending", stats.pending)?;
    for (queue, count) in &stats.queues {
        row(&format!("  in {queue}"), *count)?;
    }
    if stats.set_aside > 0 {
        row("  set aside", stats.set_aside)?;
    }
    row("scheduled", stats.scheduled)?;
    row("waiting", stats.waiting)?;
    row("running", stats.running)?;
    row("completed", stats.completed)?;
    row("failed", stats.failed)?;
    row("rejected", stats.rejected)?;
    row("revoked", stats.revoked)?;
    row("expired", stats.expired)?;
    row("cancelled", stats.cancelled)
}
