//! Operations on the constraints that make tasks wait: locks, limits and resource groups.

use std::time::{Duration, SystemTime};

use huey::internal::Core;
use huey::internal::util::{guard_start, options_in};
pub(crate) use huey::internal::{Constraint, ConstraintKind};
use huey::{Error, Huey, Record, Result, Usage};

use super::registry;
use crate::human::{number, relative, span, time};

/// The constraints that are holding tasks back, or could.
#[derive(Debug, Default)]
pub(crate) struct Constraints {
    pub locks: Vec<Constraint>,
    /// The concurrency limits, and then the rate limits.
    pub limits: Vec<Constraint>,
    pub groups: Vec<Constraint>,
}

pub(crate) fn list(huey: &Huey) -> Result<Constraints> {
    let mut constraints = Constraints::default();
    for constraint in list_all(huey)? {
        match constraint.kind {
            ConstraintKind::Lock => constraints.locks.push(constraint),
            ConstraintKind::Concurrency | ConstraintKind::Rate => {
                constraints.limits.push(constraint);
            }
            ConstraintKind::Group => constraints.groups.push(constraint),
        }
    }
    Ok(constraints)
}

fn list_all(huey: &Huey) -> Result<Vec<Constraint>> {
    huey.constraints()
}

/// Returns the limits of 0 and the held groups for which tasks are waiting.
pub(crate) fn stopping(huey: &Huey) -> Result<Vec<Constraint>> {
    huey.stopping_constraints()
}

/// Returns a constraint's name together with its key, as in `send for tenant-7`.
pub(crate) fn full_name(constraint: &Constraint) -> String {
    match &constraint.key {
        Some(key) => format!("{} for {key}", constraint.name),
        None => constraint.name.clone(),
    }
}

/// Who holds a lock.
pub(crate) struct LockOwner {
    /// The task, unless a [`LockGuard`](huey::LockGuard) holds the lock.
    pub task: Option<Record>,
    pub since: Option<SystemTime>,
}

pub(crate) fn describe_owner(huey: &Huey, owner: &str) -> Result<LockOwner> {
    if let Some(since) = guard_start(owner) {
        return Ok(LockOwner { task: None, since: Some(since) });
    }
    let task = huey.record(owner)?;
    Ok(LockOwner { since: task.as_ref().and_then(|task| task.started), task })
}

/// Returns the holder of the lock with this name, or `None` if it is free.
pub(crate) fn lock_owner(huey: &Huey, name: &str) -> Result<Option<String>> {
    huey.lock(name).owner()
}

/// Frees a lock and returns who held it. The holder is not told, and may still be running.
///
/// If `seen_owner` is given and someone else holds the lock by now, this refuses.
pub(crate) fn release_lock(
    huey: &Huey,
    name: &str,
    seen_owner: Option<&str>,
) -> Result<Option<String>> {
    let Some(owner) = lock_owner(huey, name)? else { return Ok(None) };
    if let Some(seen) = seen_owner.filter(|seen| *seen != owner) {
        return Err(Error::Invalid(format!(
            "the lock {name} has passed from {seen} to {owner}, so it was not freed"
        )));
    }
    huey.break_lock(name, &owner)?;
    Ok(Some(owner))
}

/// Describes what a limit allows, as in `2 at once` or `100 per 1 min (changed)`.
pub(crate) fn describe_limit(limit: &Constraint) -> String {
    let allowed = limit.limit.map_or("?".into(), |allowed| number(allowed.into()));
    let period = match limit.kind {
        ConstraintKind::Rate => format!("per {}", limit.period.map_or("period".into(), span)),
        _ => "at once".into(),
    };
    let note = if limit.is_set { " (changed)" } else { "" };
    format!("{allowed} {period}{note}")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LimitChange {
    /// Overrides the numbers in the code. A number that is `None` stays as it is.
    Set { concurrency: Option<u32>, rate: Option<u32> },
    /// Overrides only the concurrency, or with `None` removes that override.
    Concurrency(Option<u32>),
    /// The same for the rate.
    Rate(Option<u32>),
    /// Removes both overrides.
    Unset,
    /// Forgets the starts that count towards the rate.
    Reset,
}

/// Expands a limit's name, which is either one that tasks share or a task's own name.
pub(crate) fn resolve_limit_name(huey: &Huey, name: &str) -> Result<String> {
    let is_exact = huey.shared_limit_names().iter().any(|shared| shared == name)
        || list_all(huey)?.iter().any(|constraint| constraint.name == name);
    if is_exact {
        return Ok(name.into());
    }
    match registry::resolve(huey, name) {
        Ok(task) => Ok(task.into()),
        Err(error) => Err(Error::Invalid(format!("no limit has that name, and {error}"))),
    }
}

/// Changes the limit with this full name, and returns its usage afterwards. For a limit that
/// applies to each value of an argument, `key` is that value.
pub(crate) fn change_limit(
    huey: &Huey,
    name: &str,
    key: Option<&str>,
    change: LimitChange,
) -> Result<Usage> {
    let sets_a_number = matches!(
        change,
        LimitChange::Set { .. } | LimitChange::Concurrency(Some(_)) | LimitChange::Rate(Some(_))
    );
    if sets_a_number
        && key.is_none()
        && let Some(parameter) = limited_by(huey, name)
    {
        return Err(Error::Invalid(format!(
            "{name} has a limit for each {parameter}, so say which with --key"
        )));
    }
    let mut limit = huey.limit(name);
    if let Some(key) = key {
        limit = limit.key(key);
    }
    match change {
        LimitChange::Set { concurrency, rate } => {
            if let Some(concurrency) = concurrency {
                limit.set_concurrency(concurrency)?;
            }
            if let Some(rate) = rate {
                limit.set_rate(rate)?;
            }
        }
        LimitChange::Concurrency(number) => limit.set_concurrency(number)?,
        LimitChange::Rate(number) => limit.set_rate(number)?,
        LimitChange::Unset => {
            limit.set_concurrency(None)?;
            limit.set_rate(None)?;
        }
        LimitChange::Reset => limit.reset()?,
    }
    limit.usage()
}

/// Returns the parameter by which a limit is divided, if every task with that limit has one.
fn limited_by(huey: &Huey, name: &str) -> Option<String> {
    let mut parameter = None;
    for task in registry::names(huey) {
        let options = options_in(&registry::declaration(huey, task)?.options);
        let text = |option| options.get(option).and_then(|value| value.as_str());
        if text("limit").unwrap_or(task) == name {
            parameter = Some(text("limit_by")?.to_owned());
        }
    }
    parameter
}

pub(crate) fn is_held(group: &Constraint) -> bool {
    group.used > 0
}

/// Says when the holds on a group end.
pub(crate) fn describe_hold(group: &Constraint) -> String {
    match group.until {
        Some(until) => format!("until {} ({})", time(until), relative(until)),
        None => "until it is released".into(),
    }
}

/// Makes a group's tasks wait for `duration`, or until the group is released.
pub(crate) fn hold_group(huey: &Huey, name: &str, duration: Option<Duration>) -> Result<()> {
    huey.hold_group(name, duration)
}

/// Ends every hold on a group. Returns whether it was held.
pub(crate) fn release_group(huey: &Huey, name: &str) -> Result<bool> {
    huey.release_group(name)
}
