//! The page that asks for confirmation before a change that is large or cannot be undone.

use huey::Result;
use maud::{Markup, html};

use crate::dashboard::action::{self, Action};
use crate::dashboard::buttons::button_returning_to;
use crate::dashboard::request::Request;
use crate::human::counted;
use crate::ops::bulk::{self, BulkAction};

/// A question such as "Delete 5 tasks?", and what a yes would lead to.
struct Question {
    verb: &'static str,
    object: String,
    consequence: &'static str,
}

pub(super) fn render(request: &Request) -> Result<Markup> {
    let action = request.action()?;
    let Question { verb, object, consequence } = question(request, action)?;
    let return_url = request.return_url(&[]);
    let mut fields = request.filters();
    fields.extend(request.field("name").map(|name| ("name", name)));
    Ok(html! {
        section.card.question {
            h1 { (verb) " " (object) "?" }
            dl { @for (name, value) in &fields { dt { (name) } dd { (value) } } }
            p { (consequence) }
            div.actions {
                a.button href=(return_url) autofocus { "Cancel" }
                (button_returning_to(request, verb, action, &fields, &return_url))
            }
        }
    })
}

fn question(request: &Request, action: Action) -> Result<Question> {
    Ok(match action {
        Action::RetryAll => Question {
            verb: "Retry",
            object: affected_tasks(request, BulkAction::Retry)?,
            consequence: "Each is enqueued again, with all its retries.",
        },
        Action::RevokeAll => Question {
            verb: "Revoke",
            object: affected_tasks(request, BulkAction::Revoke)?,
            consequence: "They end as revoked, and can be restored.",
        },
        Action::Purge => Question {
            verb: "Delete",
            object: affected_tasks(request, BulkAction::Delete)?,
            consequence: "This cannot be undone. Any that match by then go too.",
        },
        Action::RevokeName => Question {
            verb: "Revoke",
            object: "every task of this name".into(),
            consequence: "Those that are running are asked to stop, and all that come end as \
                revoked, until it is restored.",
        },
        Action::ReleaseLock => Question {
            verb: "Free",
            object: "this lock".into(),
            consequence: "Its owner may still be running, and is not told.",
        },
        other => return Err(action::unsupported(other.name())),
    })
}

/// Counts the tasks that the request selects for `action`, as in "5 tasks".
fn affected_tasks(request: &Request, action: BulkAction) -> Result<String> {
    let selection = request.selection(action.default_states())?;
    Ok(counted(bulk::count(&request.huey, &selection, |_| {})?, "task"))
}
