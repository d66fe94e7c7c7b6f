//! One task: its data, its attempts and its workflow.

use huey::{Attempt, Failure, FailureKind, Origin, Record, Result, TaskId, TaskState};
use maud::{Markup, html};
use serde_json::value::RawValue;

use crate::dashboard::layout::{badge, progress, table, task_link, text, when};
use crate::dashboard::view::{View, link};
use crate::human::{clip, relatives, span, time};

/// The most characters of a value that a page shows. `consumer APP show` prints all.
const LONGEST: usize = 50_000;

/// It ended with a step that it waited for, and only retrying that can bring it back.
pub(super) fn follows_another(record: &Record) -> bool {
    record.failure.as_ref().is_some_and(|failure| failure.kind() == FailureKind::Upstream)
}

/// What can be done with a task in its state.
pub(super) fn button(view: &View, record: &Record) -> Markup {
    let id = [("id", record.id.as_str())];
    match record.state {
        TaskState::Completed => html! {},
        _ if follows_another(record) => html! {},
        TaskState::Revoked => view.button("Restore", "restore", &id),
        state if state.is_finished() => view.button("Retry", "retry", &id),
        _ => view.button("Revoke", "revoke", &id),
    }
}

pub(super) fn render(view: &View) -> Result<Markup> {
    let record = view.huey().handle::<()>(view.need("id")?).record()?;
    let is_hidden = record.encrypted && view.get("reveal").is_none();
    let workflow = relatives(&record).map(|(relation, id)| relative(view, relation, id));
    let workflow = workflow.collect::<Result<Vec<_>>>()?;
    let like = |field, value: &str| html! { a href=(link("tasks", [(field, value)])) { (value) } };
    let exactly = |at| html! { (time(at)) " " span.faint { (when(at)) } };
    let entry = match &record.origin {
        Some(Origin::Schedule(name)) => {
            Some(html! { a href=(link("schedule", [("prefix", &**name)])) { (name) } })
        }
        _ => None,
    };
    let facts = [
        ("Id", Some(html! { code { (record.id) } })),
        ("Queue", Some(like("queue", &record.queue))),
        ("Group", record.group.as_deref().map(|group| like("group", group))),
        ("Priority", Some(text(record.priority))),
        ("Schedule entry", entry),
        ("Enqueued", Some(exactly(record.created))),
        ("Due", Some(exactly(record.due))),
        ("Started", record.started.map(exactly)),
        ("Finished", record.finished.map(exactly)),
        ("Took", record.seconds.map(span).map(text)),
        ("Consumer", record.consumer.as_ref().map(text)),
        ("Progress", record.progress.as_ref().map(progress)),
    ];
    Ok(html! {
        div.title {
            h1 { (record.task) " " span #state { (badge(record.state.name())) } }
            div.actions { (button(view, &record)) }
        }
        @if let Some(failure) = &record.failure { section.card.failure { h2 { "Error" } (chain(failure)) } }
        div.pair {
            section.card {
                h2 { "Details" }
                dl { @for (name, value) in facts { @if let Some(value) = value { dt { (name) } dd { (value) } } } }
            }
            section.card {
                h2 { "Arguments" }
                @if is_hidden {
                    p.faint { "The arguments, headers and result are stored encrypted." }
                    p { a.button href=(link("task", [("id", record.id.as_str()), ("reveal", "1")])) { "Show them" } }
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
        @if !workflow.is_empty() { section.card { h2 { "Workflow" } (table(["Task", "Relation", "State"], workflow)) } }
        @if !record.attempts.is_empty() {
            section.card {
                h2 { "Attempts" }
                (table(["Started", "#Took", "Consumer", "Outcome"], record.attempts.iter().rev().map(attempt)))
            }
        }
    })
}

/// One member a line. Values stay as they were written, so that no number is rounded.
fn indented(json: &RawValue) -> String {
    let members = serde_json::from_str::<std::collections::BTreeMap<String, &RawValue>>(json.get());
    let pretty = members.and_then(|members| serde_json::to_string_pretty(&members));
    clip(pretty.as_deref().unwrap_or(json.get()), LONGEST)
}

fn chain(failure: &Failure) -> Markup {
    html! {
        @for (at, message) in failure.chain().enumerate() {
            pre { @if at > 0 { span.faint { "caused by " } } (message) }
        }
    }
}

fn relative(view: &View, relation: &str, id: &TaskId) -> Result<[Markup; 3]> {
    Ok(match view.huey().record(id)? {
        Some(record) => [task_link(id, &record.task), text(relation), badge(record.state.name())],
        None => [html! { code { (id) } }, text(relation), html! { span.faint { "no record" } }],
    })
}

fn attempt(attempt: &Attempt) -> [Markup; 4] {
    let took = attempt.finished.duration_since(attempt.started).unwrap_or_default();
    let outcome = attempt
        .failure
        .as_ref()
        .map_or(badge("completed"), |it| html! { code { (format!("{it:#}")) } });
    [when(attempt.started), text(span(took.as_secs_f64())), text(&attempt.consumer), outcome]
}
