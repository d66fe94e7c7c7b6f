//! Performs the action that a form asks for, and reports the result on the next page.
//!
//! The result travels in the redirect's URL, as the action's name in `done` and a number in
//! `count`. The URL never carries the message itself, so a crafted link cannot make the dashboard
//! show arbitrary text.

use huey::{Result, Revocation};

use super::action::Action;
use super::request::Request;
use crate::ops::bulk::{self, BulkAction};
use crate::ops::tasks::{self, TaskAction};
use crate::ops::{constraints, queues, schedule};

/// Performs the request's action, and returns the URL to redirect to.
pub(super) fn perform(request: &Request) -> Result<String> {
    let action = request.action()?;
    let count = apply(request, action)?;
    Ok(request.return_url(&[("done", action.name()), ("count", &count.to_string())]))
}

/// Returns the message about the action that redirected to this page, if one did.
pub(super) fn result_message(request: &Request) -> Option<String> {
    let done = request.field("done")?;
    let count: u64 = request.field("count")?.parse().ok()?;
    if count == 0 {
        return Some("Nothing was left to change.".into());
    }
    Some(done.parse::<Action>().ok()?.success_message(count))
}

/// Returns how many things the action changed.
fn apply(request: &Request, action: Action) -> Result<u64> {
    let huey = &request.huey;
    let name = || request.required_field("name");
    match action {
        Action::Retry => apply_to_task(request, TaskAction::Retry),
        Action::Revoke => apply_to_task(request, TaskAction::Revoke),
        Action::Restore => apply_to_task(request, TaskAction::Restore),
        Action::RetryAll => apply_to_selection(request, BulkAction::Retry),
        Action::RevokeAll => apply_to_selection(request, BulkAction::Revoke),
        Action::Purge => apply_to_selection(request, BulkAction::Delete),
        Action::RevokeName => {
            tasks::revoke_name(huey, name()?, Revocation::UntilRestored).map(|()| 1)
        }
        Action::RestoreName => tasks::restore_name(huey, name()?).map(u64::from),
        Action::PauseQueue => queues::pause(huey, name()?).map(|()| 1),
        Action::ResumeQueue => queues::resume(huey, name()?).map(u64::from),
        Action::EnableEntry => schedule::enable(huey, name()?).map(|()| 1),
        Action::DisableEntry => schedule::disable(huey, name()?).map(|()| 1),
        Action::RunEntry => schedule::run_now(huey, name()?).map(|_| 1),
        Action::HoldGroup => constraints::hold_group(huey, name()?, None).map(|()| 1),
        Action::ReleaseGroup => constraints::release_group(huey, name()?).map(u64::from),
        Action::ReleaseLock => Ok(constraints::release_lock(huey, name()?)?.is_some().into()),
    }
}

fn apply_to_task(request: &Request, action: TaskAction) -> Result<u64> {
    tasks::apply(&request.huey, request.required_field("id")?, action).map(u64::from)
}

fn apply_to_selection(request: &Request, action: BulkAction) -> Result<u64> {
    let selection = request.selection(action.default_states())?;
    bulk::apply(&request.huey, &selection, action, |_| {})
}
