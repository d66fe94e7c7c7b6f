//! The changes that a page can make, and what is said afterwards.

use huey::internal::Action;
use huey::{Error, Result, Revocation, Revoked, TaskState};

use super::view::View;
use crate::human::counted;
use crate::listing::{Selection, UNFINISHED, UNSTARTED};

/// What a change to many tasks does, and to which.
pub(super) fn bulk(view: &View) -> Result<Option<(Action, Selection)>> {
    let (action, usual) = match view.need("do")? {
        "retry-all" => (Action::Retry, &[TaskState::Failed][..]),
        "revoke-all" => (Action::Revoke, UNFINISHED),
        "purge" => (Action::Purge, UNSTARTED),
        _ => return Ok(None),
    };
    Ok(Some((action, view.selection(usual)?)))
}

/// Returns where to go next.
pub(super) fn carry_out(view: &View) -> Result<String> {
    let (huey, action) = (view.huey(), view.need("do")?);
    let (task, name) = (|| view.need("id").map(|id| huey.handle::<()>(id)), || view.need("name"));
    let count = match (bulk(view)?, action) {
        (Some((action, selection)), _) => selection.act(huey, action, &mut drop)?,
        (_, "retry") => task()?.retry()?.into(),
        (_, "revoke") => (task()?.revoke()? != Revoked::Unaffected).into(),
        (_, "restore") => task()?.restore()?.into(),
        (_, "revoke-name") => huey.revoke(name()?, Revocation::UntilRestored).map(|()| 1)?,
        (_, "restore-name") => huey.restore(name()?)?.into(),
        (_, "pause") => huey.pause(name()?).map(|()| 1)?,
        (_, "resume") => huey.resume(name()?)?.into(),
        (_, "enable") => huey.schedule().enable(name()?).map(|()| 1)?,
        (_, "disable") => huey.schedule().disable(name()?).map(|()| 1)?,
        (_, "run") => huey.schedule().run_now::<()>(name()?).map(|_| 1)?,
        (_, "hold") => huey.hold_group(name()?, None).map(|()| 1)?,
        (_, "release") => huey.release_group(name()?)?.into(),
        (_, "unlock") => huey.break_lock(name()?)?.is_some().into(),
        _ => return Err(Error::Invalid(format!("{action:?} is not a change"))),
    };
    Ok(view.back(&[("done", action), ("count", &count.to_string())]))
}

/// Only these sentences can appear, so that a link cannot put words in the dashboard's mouth.
pub(super) fn word_of(view: &View) -> Option<String> {
    let count: u64 = view.get("count")?.parse().ok()?;
    let tasks = counted(count, "task");
    Some(match view.get("done")? {
        _ if count == 0 => "Nothing was left to change.".into(),
        "retry" | "retry-all" | "restore" | "run" => format!("Enqueued {tasks}."),
        "revoke" | "revoke-all" => format!("Revoked {tasks}."),
        "purge" => format!("Deleted {tasks}."),
        "revoke-name" => "Tasks of that name will end as revoked.".into(),
        "restore-name" => "Tasks of that name may run again.".into(),
        "pause" => "The queue is paused.".into(),
        "resume" => "The queue is served again.".into(),
        "enable" => "The entry is enabled.".into(),
        "disable" => "The entry is disabled.".into(),
        "hold" => "The group is held.".into(),
        "release" => "The group is released.".into(),
        "unlock" => "The lock is free.".into(),
        _ => return None,
    })
}
