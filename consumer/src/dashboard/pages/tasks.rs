//! The page that lists tasks, with filters and paging.

use std::time::{Duration, Instant};

use huey::{Record, Result, TaskState};
use maud::{Markup, html};

use crate::dashboard::action::Action;
use crate::dashboard::buttons::{confirm_button, task_button};
use crate::dashboard::request::Request;
use crate::dashboard::routes::Page;
use crate::dashboard::widgets::{
    empty_state, progress, relative_time, state_badges, table, task_link, text,
};
use crate::human::{counted, error_or_arguments, listed_time, number, truncate};
use crate::ops::selection::{Cursor, Selection, TaskPage};
use crate::ops::{bulk, registry};

const PAGE_SIZE: usize = 50;
/// How long one request searches. A filter that matches few tasks could otherwise read them all.
const MAX_SEARCH_TIME: Duration = Duration::from_secs(1);
/// The URL remembers where this many earlier pages started.
const MAX_EARLIER_PAGES: usize = 20;
/// Stands for the first page in that list.
const FIRST_PAGE: &str = "first";

pub(super) fn render(request: &Request) -> Result<Markup> {
    let huey = &request.huey;
    let selection = request.selection(TaskState::ALL)?;
    let start: Option<Cursor> = request.field("after").map(str::parse).transpose()?;
    let deadline = Instant::now() + MAX_SEARCH_TIME;
    let TaskPage { records, next } =
        selection.page(huey, start.as_ref(), PAGE_SIZE, Some(deadline))?;
    let next = next.map(|cursor| cursor.to_string());
    let stats = huey.stats()?;
    let count = count(request, &selection, records.len(), start.is_none() && next.is_none())?;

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
            @for name in ["state", "pattern", "entry"] { @if let Some(value) = request.field(name) { input type="hidden" name=(name) value=(value); } }
            @for (name, label) in [("task", "Task"), ("tag", "Tag"), ("queue", "Queue"), ("group", "Group"), ("error", "Error contains")] {
                label { (label) input name=(name) value=[request.field(name)] list=[(name == "task").then_some("names")]; }
            }
            datalist #names { @for name in registry::names(huey) { option value=(name) {} } }
            button { "Filter" }
            @if has_other_filters { a.button href=(Page::Tasks.url(chosen_state.map(|it| ("state", it.name())))) { "Clear" } }
        }
        p #count .faint {
            (count)
            @if let Some(part) = selection.name_part(huey) { " with " code { (part) } " in the name" }
            @if let Some(entry) = request.field("entry") { " from the schedule entry " code { (entry) } }
            @if let Some(pattern) = request.field("pattern") { " with an error like " code { (pattern) } }
        }
        section.card {
            @if !records.is_empty() { (table(["Task", "State", "Queue", "Arguments or error", "When", ""], records.iter().map(|it| row(request, it)))) }
            @else if next.is_some() { (empty_state("None so far", "There are more tasks to look through.")) }
            @else if has_other_filters { (empty_state("No task matches", "Try fewer filters, or another state.")) }
            @else { (empty_state("No task matches", "A finished task is listed for as long as its record is kept.")) }
        }
        div.actions { (page_links(request, next.as_deref())) }
    })
}

/// Says how many tasks match. If they cannot all be counted in time, it gives a lower bound.
fn count(
    request: &Request,
    selection: &Selection,
    listed: usize,
    is_only_page: bool,
) -> Result<String> {
    if is_only_page {
        return Ok(counted(listed as u64, "task"));
    }
    let deadline = Instant::now() + MAX_SEARCH_TIME;
    let found = bulk::count(&request.huey, selection, None, Some(deadline), |_| {})?;
    Ok(format!(
        "{}{}",
        if found.is_partial { "At least " } else { "" },
        counted(found.total, "task")
    ))
}

/// A storage lists only forwards, so the `earlier` field keeps the cursors of the pages before.
fn page_links(request: &Request, next: Option<&str>) -> Markup {
    let url = |after: &str, earlier: &[&str]| {
        let earlier = &earlier[earlier.len().saturating_sub(MAX_EARLIER_PAGES)..];
        request.url_with(&[
            ("after", if after == FIRST_PAGE { "" } else { after }),
            ("earlier", &earlier.join(" ")),
        ])
    };
    let earlier: Vec<_> = request.field("earlier").unwrap_or_default().split_whitespace().collect();
    let current = request.field("after").unwrap_or(FIRST_PAGE);
    html! {
        @if current != FIRST_PAGE { a.button href=(url(FIRST_PAGE, &[])) { "First page" } }
        @if let Some((previous, rest)) = earlier.split_last() { a.button rel="prev" href=(url(previous, rest)) { "Previous page" } }
        @if let Some(next) = next { a.button rel="next" href=(url(next, &[&earlier[..], &[current]].concat())) { "Next page" } }
    }
}

fn row(request: &Request, record: &Record) -> [Markup; 6] {
    [
        task_link(&record.id, &record.task),
        html! { span { (state_badges(record)) @if let Some(blocker) = &record.waits_for { small.faint { "for " (blocker) } } } },
        text(&record.queue),
        match record.progress.as_ref().filter(|_| record.state == TaskState::Running) {
            Some(report) => progress(report),
            None => html! { code { (truncate(&error_or_arguments(record), 140)) } },
        },
        relative_time(listed_time(record)),
        html! { div.actions { (task_button(request, record)) } },
    ]
}
