//! The page that lists failed tasks, grouped by their name and error.

use huey::{Result, TaskState};
use maud::{Markup, html};

use crate::dashboard::action::Action;
use crate::dashboard::buttons::{button, confirm_button};
use crate::dashboard::request::Request;
use crate::dashboard::routes::Page;
use crate::dashboard::widgets::{badge, empty_state, relative_time, table, task_link};
use crate::human::{error_or_arguments, listed_time, number, truncate};
use crate::ops::failures::{self, FailureGroup, Failures, MAX_RECORDS};
use crate::ops::tasks;

/// How many groups the page shows.
const MAX_GROUPS: usize = 100;

pub(super) fn render(request: &Request) -> Result<Markup> {
    let Failures { groups, is_truncated } = failures::grouped(&request.huey)?;
    Ok(html! {
        div.title {
            h1 { "Failures" }
            @if !groups.is_empty() { div.actions { (confirm_button(request, "Retry everything", Action::RetryAll, &[])) } }
        }
        @if is_truncated { p.banner.warn { "These counts are of the newest " (number(MAX_RECORDS as u64)) ". Retrying or deleting a group takes the older ones too." } }
        section.card {
            @if groups.is_empty() { (empty_state("No failures", "Tasks that run out of retries are kept here, and can be retried.")) }
            @else { (table(["Error", "#Tasks", "Latest", ""], groups.iter().take(MAX_GROUPS).map(|it| row(request, it)))) }
        }
        @if groups.len() > MAX_GROUPS { p.faint { "The " (MAX_GROUPS) " largest groups are shown. " a href="tasks?state=failed" { "List all failed tasks" } } }
    })
}

fn row(request: &Request, group: &FailureGroup) -> [Markup; 4] {
    let FailureGroup { pattern, count, latest } = group;
    let filters = [("state", latest.state.name()), ("task", &latest.task), ("pattern", pattern)];
    let list_url = Page::Tasks.url(filters);
    [
        html! {
            @if *count == 1 { (task_link(&latest.id, &latest.task)) } @else { a href=(list_url) { (latest.task) } }
            @if latest.state != TaskState::Failed { " " (badge(latest.state.name())) }
            code.line { @if *count == 1 { (truncate(&error_or_arguments(latest), 300)) } @else { (pattern) } }
        },
        html! { a href=(list_url) { (number(*count)) } },
        relative_time(listed_time(latest)),
        html! {
            div.actions {
                (confirm_button(request, "Delete", Action::Purge, &filters))
                @if !tasks::failed_upstream(latest) {
                    (button(request, if *count == 1 { "Retry" } else { "Retry all" }, Action::RetryAll, &filters))
                }
            }
        },
    ]
}
