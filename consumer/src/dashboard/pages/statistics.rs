//! The page that shows the counts and times of each task name. Its title is "Figures".

use huey::Result;
use huey::statistics::{Figures, Outcome, Percentiles};
use maud::{Markup, html};

use crate::dashboard::action::Action;
use crate::dashboard::buttons::{button, confirm_button};
use crate::dashboard::request::Request;
use crate::dashboard::routes::Page;
use crate::dashboard::time_window::TimeWindow;
use crate::dashboard::widgets::{badge, empty_state, number, table_with_headings};
use crate::human::{percent, rounded, span};
use crate::ops::statistics::{self, TaskSummary};

/// An error rate of this or more is highlighted.
const HIGH_ERROR_RATE: f64 = 0.05;

pub(super) fn render(request: &Request) -> Result<Markup> {
    let window = TimeWindow::of(request);
    let mut tasks = statistics::task_summaries(&request.huey, window.duration())?;
    let sort = request.field("sort").unwrap_or("A minute");
    // Names start from A and numbers from the largest.
    let is_reversed = request.field("reverse").is_some();
    if sort != "Task" {
        tasks.sort_by(|a, b| sort_value(&b.figures, sort).total_cmp(&sort_value(&a.figures, sort)));
    }
    if is_reversed {
        tasks.reverse();
    }
    let heading = |name: &str| {
        let reverse = if name == sort && !is_reversed { "1" } else { "" };
        let arrow = if is_reversed == (sort == "Task") { "descending" } else { "ascending" };
        html! { @if !name.is_empty() { a href=(request.url_with(&[("sort", name), ("reverse", reverse)])) data-sorted=[(name == sort).then_some(arrow)] { (name) } } }
    };
    let header =
        ["Task", "#A minute", "#Completed", "#Retried", "#Failed", "#Errors", "#Wait", "#Run", ""];
    let rows = tasks.iter().map(|task| row(request, task));
    Ok(html! {
        div.title { h1 { "Figures" } (window.tabs(request)) }
        section.card {
            @if tasks.is_empty() { (empty_state("Nothing has run", "Each task gets a row once a consumer has run it.")) }
            @else { (table_with_headings(header, heading, rows)) }
        }
        p.faint { "Times are the median, and below it the 95th and 99th percentiles. A wait is from a task's due time to its start. A minute is the average since the first run in this period, and Errors is the share of runs that failed." }
    })
}

/// The number by which a task is sorted in the column with this heading.
fn sort_value(figures: &Figures, column: &str) -> f64 {
    let median = |times: Option<Percentiles>| times.map_or(-1.0, |times| times.p50);
    match column {
        "Completed" => figures.count(Outcome::Completed) as f64,
        "Retried" => figures.count(Outcome::Retried) as f64,
        "Failed" => figures.count(Outcome::Failed) as f64,
        "Errors" => figures.error_rate,
        "Wait" => median(figures.wait),
        "Run" => median(figures.run),
        _ => figures.per_minute,
    }
}

fn percentiles(times: Option<Percentiles>) -> Markup {
    html! {
        @if let Some(it) = times { span { (span(it.p50)) small.faint { (span(it.p95)) " · " (span(it.p99)) } } }
    }
}

/// A task that ran at all is never shown with a throughput of 0.
fn throughput(per_minute: f64) -> Markup {
    let is_tiny = (1e-9..0.05).contains(&per_minute);
    html! { span.faint[per_minute == 0.0] { @if is_tiny { "<0.1" } @else { (rounded(per_minute)) } } }
}

fn row(request: &Request, task: &TaskSummary) -> [Markup; 9] {
    let TaskSummary { name, figures, is_revoked, .. } = task;
    let target = [("name", name.as_str())];
    let error_rate = figures.error_rate;
    [
        html! { a href=(Page::Tasks.url([("task", name.as_str())])) { (name) } @if *is_revoked { " " (badge("revoked")) } },
        throughput(figures.per_minute),
        number(figures.count(Outcome::Completed)),
        number(figures.count(Outcome::Retried)),
        number(figures.count(Outcome::Failed)),
        html! { span.faint[error_rate == 0.0].alarm[error_rate >= HIGH_ERROR_RATE] { (percent(error_rate)) } },
        percentiles(figures.wait),
        percentiles(figures.run),
        html! {
            div.actions {
                @if *is_revoked { (button(request, "Restore", Action::RestoreName, &target)) }
                @else { (confirm_button(request, "Revoke", Action::RevokeName, &target)) }
            }
        },
    ]
}
