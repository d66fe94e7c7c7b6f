//! One task, for a person.

use huey::{Attempt, Huey, Origin, Record};

use super::output::{say, table};
use crate::Result;
use crate::human::{relative, relatives, span, time};

pub(super) fn run(huey: &Huey, record: &Record) -> Result<()> {
    let when = |at| format!("{} ({})", time(at), relative(at));
    let entry = match &record.origin {
        Some(Origin::Schedule(entry)) => Some(entry.clone()),
        _ => None,
    };
    let headers =
        record.headers.iter().map(|(name, value)| ("header", Some(format!("{name}: {value}"))));
    let fields = [
        ("id", Some(record.id.to_string())),
        ("task", Some(record.task.clone())),
        ("state", Some(record.state.to_string())),
        ("queue", Some(record.queue.clone())),
        ("group", record.group.clone()),
        ("priority", Some(record.priority.to_string())),
        ("arguments", Some(record.arguments.as_ref().map_or("(unreadable)", |it| it.get()).into())),
        ("schedule", entry),
        ("created", Some(when(record.created))),
        ("due", Some(when(record.due))),
        ("started", record.started.map(when)),
        ("finished", record.finished.map(when)),
        ("took", record.seconds.map(span)),
        ("consumer", record.consumer.clone()),
        (
            "progress",
            record.progress.as_ref().map(|it| format!("{}/{} {}", it.done, it.total, it.message)),
        ),
        ("result", record.result.as_ref().map(ToString::to_string)),
        ("error", record.failure.as_ref().map(|failure| format!("{failure:#}"))),
    ];
    for (name, value) in fields.into_iter().chain(headers) {
        value.into_iter().try_for_each(|value| say(format_args!("{name:<10} {value}")))?;
    }
    for (relation, id) in relatives(record) {
        let about =
            huey.record(id)?.map_or("(no record)".into(), |it| format!("{} {}", it.state, it.task));
        say(format_args!("{relation:<10} {id} {about}"))?;
    }
    if record.attempts.is_empty() {
        return Ok(());
    }
    let row = |it: &Attempt| {
        let took = span(it.finished.duration_since(it.started).unwrap_or_default().as_secs_f64());
        let outcome =
            it.failure.as_ref().map_or("completed".into(), |failure| format!("{failure:#}"));
        [time(it.started), took, it.consumer.clone(), outcome]
    };
    say("")?;
    table(["STARTED", "TOOK", "CONSUMER", "OUTCOME"], record.attempts.iter().map(row))
}
