//! The page for one task: its details, arguments, workflow and attempts.

use std::time::SystemTime;

use huey::{Attempt, Failure, Origin, Record, Result};
use maud::{Markup, html};
use serde_json::value::RawValue;

use crate::dashboard::buttons::task_button;
use crate::dashboard::request::Request;
use crate::dashboard::routes::Page;
use crate::dashboard::widgets::{badge, progress, relative_time, table, task_link, text};
use crate::human::{span, time, truncate};
use crate::ops::tasks::{self, RelatedTask};

/// How many characters of a value the page shows. `consumer APP show` prints all of them.
const MAX_VALUE_CHARS: usize = 50_000;

pub(super) fn render(request: &Request) -> Result<Markup> {
    let record = tasks::get(&request.huey, request.required_field("id")?)?;
    let related = tasks::related(&request.huey, &record)?;
    let is_hidden = record.encrypted && request.field("reveal").is_none();
    Ok(html! {
        div.title {
            h1 { (record.task) " " span #state { (badge(record.state.name())) } }
            div.actions { (task_button(request, &record)) }
        }
        @if let Some(failure) = &record.failure { section.card.failure { h2 { "Error" } (error_chain(failure)) } }
        div.pair {
            section.card {
                h2 { "Details" }
                (details(&record))
            }
            section.card {
                h2 { "Arguments" }
                @if is_hidden {
                    p.faint { "The arguments, headers and result are stored encrypted." }
                    p { a.button href=(Page::Task.url([("id", record.id.as_str()), ("reveal", "1")])) { "Show them" } }
                } @else {
                    pre #arguments { (record.arguments.as_deref().map_or("They cannot be trusted, or are not JSON.".into(), indented)) }
                    @if !record.headers.is_empty() {
                        h2 { "Headers" }
                        dl { @for (name, value) in &record.headers { dt { (name) } dd { (value) } } }
                    }
                    @if let Some(result) = &record.result { h2 { "Result" } pre #result { (indented(result)) } }
                }
            }
        }
        @if !related.is_empty() {
            section.card {
                h2 { "Workflow" }
                (table(["Task", "Relation", "State"], related.iter().map(related_row)))
            }
        }
        @if !record.attempts.is_empty() {
            section.card {
                h2 { "Attempts" }
                (table(["Started", "#Took", "Consumer", "Outcome"], record.attempts.iter().rev().map(attempt_row)))
            }
        }
    })
}

fn details(record: &Record) -> Markup {
    let entry = match &record.origin {
        Some(Origin::Schedule(name)) => {
            Some(html! { a href=(Page::Schedule.url([("prefix", &**name)])) { (name) } })
        }
        _ => None,
    };
    let details = [
        ("Id", Some(html! { code { (record.id) } })),
        ("Queue", Some(filter_link("queue", &record.queue))),
        ("Group", record.group.as_deref().map(|group| filter_link("group", group))),
        ("Priority", Some(text(record.priority))),
        ("Schedule entry", entry),
        ("Enqueued", Some(timestamp(record.created))),
        ("Due", Some(timestamp(record.due))),
        ("Started", record.started.map(timestamp)),
        ("Finished", record.finished.map(timestamp)),
        ("Took", record.seconds.map(span).map(text)),
        ("Consumer", record.consumer.as_ref().map(text)),
        ("Progress", record.progress.as_ref().map(progress)),
    ];
    html! { dl { @for (name, value) in details { @if let Some(value) = value { dt { (name) } dd { (value) } } } } }
}

/// A link to the list of the tasks that have the same value in a field.
fn filter_link(field: &str, value: &str) -> Markup {
    html! { a href=(Page::Tasks.url([(field, value)])) { (value) } }
}

fn timestamp(at: SystemTime) -> Markup {
    html! { (time(at)) " " span.faint { (relative_time(at)) } }
}

/// Puts each member of a JSON object on its own line. The values stay as they were written, so that
/// no number is rounded.
fn indented(json: &RawValue) -> String {
    let members = serde_json::from_str::<std::collections::BTreeMap<String, &RawValue>>(json.get());
    let pretty = members.and_then(|members| serde_json::to_string_pretty(&members));
    truncate(pretty.as_deref().unwrap_or(json.get()), MAX_VALUE_CHARS)
}

fn error_chain(failure: &Failure) -> Markup {
    html! {
        @for (depth, message) in failure.chain().enumerate() {
            pre { @if depth > 0 { span.faint { "caused by " } } (message) }
        }
    }
}

fn related_row(related: &RelatedTask) -> [Markup; 3] {
    let relation = text(related.relation.name());
    match &related.record {
        Some(record) => {
            [task_link(&related.id, &record.task), relation, badge(record.state.name())]
        }
        None => [html! { code { (related.id) } }, relation, html! { span.faint { "no record" } }],
    }
}

fn attempt_row(attempt: &Attempt) -> [Markup; 4] {
    let took = attempt.finished.duration_since(attempt.started).unwrap_or_default();
    let outcome = attempt
        .failure
        .as_ref()
        .map_or(badge("completed"), |it| html! { code { (format!("{it:#}")) } });
    [
        relative_time(attempt.started),
        text(span(took.as_secs_f64())),
        text(&attempt.consumer),
        outcome,
    ]
}
