//! The page for one schedule entry: its rule, arguments, policies and next runs.

use huey::internal::util::options_in;
use huey::{Entry, Error, Missed, Result};
use maud::{Markup, html};

use super::schedule::{buttons, clock_time, findings};
use crate::dashboard::action::Action;
use crate::dashboard::buttons::confirm_button;
use crate::dashboard::json::indented;
use crate::dashboard::request::Request;
use crate::dashboard::routes::Page;
use crate::dashboard::widgets::{badge, details, problems, relative_time, text};
use crate::human::{counted, exact_duration};
use crate::ops::{entry_changes, registry, schedule};

/// How many of the next runs a page lists.
pub(super) const NEXT_RUNS: usize = 5;

/// The entry that the `name` field names.
pub(super) fn requested_entry(request: &Request) -> Result<Entry> {
    let name = request.required_field("name")?;
    request.huey.schedule().get(name)?.ok_or_else(|| Error::NotFound(name.into()))
}

pub(super) fn render(request: &Request) -> Result<Markup> {
    let entry = requested_entry(request)?;
    let target = [("name", entry.name.as_str())];
    let mut findings = findings(request)?;
    findings.retain(|finding| {
        finding
            .task
            .as_deref()
            .is_none_or(|task| task == registry::current_name(&request.huey, &entry.task))
    });
    let next_runs = schedule::next_runs(&entry, NEXT_RUNS);
    let is_hidden = request.is_encrypted() && request.field("reveal").is_none();
    Ok(html! {
        div.title {
            h1 { (entry.name) @if !entry.enabled { " " (badge("disabled")) } }
            div.actions {
                (buttons(request, &entry))
                @if !entry.is_static && !request.is_read_only() {
                    a.button href=(Page::EntryForm.url(target)) { "Edit" }
                    (confirm_button(request, "Remove", Action::RemoveEntry, &target))
                }
            }
        }
        @if let Some(error) = &entry.error { p.banner.bad { (error) } }
        (problems(&findings))
        div.pair {
            section.card { h2 { "Details" } (entry_details(request, &entry)) }
            section.card {
                h2 { "Next runs" }
                @if next_runs.is_empty() { p.faint { "None." } }
                ol #runs .times { @for time in next_runs { li { (entry_changes::local_time(&entry, time)) " " span.faint { (relative_time(time)) } } } }
                h2 { "Arguments" }
                @if is_hidden {
                    p.faint { "The arguments are stored encrypted." }
                    p { a.button href=(request.url_with(&[("reveal", "1")])) { "Show them" } }
                } @else {
                    pre #arguments { (entry.args.as_deref().map_or("none".into(), indented)) }
                }
            }
        }
    })
}

fn entry_details(request: &Request, entry: &Entry) -> Markup {
    let mut options = options_in(&entry.options);
    let own_queue = options.remove("queue").and_then(|queue| queue.as_str().map(String::from));
    let queue =
        own_queue.or_else(|| Some(registry::declaration(&request.huey, &entry.task)?.queue));
    let missed = match entry.missed {
        Missed::Skip => "None is made up for".into(),
        Missed::CatchUp(count) => format!("Up to {count} are made up for"),
        _ => "The latest is made up for".into(),
    };
    let overlap = if entry.from_last_success {
        "The interval counts from the end of the last run that completed"
    } else if entry.skip_overlap {
        "A run is skipped while the one before has not finished"
    } else {
        "Runs may overlap"
    };
    details([
        (
            "Task",
            Some(html! { a href=(Page::Tasks.url([("task", &*entry.task)])) { (entry.task) } }),
        ),
        ("Declared", entry.is_static.then(|| text("In the code, so it can be changed only there"))),
        (
            "Rule",
            Some(
                html! { code { (entry.rule) } @if let Ok(words) = entry.rule.describe() { small.faint { (words) } } },
            ),
        ),
        ("Queue", queue.map(text)),
        (
            "Options",
            (!options.is_empty()).then(|| html! { code { (serde_json::Value::Object(options)) } }),
        ),
        ("Missed runs", Some(text(missed))),
        ("Overlap", Some(text(overlap))),
        ("Jitter", entry.jitter.map(|jitter| text(format!("Up to {}", exact_duration(jitter))))),
        ("Last run", Some(entry.last_run_at.map_or(text("never"), |time| clock_time(entry, time)))),
        (
            "Runs",
            Some(
                html! { a href=(Page::Tasks.url([("entry", &*entry.name)])) { (counted(entry.total_run_count, "run")) } },
            ),
        ),
    ])
}
