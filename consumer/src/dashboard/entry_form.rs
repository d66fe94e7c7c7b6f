//! Converts between a schedule entry and the fields of the form that edits it.
//!
//! The form sends each field together with the value that it first showed, under `was_` and its name.
//! Only the fields that differ are saved, so the form does not undo what someone else has changed.

use huey::internal::util::options_in;
use huey::{Entry, Error, Result};

use super::request::{Fields, Request};
use crate::human::{exact_duration, parse_duration};
use crate::ops::enqueue::Json;
use crate::ops::entry_changes::{EntryChanges, Timing, missed_name, parse_missed, rule_parts};

pub(super) const FIELDS: [&str; 11] = [
    "task",
    "args",
    "kind",
    "rule",
    "tz",
    "queue",
    "priority",
    "missed",
    "jitter",
    "skip_overlap",
    "from_last_success",
];

pub(super) fn shown_before(name: &str) -> String {
    format!("was_{name}")
}

/// The fields with which the form starts for an entry.
pub(super) fn fields_of(entry: &Entry) -> Fields {
    let (timing, zone) = rule_parts(&entry.rule);
    let (kind, rule) = match timing {
        Some(Timing::Every(interval)) => ("every", exact_duration(interval)),
        Some(Timing::Cron(expression)) => ("cron", expression),
        Some(Timing::At(time)) => ("at", time),
        Some(Timing::Rrule(rule)) => ("rrule", rule),
        None => ("cron", String::new()),
    };
    let options = options_in(&entry.options);
    let checkbox = |is_on: bool| if is_on { "on".into() } else { String::new() };
    let values = [
        ("task", entry.task.clone()),
        ("args", entry.args.as_ref().map(ToString::to_string).unwrap_or_default()),
        ("kind", kind.into()),
        ("rule", rule),
        ("tz", zone.unwrap_or_default()),
        ("queue", options.get("queue").and_then(|queue| queue.as_str()).unwrap_or_default().into()),
        ("priority", options.get("priority").map(ToString::to_string).unwrap_or_default()),
        ("missed", missed_name(entry.missed)),
        ("jitter", entry.jitter.map(exact_duration).unwrap_or_default()),
        ("skip_overlap", checkbox(entry.skip_overlap)),
        ("from_last_success", checkbox(entry.from_last_success)),
    ];
    let mut fields = Fields::new();
    for (name, value) in values {
        fields.insert(shown_before(name), value.clone());
        fields.insert(name.into(), value);
    }
    fields
}

/// The changes that a submitted form asks for.
pub(super) fn changes(request: &Request) -> Result<EntryChanges> {
    let is_changed = |name: &str| request.field(name) != request.field(&shown_before(name));
    let text = |name| is_changed(name).then(|| request.field(name).map(String::from));
    let checkbox = |name| is_changed(name).then(|| request.field(name).is_some());
    let arguments = request.parsed_field("args", |text| serde_json::from_str::<Json>(text))?;
    let priority = request.parsed_field("priority", str::parse)?;
    let missed = request.parsed_field("missed", parse_missed)?.unwrap_or_default();
    let jitter = request.parsed_field("jitter", parse_duration)?;
    let timing = timing(request)?;
    Ok(EntryChanges {
        tags: None,
        task: is_changed("task").then_some(request.required_field("task")?.into()),
        arguments: is_changed("args").then_some(arguments),
        timing: (is_changed("kind") || is_changed("rule")).then_some(timing),
        zone: text("tz"),
        queue: text("queue"),
        priority: is_changed("priority").then_some(priority),
        missed: is_changed("missed").then_some(missed),
        skip_overlap: checkbox("skip_overlap"),
        jitter: is_changed("jitter").then_some(jitter),
        from_last_success: checkbox("from_last_success"),
        enabled: None,
    })
}

fn timing(request: &Request) -> Result<Timing> {
    let rule = request.required_field("rule")?;
    Ok(match request.required_field("kind")? {
        "every" => Timing::Every(parse_duration(rule).map_err(Error::Invalid)?),
        "cron" => Timing::Cron(rule.into()),
        "at" => Timing::At(rule.into()),
        "rrule" => Timing::Rrule(rule.into()),
        other => return Err(Error::Invalid(format!("{other:?} is not a kind of rule"))),
    })
}
