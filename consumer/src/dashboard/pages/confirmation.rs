//! The page that asks for confirmation before a change that is large or cannot be undone.
//!
//! Its form records what the page showed, and the change applies only to that. For many tasks that is
//! the time of the count and the count itself. For a lock it is the owner.

use huey::internal::util::lacks_inputs;
use huey::{Result, TaskState};
use maud::{Markup, html};

use crate::dashboard::action::{self, Action};
use crate::dashboard::buttons::button_returning_to;
use crate::dashboard::request::Request;
use crate::human::counted;
use crate::ops::bulk::{self, BulkAction};
use crate::ops::selection::Selection;
use crate::ops::{constraints, schedule, tasks};

const LATER_STEPS: &str =
    "The later steps of a workflow are cancelled, until the revoked one is restored.";

/// A question such as "Delete 5 tasks?", and what a yes would lead to.
#[derive(Default)]
struct Question {
    verb: &'static str,
    /// `None` if there is nothing to change.
    object: Option<String>,
    consequences: Vec<String>,
    /// The fields that tie the change to what this page shows.
    seen: Vec<(&'static str, String)>,
}

impl Question {
    fn new(verb: &'static str, object: &str, consequence: &str) -> Self {
        Self {
            verb,
            object: Some(object.into()),
            consequences: vec![consequence.into()],
            seen: Vec::new(),
        }
    }
}

pub(super) fn render(request: &Request) -> Result<Markup> {
    let action = request.action()?;
    let Question { verb, object, consequences, seen } = question(request, action)?;
    let return_url = request.return_url(&[]);
    let mut shown = request.filters();
    shown.extend(
        ["name", "key", "id"].into_iter().filter_map(|name| Some((name, request.field(name)?))),
    );
    let mut fields = shown.clone();
    fields.extend(seen.iter().map(|(name, value)| (*name, value.as_str())));
    Ok(html! {
        section.card.question {
            h1 { @if let Some(object) = &object { (verb) " " (object) "?" } @else { "There is nothing to " (verb.to_lowercase()) } }
            dl { @for (name, value) in &shown { dt { (name) } dd { (value) } } }
            @for consequence in &consequences { p { (consequence) } }
            div.actions {
                a.button href=(return_url) autofocus { @if object.is_some() { "Cancel" } @else { "Back" } }
                @if object.is_some() { (button_returning_to(request, verb, action, &fields, &return_url)) }
            }
        }
    })
}

fn question(request: &Request, action: Action) -> Result<Question> {
    Ok(match action {
        Action::RetryAll => about_tasks(request, BulkAction::Retry)?,
        Action::RevokeAll => about_tasks(request, BulkAction::Revoke)?,
        Action::Purge => about_tasks(request, BulkAction::Delete)?,
        Action::Revoke => {
            let record = tasks::find(&request.huey, request.required_field("id")?)?;
            let consequence = if lacks_inputs(&record) {
                "It has not got the results of the steps before it, so it cannot be restored."
            } else {
                LATER_STEPS
            };
            Question::new("Revoke", &record.task, consequence)
        }
        Action::CancelWorkflow => Question::new(
            "Stop",
            "this workflow",
            "No further step starts, and those that are running are asked to stop. It can be resumed.",
        ),
        Action::RevokeName => Question::new(
            "Revoke",
            "every task of this name",
            "Those that are running are asked to stop, and all that come end as revoked, until it is restored.",
        ),
        Action::RemoveEntry => {
            let entry = schedule::get(&request.huey, request.required_field("name")?)?;
            let question = Question::new(
                "Remove",
                &format!("this entry of {}", entry.task),
                "This cannot be undone. The tasks that it has enqueued stay.",
            );
            Question { seen: vec![("task", entry.task)], ..question }
        }
        Action::ReleaseLock => about_lock(request)?,
        Action::SkipFirst => Question {
            seen: vec![("first", request.required_field("first")?.into())],
            ..Question::new(
                "Skip",
                "the first task of this key",
                "The later tasks go on without it. If it is retried afterwards, it runs after them.",
            )
        },
        other => return Err(action::unsupported(other.name())),
    })
}

fn about_lock(request: &Request) -> Result<Question> {
    let Some(owner) = constraints::lock_owner(&request.huey, request.required_field("name")?)?
    else {
        return Ok(Question {
            verb: "Free",
            consequences: vec!["Nobody holds this lock now.".into()],
            ..Question::default()
        });
    };
    let task = constraints::describe_owner(&request.huey, &owner)?.task;
    let holder = task.map_or(owner.clone(), |task| format!("{} ({owner})", task.task));
    let mut question = Question::new(
        "Free",
        "this lock",
        &format!("It is held by {holder}, which may still be running and is not told."),
    );
    if request.field("owner").is_some_and(|listed| listed != owner) {
        question
            .consequences
            .insert(0, "The lock has changed hands since you saw it in the list.".into());
    }
    question.seen.push(("owner", owner));
    Ok(question)
}

fn about_tasks(request: &Request, action: BulkAction) -> Result<Question> {
    let huey = &request.huey;
    let selection = request.selection(action.default_states())?.frozen(huey)?;
    let found = bulk::count(huey, &selection, Some(action), None, |_| {})?;
    let lacking = counted(found.lacking_inputs, "task");
    let mut count = found.total;
    let mut consequences = Vec::new();
    let mut add =
        |applies: bool, sentence: &str| consequences.extend(applies.then(|| sentence.to_owned()));
    let verb = match action {
        BulkAction::Retry | BulkAction::Restore => {
            count -= found.lacking_inputs + found.called;
            add(count > 0, "Each is enqueued again, with all its retries.");
            add(
                found.lacking_inputs > 0,
                &format!(
                    "{lacking} never got the results of earlier steps, and cannot be retried alone. Such a step \
                     runs again when the one that failed is retried."
                ),
            );
            add(
                found.called > 0,
                &format!(
                    "This leaves out {} that other tasks have called. A caller that is retried makes its call again.",
                    counted(found.called, "task")
                ),
            );
            let rejected = rejected_beside(request, &selection)?;
            add(
                rejected > 0,
                &format!(
                    "This leaves out {}. Retry those from the Tasks page, once the secrets agree.",
                    counted(rejected, "rejected task")
                ),
            );
            "Retry"
        }
        BulkAction::Revoke => {
            add(count > 0, "They end as revoked, and can be restored.");
            add(count > 0, LATER_STEPS);
            "Revoke"
        }
        BulkAction::Delete => {
            add(count > 0, "This cannot be undone.");
            "Delete"
        }
    };
    add(count > 0, "Tasks that come after this count are left alone.");
    let as_of = selection.as_of.map(|time| ("as_of", time.micros().to_string()));
    let ids = selection
        .unfinished_ids
        .as_ref()
        .map(|ids| ("ids", Vec::from_iter(ids.iter().map(String::as_str))))
        .map(|(name, ids)| (name, serde_json::Value::from(ids).to_string()));
    let seen = as_of.into_iter().chain(ids).chain([("max", count.to_string())]).collect();
    Ok(Question { verb, object: (count > 0).then(|| counted(count, "task")), consequences, seen })
}

/// The Failures page lists rejected tasks too, but a retry with no state takes only the failed ones.
fn rejected_beside(request: &Request, selection: &Selection) -> Result<u64> {
    if request.field("state").is_some() || request.huey.stats()?.rejected == 0 {
        return Ok(0);
    }
    let rejected = Selection { states: vec![TaskState::Rejected], ..selection.clone() };
    Ok(bulk::count(&request.huey, &rejected, None, None, |_| {})?.total)
}
