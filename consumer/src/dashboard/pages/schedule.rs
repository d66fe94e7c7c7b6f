//! The schedule's entries.

use huey::{Entry, Result};
use maud::{Markup, html};

use crate::dashboard::layout::{badge, empty, number, table, when};
use crate::dashboard::view::{View, link};

const PAGE: usize = 100;

pub(super) fn render(view: &View) -> Result<Markup> {
    let prefix = view.get("prefix").unwrap_or_default();
    let page = view.huey().schedule().list(prefix, view.get("after"), PAGE)?;
    let head = ["Entry", "Rule", "Next run", "Last run", "#Runs", ""];
    Ok(html! {
        div.title { h1 { "Schedule" } }
        form.filters action="schedule" {
            label { "Name starts with" input name="prefix" value=(prefix); }
            button { "Filter" }
        }
        section.card {
            @if page.items.is_empty() { (empty("No entries", "Give a task a cron or an every in the code, or use the command schedule add.")) }
            @else { (table(head, page.items.iter().map(|entry| row(view, entry)))) }
        }
        @if let Some(next) = &page.next {
            div.actions { a.button rel="next" href=(link("schedule", [("prefix", prefix), ("after", next)])) { "Next page" } }
        }
    })
}

fn row(view: &View, entry: &Entry) -> [Markup; 6] {
    let name = [("name", &*entry.name)];
    [
        html! {
            a href=(link("tasks", [("task", &*entry.task)])) { (entry.name) }
            small.faint { @if entry.is_static { "in the code" } @else { (entry.task) } }
        },
        html! {
            span {
                code { (entry.rule) }
                @if let Some(words) = entry.rule.describe().ok().filter(|it| !it.eq_ignore_ascii_case(&entry.rule.to_string())) { small.faint { (words) } }
            }
        },
        html! {
            @if let Some(error) = &entry.error { span.alarm { (error) } }
            @else if !entry.enabled { (badge("disabled")) }
            @else if let Some(next) = entry.next_run { (when(next)) }
            @else { span.faint { "none" } }
        },
        entry.last_run_at.map_or(html! { span.faint { "never" } }, when),
        number(entry.total_run_count),
        html! {
            div.actions {
                (view.button("Run now", "run", &name))
                @if entry.enabled { (view.button("Disable", "disable", &name)) } @else { (view.button("Enable", "enable", &name)) }
            }
        },
    ]
}
