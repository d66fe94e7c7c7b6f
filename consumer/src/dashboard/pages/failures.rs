//! The page that lists failed tasks, grouped by their name and error.

use huey::{Result, TaskState};
use maud::{Markup, html};

use crate::dashboard::action::Action;
use crate::dashboard::buttons::{button, confirm_button};
use crate::dashboard::request::Request;
use crate::dashboard::routes::Page;
use crate::dashboard::widgets::{badge, empty_state, relative_time, table, task_link};
use crate::human::number;
use crate::ops::failures::{self, FailureGroup, Failures};

const PAGE_SIZE: usize = 100;

pub(super) fn render(request: &Request) -> Result<Markup> {
    let start = request.parsed_field("after", str::parse)?;
    let skip: usize = request.parsed_field("skip", str::parse)?.unwrap_or(0);
    let is_continued = start.is_some();
    let Failures { groups, older } = failures::grouped(&request.huey, start)?;
    let total: u64 = groups.iter().map(|group| group.count).sum();
    let rows = groups.iter().skip(skip).take(PAGE_SIZE).map(|group| row(request, group));
    let page_link = |label: &str, skip: usize| html! { a.button href=(request.url_with(&[("skip", &skip.to_string())])) { (label) } };
    Ok(html! {
        div.title {
            h1 { "Failures" }
            @if !groups.is_empty() { div.actions { (confirm_button(request, "Retry everything", Action::RetryAll, &[])) } }
        }
        @if older.is_some() || is_continued {
            p.banner.warn {
                "There are too many failures to read at once, so these counts are of " (number(total)) " of them. "
                "Retrying or deleting a group takes all of its tasks. "
                @if let Some(older) = &older { a href=(Page::Failures.url([("after", older.to_string().as_str())])) { "Older failures" } }
            }
        }
        section.card {
            @if groups.is_empty() { (empty_state("No failures", "Tasks that run out of retries are kept here, and can be retried.")) }
            @else { (table(["Error", "#Tasks", "Latest", ""], rows)) }
        }
        div.actions {
            @if skip > 0 { (page_link("Larger groups", skip.saturating_sub(PAGE_SIZE))) }
            @if groups.len().saturating_sub(skip) > PAGE_SIZE { (page_link("Smaller groups", skip + PAGE_SIZE)) }
        }
    })
}

fn row(request: &Request, group: &FailureGroup) -> [Markup; 4] {
    let filters =
        [("state", group.state.name()), ("task", &group.task), ("pattern", &group.pattern)];
    let list_url = Page::Tasks.url(filters);
    let is_single = group.count == 1;
    [
        html! {
            @if is_single { (task_link(&group.latest_id, &group.task)) } @else { a href=(list_url) { (group.task) } }
            @if group.state != TaskState::Failed { " " (badge(group.state.name())) }
            code.line { @if is_single { (group.latest_error) } @else { (group.pattern) } }
        },
        html! { a href=(list_url) { (number(group.count)) } },
        relative_time(group.latest_time),
        html! {
            div.actions {
                (confirm_button(request, "Delete", Action::Purge, &filters))
                @if group.retriable > 0 && is_single { (button(request, "Retry", Action::Retry, &[("id", group.latest_id.as_str())])) }
                @else if group.retriable > 0 { (confirm_button(request, "Retry all", Action::RetryAll, &filters)) }
            }
        },
    ]
}
