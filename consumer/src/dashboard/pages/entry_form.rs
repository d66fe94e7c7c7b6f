//! The form that adds or edits a schedule entry, with a preview of its next runs.

use std::time::SystemTime;

use huey::{Error, Result};
use maud::{Markup, html};

use super::entry::{NEXT_RUNS, requested_entry};
use crate::dashboard::action::Action;
use crate::dashboard::buttons;
use crate::dashboard::entry_form::{self, FIELDS, shown_before};
use crate::dashboard::request::{Fields, Request};
use crate::dashboard::routes::Page;
use crate::dashboard::widgets::relative_time;
use crate::ops::{entry_changes, registry, schedule};

const KINDS: [(&str, &str); 4] = [
    ("cron", "By a cron expression, such as 30 7 * * mon"),
    ("every", "At an interval, such as 15m"),
    ("at", "Once, at a time such as 2030-01-31 09:00"),
    ("rrule", "By an RFC 5545 rule, such as FREQ=WEEKLY;BYDAY=TU"),
];

pub(super) fn render(request: &Request) -> Result<Markup> {
    if request.is_read_only() {
        return Err(Error::Invalid("this dashboard or this password is read-only".into()));
    }
    if request.field("name").is_none() {
        return Ok(form(request, Action::AddEntry, &Fields::new(), html! {}));
    }
    Ok(form(
        request,
        Action::EditEntry,
        &entry_form::fields_of(&requested_entry(request)?),
        html! {},
    ))
}

/// The form as it was submitted, with the reason why it was not saved or else with a preview.
pub(in crate::dashboard) fn render_submitted(request: &Request, error: Option<Error>) -> Markup {
    let action = request.action().unwrap_or(Action::AddEntry);
    let note = error.map_or_else(|| preview(request, action), Err);
    let note = note.unwrap_or_else(
        |error| html! { p.banner.bad role="alert" { span.sentence { (error) "." } } },
    );
    form(request, action, &request.fields, note)
}

fn preview(request: &Request, action: Action) -> Result<Markup> {
    let huey = &request.huey;
    let changes = entry_form::changes(request)?;
    let entry = match action {
        Action::EditEntry => {
            changes.applied_to(huey, schedule::get(huey, request.required_field("name")?)?)?
        }
        _ => changes.into_new_entry(huey, request.required_field("name")?)?,
    };
    schedule::validate(huey, entry.clone())?;
    let preview = schedule::preview(&entry.rule, SystemTime::now(), NEXT_RUNS)?;
    Ok(html! {
        section #preview .card {
            h2 { (entry.rule.describe()?) }
            @for warning in &preview.warnings { p.banner.warn { span.sentence { (warning) "." } } }
            @if let Some(warning) = entry_changes::past_time_warning(&entry) { p.banner.warn { span.sentence { (warning) "." } } }
            @else if preview.times.is_empty() { p { "This rule has no time in the future." } }
            ol.times { @for time in &preview.times { li { (preview.local_time(*time)) " " span.faint { (relative_time(*time)) } } } }
            p.faint { "Nothing has been saved yet." }
        }
    })
}

fn form(request: &Request, action: Action, fields: &Fields, note: Markup) -> Markup {
    let value = |name: &str| fields.get(name).map_or("", String::as_str);
    let input = |name: &str, label: &str, hint: &str| html! { label { (label) input name=(name) value=(value(name)) placeholder=(hint); } };
    let checkbox = |name: &str, label: &str| html! { label.check { input type="checkbox" name=(name) checked[!value(name).is_empty()]; (label) } };
    let name = request.field("name").unwrap_or_default();
    let is_new = action == Action::AddEntry;
    let back = if is_new { Page::Schedule.url([]) } else { Page::Entry.url([("name", name)]) };
    let controls = html! {
        @for field in FIELDS { input type="hidden" name=(shown_before(field)) value=(value(&shown_before(field))); }
        @if is_new { label { "Name" input name="name" value=(name) required autofocus; } } @else { input type="hidden" name="name" value=(name); }
        label { "Task" input name="task" value=(value("task")) list="names" required; }
        datalist #names { @for name in registry::names(&request.huey) { option value=(name) {} } }
        label { "Arguments, as a JSON array or object" textarea name="args" rows="3" { (value("args")) } }
        label { "Fires" select name="kind" { @for (kind, label) in KINDS { option value=(kind) selected[value("kind") == kind] { (label) } } } }
        label { "Rule" textarea name="rule" rows="1" required { (value("rule")) } }
        (input("tz", "Time zone", "UTC"))
        (input("queue", "Queue", "The task's own"))
        (input("priority", "Priority", "The task's own"))
        (input("missed", "Missed runs to make up for: skip, once or a number", "once"))
        (input("jitter", "Delay each run by a random time up to", "No delay"))
        (checkbox("skip_overlap", "Skip a run while the one before has not finished"))
        (checkbox("from_last_success", "Count the interval from the end of the last run that completed"))
        // Preview comes first, so that Enter does not save.
        div.actions { a.button href=(back) { "Cancel" } button name="preview" value="1" { "Preview" } button { "Save" } }
    };
    html! {
        div.title { h1 { @if is_new { "Add an entry" } @else { "Edit " (name) } } }
        (note)
        section.card.editor { (buttons::form(request, action, &[], &back, controls)) }
    }
}
