//! Each task's counts and times.

use huey::Result;
use huey::statistics::{Figures, Outcome, Percentiles};
use maud::{Markup, html};

use crate::dashboard::layout::{badge, empty, number, table, window};
use crate::dashboard::view::{View, link};
use crate::human::{figure, percent, span};

pub(super) fn render(view: &View) -> Result<Markup> {
    let (huey, (last, windows)) = (view.huey(), window(view));
    let (mut tasks, revoked) = (huey.activity(last)?.tasks, huey.revoked_tasks()?);
    let known = huey.registry().tasks().iter().map(|task| task.name.to_owned());
    known.chain(revoked.iter().cloned()).for_each(|name| _ = tasks.entry(name).or_default());
    let mut tasks: Vec<_> = tasks.into_iter().collect();
    tasks.sort_by(|a, b| b.1.per_minute.total_cmp(&a.1.per_minute));
    let head =
        ["Task", "#A minute", "#Completed", "#Retried", "#Failed", "#Errors", "#Wait", "#Run", ""];
    let rows = tasks.iter().map(|(name, figures)| row(view, name, figures, revoked.contains(name)));
    Ok(html! {
        div.title { h1 { "Figures" } (windows) }
        section.card {
            @if tasks.is_empty() { (empty("Nothing has run", "Each task gets a row once a consumer has run it.")) }
            @else { (table(head, rows)) }
        }
        p.faint { "Times are the median, and below it the 95th and 99th percentiles. A wait is from a task's due time to its start." }
    })
}

fn row(view: &View, name: &str, figures: &Figures, is_revoked: bool) -> [Markup; 9] {
    let times = |times: Option<Percentiles>| {
        html! {
            @if let Some(it) = times { span { (span(it.p50)) small.faint { (span(it.p95)) " · " (span(it.p99)) } } }
        }
    };
    let (named, rate) = ([("name", name)], figures.error_rate);
    [
        html! { a href=(link("tasks", [("task", name)])) { (name) } @if is_revoked { " " (badge("revoked")) } },
        html! { span.faint[figures.per_minute == 0.0] { @if (1e-9..0.05).contains(&figures.per_minute) { "<0.1" } @else { (figure(figures.per_minute)) } } },
        number(figures.count(Outcome::Completed)),
        number(figures.count(Outcome::Retried)),
        number(figures.count(Outcome::Failed)),
        html! { span.faint[rate == 0.0].alarm[rate >= 0.05] { (percent(rate)) } },
        times(figures.wait),
        times(figures.run),
        html! {
            div.actions {
                @if is_revoked { (view.button("Restore", "restore-name", &named)) } @else { (view.ask("Revoke", "revoke-name", &named)) }
            }
        },
    ]
}
