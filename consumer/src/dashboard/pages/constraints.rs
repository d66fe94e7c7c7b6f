//! The page that lists the locks, limits and resource groups.

use huey::Result;
use maud::{Markup, html};

use crate::dashboard::action::Action;
use crate::dashboard::buttons::{button, confirm_button};
use crate::dashboard::request::Request;
use crate::dashboard::routes::Page;
use crate::dashboard::widgets::{badge, empty_state, number, table, task_link, text};
use crate::ops::constraints::{self, Constraint, Constraints};

pub(super) fn render(request: &Request) -> Result<Markup> {
    let Constraints { locks, limits, groups } = constraints::list(&request.huey)?;
    Ok(html! {
        div.title { h1 { "Locks & limits" } }
        section.card {
            h2 { "Locks" }
            @if locks.is_empty() { (empty_state("No locks", "A task's lock option keeps two from running at once.")) }
            @else { (table(["Lock", "Owner", "#Waiting", ""], locks.iter().map(|lock| lock_row(request, lock)))) }
        }
        section.card {
            h2 { "Limits" }
            @if limits.is_empty() { (empty_state("No limits", "A task's concurrency and rate options hold across all consumers.")) }
            @else { (table(["Limit", "Allows", "Used", "#Waiting"], limits.iter().map(limit_row))) }
        }
        section.card {
            h2 { "Resource groups" }
            @if groups.is_empty() { (empty_state("No groups", "A group's tasks can all be held while something that they need is away.")) }
            @else { (table(["Group", "State", "#Waiting", ""], groups.iter().map(|group| group_row(request, group)))) }
        }
    })
}

fn lock_row(request: &Request, lock: &Constraint) -> [Markup; 4] {
    let owner = match &lock.owner {
        None => html! { span.faint { "free" } },
        Some(owner) if let Some(id) = constraints::owning_task(lock) => task_link(&id, owner),
        Some(owner) => text(owner),
    };
    let free = html! { @if lock.owner.is_some() { div.actions { (confirm_button(request, "Free", Action::ReleaseLock, &[("name", &lock.name)])) } } };
    [text(&lock.name), owner, number(lock.waiting), free]
}

fn limit_row(limit: &Constraint) -> [Markup; 4] {
    [
        html! { (limit.name) @if let Some(key) = &limit.key { small.faint { "for " (key) } } },
        text(constraints::describe_limit(limit)),
        html! { span.progress { @if let Some(allowed) = limit.limit { progress value=(limit.used) max=(allowed.max(1)) {} } (limit.used) } },
        number(limit.waiting),
    ]
}

fn group_row(request: &Request, group: &Constraint) -> [Markup; 4] {
    let target = [("name", group.name.as_str())];
    let is_held = constraints::is_held(group);
    [
        html! { a href=(Page::Tasks.url([("group", &*group.name)])) { (group.name) } },
        badge(if is_held { "held" } else { "open" }),
        number(group.waiting),
        html! {
            div.actions {
                @if is_held { (button(request, "Release", Action::ReleaseGroup, &target)) }
                @else { (button(request, "Hold", Action::HoldGroup, &target)) }
            }
        },
    ]
}
