//! The page that lists the locks, limits and resource groups.

use huey::Result;
use maud::{Markup, html};

use crate::dashboard::action::Action;
use crate::dashboard::buttons::{button, confirm_button, form};
use crate::dashboard::request::Request;
use crate::dashboard::routes::Page;
use crate::dashboard::widgets::{
    badge, empty_state, number, relative_time, table, task_link, text,
};
use crate::ops::constraints::{self, Constraint, ConstraintKind, Constraints, LockOwner};

pub(super) fn render(request: &Request) -> Result<Markup> {
    let Constraints { locks, limits, groups } = constraints::list(&request.huey)?;
    let lock_rows = locks.iter().map(|lock| lock_row(request, lock)).collect::<Result<Vec<_>>>()?;
    Ok(html! {
        div.title { h1 { "Locks & limits" } }
        section.card {
            h2 { "Locks" }
            @if locks.is_empty() { (empty_state("No locks", "A task's lock option keeps two from running at once.")) }
            @else { (table(["Lock", "Owner", "Taken", "#Waiting", ""], lock_rows)) }
        }
        section.card {
            h2 { "Limits" }
            @if limits.is_empty() { (empty_state("No limits", "A task's concurrency and rate options hold across all consumers.")) }
            @else { (table(["Limit", "Allows", "Used", "#Waiting", ""], limits.iter().map(|limit| limit_row(request, limit)))) }
        }
        section.card {
            h2 { "Resource groups" }
            @if groups.is_empty() { (empty_state("No groups", "A group's tasks can all be held while something that they need is away.")) }
            @else { (table(["Group", "State", "#Waiting", ""], groups.iter().map(|group| group_row(request, group)))) }
        }
    })
}

fn lock_row(request: &Request, lock: &Constraint) -> Result<[Markup; 5]> {
    let Some(owner) = &lock.owner else {
        return Ok([
            text(&lock.name),
            html! { span.faint { "free" } },
            html! {},
            number(lock.waiting),
            html! {},
        ]);
    };
    let LockOwner { task, since } = constraints::describe_owner(&request.huey, owner)?;
    Ok([
        text(&lock.name),
        html! { span { @if let Some(task) = task { (task_link(&task.id, &task.task)) small.faint { (owner) } } @else { (owner) } } },
        since.map(relative_time).unwrap_or_default(),
        number(lock.waiting),
        html! { div.actions { (confirm_button(request, "Free", Action::ReleaseLock, &[("name", &lock.name), ("owner", owner)])) } },
    ])
}

fn limit_row(request: &Request, limit: &Constraint) -> [Markup; 5] {
    let kind = if limit.kind == ConstraintKind::Rate { "rate" } else { "concurrency" };
    let mut target = vec![("name", limit.name.as_str()), ("kind", kind)];
    target.extend(limit.key.as_deref().map(|key| ("key", key)));
    let controls = html! {
        input.short type="number" name="number" min="0" max=(u32::MAX) required aria-label={ "A new " (kind) " for " (constraints::full_name(limit)) };
        button { "Set" }
    };
    [
        html! { (limit.name) @if let Some(key) = &limit.key { small.faint { "for " (key) } } },
        html! { span.alarm[limit.limit == Some(0)] { (constraints::describe_limit(limit)) } },
        html! { span.progress { @if let Some(allowed) = limit.limit { progress value=(limit.used) max=(allowed.max(1)) {} } (limit.used) } },
        number(limit.waiting),
        html! {
            @if limit.can_be_changed {
                div.actions {
                    @if limit.is_set { (button(request, "Unset", Action::UnsetLimit, &target)) }
                    (form(request, Action::SetLimit, &target, &request.current_url(), controls))
                }
            }
        },
    ]
}

fn group_row(request: &Request, group: &Constraint) -> [Markup; 4] {
    let target = [("name", group.name.as_str())];
    let is_held = constraints::is_held(group);
    let controls = html! {
        input.short name="for" placeholder="for 10m" aria-label={ "How long to hold " (group.name) ", or empty for until it is released" };
        button { "Hold" }
    };
    [
        html! { a href=(Page::Tasks.url([("group", &*group.name)])) { (group.name) } },
        html! { span { @if is_held { (badge("held")) " " (constraints::describe_hold(group)) } @else { (badge("open")) } } },
        number(group.waiting),
        html! {
            div.actions {
                @if is_held { (button(request, "Release", Action::ReleaseGroup, &target)) }
                @else { (form(request, Action::HoldGroup, &target, &request.current_url(), controls)) }
            }
        },
    ]
}
