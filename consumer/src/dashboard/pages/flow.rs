//! Locks, limits and resource groups.

use huey::Result;
use huey::internal::{Curb, CurbKind};
use maud::{Markup, html};

use crate::dashboard::layout::{badge, empty, number, table, task_link, text};
use crate::dashboard::view::{View, link};
use crate::human::allowance;

pub(super) fn render(view: &View) -> Result<Markup> {
    let curbs = view.huey().curbs()?;
    let of =
        |kinds: &[CurbKind]| Vec::from_iter(curbs.iter().filter(|it| kinds.contains(&it.kind)));
    let (locks, groups) = (of(&[CurbKind::Lock]), of(&[CurbKind::Group]));
    let limits = of(&[CurbKind::Concurrency, CurbKind::Rate]);
    Ok(html! {
        div.title { h1 { "Locks & limits" } }
        section.card {
            h2 { "Locks" }
            @if locks.is_empty() { (empty("No locks", "A task's lock option keeps two from running at once.")) }
            @else { (table(["Lock", "Owner", "#Waiting", ""], locks.iter().map(|it| lock(view, it)))) }
        }
        section.card {
            h2 { "Limits" }
            @if limits.is_empty() { (empty("No limits", "A task's concurrency and rate options hold across all consumers.")) }
            @else { (table(["Limit", "Allows", "Used", "#Waiting"], limits.iter().map(|it| limit(it)))) }
        }
        section.card {
            h2 { "Resource groups" }
            @if groups.is_empty() { (empty("No groups", "A group's tasks can all be held while something that they need is away.")) }
            @else { (table(["Group", "State", "#Waiting", ""], groups.iter().map(|it| group(view, it)))) }
        }
    })
}

fn lock(view: &View, lock: &Curb) -> [Markup; 4] {
    let owner = match lock.owner.as_deref() {
        None => html! { span.faint { "free" } },
        Some(guard) if guard.starts_with("process ") => text(guard),
        Some(id) => task_link(&id.into(), id),
    };
    let free = html! { @if lock.owner.is_some() { div.actions { (view.ask("Free", "unlock", &[("name", &lock.name)])) } } };
    [text(&lock.name), owner, number(lock.waiting), free]
}

fn limit(limit: &Curb) -> [Markup; 4] {
    [
        html! { (limit.name) @if let Some(key) = &limit.key { small.faint { "for " (key) } } },
        text(allowance(limit)),
        html! { span.progress { @if let Some(most) = limit.limit { progress value=(limit.used) max=(most.max(1)) {} } (limit.used) } },
        number(limit.waiting),
    ]
}

fn group(view: &View, group: &Curb) -> [Markup; 4] {
    let (name, is_held) = ([("name", &*group.name)], group.used > 0);
    [
        html! { a href=(link("tasks", [("group", &*group.name)])) { (group.name) } },
        badge(if is_held { "held" } else { "open" }),
        number(group.waiting),
        html! { div.actions { @if is_held { (view.button("Release", "release", &name)) } @else { (view.button("Hold", "hold", &name)) } } },
    ]
}
