//! The page that lists the schedule's entries.

use huey::{Entry, Result};
use maud::{Markup, html};

use crate::dashboard::action::Action;
use crate::dashboard::buttons::button;
use crate::dashboard::request::Request;
use crate::dashboard::routes::Page;
use crate::dashboard::widgets::{badge, empty_state, number, relative_time, table};
use crate::ops::schedule;

const PAGE_SIZE: usize = 100;

pub(super) fn render(request: &Request) -> Result<Markup> {
    let prefix = request.field("prefix").unwrap_or_default();
    let page = schedule::page(&request.huey, prefix, request.field("after"), PAGE_SIZE)?;
    let header = ["Entry", "Rule", "Next run", "Last run", "#Runs", ""];
    Ok(html! {
        div.title { h1 { "Schedule" } }
        form.filters action="schedule" {
            label { "Name starts with" input name="prefix" value=(prefix); }
            button { "Filter" }
        }
        section.card {
            @if page.items.is_empty() { (empty_state("No entries", "Give a task a cron or an every in the code, or use the command schedule add.")) }
            @else { (table(header, page.items.iter().map(|entry| row(request, entry)))) }
        }
        @if let Some(next) = &page.next {
            div.actions { a.button rel="next" href=(Page::Schedule.url([("prefix", prefix), ("after", next)])) { "Next page" } }
        }
    })
}

fn row(request: &Request, entry: &Entry) -> [Markup; 6] {
    let target = [("name", entry.name.as_str())];
    // The description is left out when it only repeats the rule.
    let description =
        entry.rule.describe().ok().filter(|it| !it.eq_ignore_ascii_case(&entry.rule.to_string()));
    [
        html! {
            a href=(Page::Tasks.url([("task", &*entry.task)])) { (entry.name) }
            small.faint { @if entry.is_static { "in the code" } @else { (entry.task) } }
        },
        html! {
            span {
                code { (entry.rule) }
                @if let Some(description) = &description { small.faint { (description) } }
            }
        },
        html! {
            @if let Some(error) = &entry.error { span.alarm { (error) } }
            @else if !entry.enabled { (badge("disabled")) }
            @else if let Some(next) = entry.next_run { (relative_time(next)) }
            @else { span.faint { "none" } }
        },
        entry.last_run_at.map_or(html! { span.faint { "never" } }, relative_time),
        number(entry.total_run_count),
        html! {
            div.actions {
                (button(request, "Run now", Action::RunEntry, &target))
                @if entry.enabled { (button(request, "Disable", Action::DisableEntry, &target)) }
                @else { (button(request, "Enable", Action::EnableEntry, &target)) }
            }
        },
    ]
}
