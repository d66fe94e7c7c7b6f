//! Tasks, filtered and paged.

use std::time::{Duration, Instant};

use huey::{Record, Result, TaskState};
use maud::{Markup, html};

use crate::dashboard::layout::{badge, empty, progress, table, task_link, text, when};
use crate::dashboard::view::{View, link};
use crate::human::{clip, gist, moment, number};

const PAGE: usize = 50;
/// A filter that matches little is not searched for longer than this at a time.
const SEARCH: Duration = Duration::from_secs(1);

pub(super) fn render(view: &View) -> Result<Markup> {
    let (huey, selection, filters) = (view.huey(), view.selection(TaskState::ALL)?, view.filters());
    let (records, next) =
        selection.page(huey, view.get("after"), PAGE, Some(Instant::now() + SEARCH))?;
    let (stats, chosen) =
        (huey.stats()?, selection.states.first().filter(|_| selection.states.len() == 1));
    let others = || filters.iter().copied().filter(|(name, _)| *name != "state");
    Ok(html! {
        div.title {
            h1 { "Tasks" }
            @if let Some(state) = chosen.filter(|_| !records.is_empty()) {
                div.actions {
                    @if !state.is_finished() { (view.ask("Revoke all", "revoke-all", &filters)) }
                    @else if *state != TaskState::Completed { (view.ask("Retry all", "retry-all", &filters)) }
                    @if *state != TaskState::Running { (view.ask("Delete all", "purge", &filters)) }
                }
            }
        }
        nav.tabs aria-label="State" {
            a href=(link("tasks", others())) aria-current=[chosen.is_none().then_some("true")] { "all" }
            @for state in TaskState::ALL {
                a href=(link("tasks", others().chain([("state", state.name())]))) aria-current=[(chosen == Some(state)).then_some("true")] {
                    (state) @if !state.is_finished() && others().next().is_none() { " " span.faint { (number(stats.count(*state))) } }
                }
            }
        }
        form.filters action="tasks" {
            @for name in ["state", "pattern"] { @if let Some(value) = view.get(name) { input type="hidden" name=(name) value=(value); } }
            @for (name, label) in [("task", "Task"), ("queue", "Queue"), ("group", "Group"), ("error", "Error contains")] {
                label { (label) input name=(name) value=[view.get(name)] list=[(name == "task").then_some("names")]; }
            }
            datalist #names { @for task in huey.registry().tasks() { option value=(task.name) {} } }
            button { "Filter" }
            @if others().next().is_some() { a.button href=(link("tasks", chosen.map(|it| ("state", it.name())))) { "Clear" } }
        }
        @if let Some(pattern) = view.get("pattern") { p.faint { "With an error like " code { (pattern) } } }
        section.card {
            @if !records.is_empty() { (table(["Task", "State", "Queue", "Arguments or error", "When", ""], records.iter().map(|it| row(view, it)))) }
            @else if next.is_some() { (empty("None so far", "There are more tasks to look through.")) }
            @else { (empty("No task matches", "A finished task is listed for as long as its record is kept.")) }
        }
        div.actions {
            @if view.get("after").is_some() { a.button href=(link("tasks", filters.iter().copied())) { "First page" } }
            @if let Some(next) = &next { a.button rel="next" href=(link("tasks", filters.iter().copied().chain([("after", &**next)]))) { "Next page" } }
        }
    })
}

fn row(view: &View, record: &Record) -> [Markup; 6] {
    [
        task_link(&record.id, &record.task),
        badge(record.state.name()),
        text(&record.queue),
        match record.progress.as_ref().filter(|_| record.state == TaskState::Running) {
            Some(report) => progress(report),
            None => html! { code { (clip(&gist(record), 140)) } },
        },
        when(moment(record)),
        html! { div.actions { (super::task::button(view, record)) } },
    ]
}
