//! The page that lists tasks, with filters and paging.

use std::time::{Duration, Instant};

use huey::{Record, Result, TaskState};
use maud::{Markup, html};

use crate::dashboard::action::Action;
use crate::dashboard::buttons::{confirm_button, task_button};
use crate::dashboard::request::Request;
use crate::dashboard::routes::Page;
use crate::dashboard::widgets::{
    badge, empty_state, progress, relative_time, table, task_link, text,
};
use crate::human::{error_or_arguments, listed_time, number, truncate};
use crate::ops::registry;
use crate::ops::selection::{Cursor, TaskPage};

const PAGE_SIZE: usize = 50;
/// How long one request searches. A filter that matches few tasks could otherwise read them all.
const MAX_SEARCH_TIME: Duration = Duration::from_secs(1);

pub(super) fn render(request: &Request) -> Result<Markup> {
    let huey = &request.huey;
    let selection = request.selection(TaskState::ALL)?;
    let start: Option<Cursor> = request.field("after").map(str::parse).transpose()?;
    let deadline = Instant::now() + MAX_SEARCH_TIME;
    let TaskPage { records, next } =
        selection.page(huey, start.as_ref(), PAGE_SIZE, Some(deadline))?;
    let next = next.map(|cursor| cursor.to_string());
    let stats = huey.stats()?;

    let chosen_state = selection.states.first().filter(|_| selection.states.len() == 1);
    let filters = request.filters();
    let other_filters = || filters.iter().copied().filter(|(name, _)| *name != "state");
    let has_other_filters = other_filters().next().is_some();
    Ok(html! {
        div.title {
            h1 { "Tasks" }
            @if let Some(state) = chosen_state.filter(|_| !records.is_empty()) {
                div.actions {
                    @if !state.is_finished() { (confirm_button(request, "Revoke all", Action::RevokeAll, &filters)) }
                    @else if *state != TaskState::Completed { (confirm_button(request, "Retry all", Action::RetryAll, &filters)) }
                    @if *state != TaskState::Running { (confirm_button(request, "Delete all", Action::Purge, &filters)) }
                }
            }
        }
        nav.tabs aria-label="State" {
            a href=(Page::Tasks.url(other_filters())) aria-current=[chosen_state.is_none().then_some("true")] { "all" }
            @for state in TaskState::ALL {
                a href=(Page::Tasks.url(other_filters().chain([("state", state.name())]))) aria-current=[(chosen_state == Some(state)).then_some("true")] {
                    (state) @if !state.is_finished() && !has_other_filters { " " span.faint { (number(stats.count(*state))) } }
                }
            }
        }
        form.filters action="tasks" {
            @for name in ["state", "pattern"] { @if let Some(value) = request.field(name) { input type="hidden" name=(name) value=(value); } }
            @for (name, label) in [("task", "Task"), ("queue", "Queue"), ("group", "Group"), ("error", "Error contains")] {
                label { (label) input name=(name) value=[request.field(name)] list=[(name == "task").then_some("names")]; }
            }
            datalist #names { @for name in registry::names(huey) { option value=(name) {} } }
            button { "Filter" }
            @if has_other_filters { a.button href=(Page::Tasks.url(chosen_state.map(|it| ("state", it.name())))) { "Clear" } }
        }
        @if let Some(pattern) = request.field("pattern") { p.faint { "With an error like " code { (pattern) } } }
        section.card {
            @if !records.is_empty() { (table(["Task", "State", "Queue", "Arguments or error", "When", ""], records.iter().map(|it| row(request, it)))) }
            @else if next.is_some() { (empty_state("None so far", "There are more tasks to look through.")) }
            @else { (empty_state("No task matches", "A finished task is listed for as long as its record is kept.")) }
        }
        div.actions {
            @if request.field("after").is_some() { a.button href=(Page::Tasks.url(filters.iter().copied())) { "First page" } }
            @if let Some(next) = &next { a.button rel="next" href=(Page::Tasks.url(filters.iter().copied().chain([("after", next.as_str())]))) { "Next page" } }
        }
    })
}

fn row(request: &Request, record: &Record) -> [Markup; 6] {
    [
        task_link(&record.id, &record.task),
        badge(record.state.name()),
        text(&record.queue),
        match record.progress.as_ref().filter(|_| record.state == TaskState::Running) {
            Some(report) => progress(report),
            None => html! { code { (truncate(&error_or_arguments(record), 140)) } },
        },
        relative_time(listed_time(record)),
        html! { div.actions { (task_button(request, record)) } },
    ]
}
