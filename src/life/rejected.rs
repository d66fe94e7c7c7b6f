//! Commits endings, and fails the tasks whose ending the storage does not accept. The usual cause is
//! a result that is larger than the server allows.

use huey_storage::{Error, Op};

use super::{Ending, Opened, Report, Settled, Tidings, settle_once};
use crate::link::Again;
use crate::{Failure, FailureKind, Huey, Progress, Result};

/// Commits endings, for as long as `again` agrees to try. What listeners are to hear of them is
/// passed to `tell`. An ending is returned as rejected only if its task could not be failed either.
pub fn settle(
    huey: &Huey,
    endings: Vec<Ending>,
    report: Report<'_>,
    again: &mut Again<'_>,
    tell: &mut dyn FnMut(Tidings),
) -> Result<Settled> {
    let mut settled = settle_once(huey, endings, again, tell)?;
    'endings: for (ending, error) in std::mem::take(&mut settled.rejected) {
        for failure in failures(huey, &ending, &error, report) {
            let failed = settle_once(huey, vec![failure], again, tell)?;
            if failed.rejected.is_empty() {
                settled.applied += failed.applied;
                settled.samples.extend(failed.samples);
                continue 'endings;
            }
        }
        settled.rejected.push((ending, error));
    }
    Ok(settled)
}

/// The endings to try in place of a rejected one, in order.
fn failures(huey: &Huey, rejected: &Ending, error: &Error, report: Report<'_>) -> Vec<Ending> {
    // An ending that only moves its task has nothing in it that could be too large.
    let id = rejected.id();
    if !rejected.txn.ops().iter().any(|op| matches!(op, Op::Remove { id: own } if own == id)) {
        return Vec::new();
    }
    let found = huey.link().find(id);
    let found = found.inspect_err(|error| tracing::warn!(id, %error, "cannot read a task"));
    let Ok(stored) = found else { return Vec::new() };
    let Some(stored) = stored.filter(|stored| Some(stored.token) == rejected.token()) else {
        // The claim is lost, so nothing is left to commit.
        return vec![Ending { is_committed: true, ..Ending::default() }];
    };
    let fail = |task: &Opened, message: String| {
        let failure = Failure::new(FailureKind::Error, message);
        let mut ending =
            task.close(huey, Report { started: rejected.started, ..report }, Err(failure));
        ending.txn = ending.txn.delete(Progress::key(&task.stored));
        ending
    };
    let (mut task, _) = Opened::new(huey, stored);
    let whole = fail(&task, format!("the storage refused its outcome: {error}"));
    // A record includes the task's message, which may itself be what is too large.
    task.stored.task.body.clear();
    let bare = fail(&task, format!("the storage refused its outcome and its arguments: {error}"));
    vec![whole, bare]
}
