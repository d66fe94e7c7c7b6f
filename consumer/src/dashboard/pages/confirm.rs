//! The question before a change that is large or cannot be undone.

use huey::internal::Action;
use huey::{Error, Result};
use maud::{Markup, html};

use crate::dashboard::act;
use crate::dashboard::view::View;
use crate::human::counted;

pub(super) fn render(view: &View) -> Result<Markup> {
    let (action, back, mut fields) = (view.need("do")?, view.back(&[]), view.filters());
    fields.extend(view.get("name").map(|name| ("name", name)));
    let (verb, what, effect) = match (act::bulk(view)?, action) {
        (Some((action, selection)), _) => {
            let tasks = counted(selection.act(view.huey(), Action::Count, &mut drop)?, "task");
            match action {
                Action::Retry => ("Retry", tasks, "Each is enqueued again, with all its retries."),
                Action::Revoke => ("Revoke", tasks, "They end as revoked, and can be restored."),
                _ => ("Delete", tasks, "This cannot be undone. Any that match by then go too."),
            }
        }
        (_, "revoke-name") => (
            "Revoke",
            "every task of this name".into(),
            "Those that are running are asked to stop, and all that come end as revoked, until it is restored.",
        ),
        (_, "unlock") => {
            ("Free", "this lock".into(), "Its owner may still be running, and is not told.")
        }
        _ => return Err(Error::Invalid(format!("{action:?} is not a change"))),
    };
    Ok(html! {
        section.card.question {
            h1 { (verb) " " (what) "?" }
            dl { @for (name, value) in &fields { dt { (name) } dd { (value) } } }
            p { (effect) }
            div.actions { a.button href=(back) autofocus { "Cancel" } (view.button_back(verb, action, &fields, &back)) }
        }
    })
}
