//! Failed tasks, grouped by their name and the pattern of their error.

use std::collections::BTreeMap;

use huey::{Failure, Query, Record, Result, TaskState};
use maud::{Markup, html};

use crate::dashboard::layout::{badge, empty, table, task_link, when};
use crate::dashboard::view::{View, link};
use crate::human::{clip, gist, moment, number};

/// How many of the newest records of each state are grouped, and how many groups are shown.
const MOST_READ: u64 = 5000;
const MOST_GROUPS: usize = 100;

struct Group {
    pattern: String,
    count: u64,
    latest: Record,
}

pub(super) fn render(view: &View) -> Result<Markup> {
    let (mut groups, mut is_cut) = (BTreeMap::new(), false);
    let states = [TaskState::Failed, TaskState::Rejected];
    let stats = view.huey().stats()?;
    for state in states.into_iter().filter(|state| stats.count(*state) > 0) {
        let (mut query, mut read) = (Some(Query::new(state).newest_first(true).limit(200)), 0);
        while let Some(this) = query.take_if(|_| read < MOST_READ) {
            let page = view.huey().list(&this)?;
            (query, read) =
                (page.next.map(|next| this.after(next)), read + page.items.len().max(200) as u64);
            for latest in page.items {
                let pattern = latest.failure.as_ref().map(Failure::pattern).unwrap_or_default();
                let key = (state.name(), latest.task.clone(), pattern.clone());
                groups.entry(key).or_insert(Group { pattern, count: 0, latest }).count += 1;
            }
        }
        is_cut |= query.is_some() && state == TaskState::Failed;
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.count));
    Ok(html! {
        div.title {
            h1 { "Failures" }
            @if !groups.is_empty() { div.actions { (view.ask("Retry everything", "retry-all", &[])) } }
        }
        @if is_cut { p.banner.warn { "These counts are of the newest " (number(MOST_READ)) ". Retrying or deleting a group takes the older ones too." } }
        section.card {
            @if groups.is_empty() { (empty("No failures", "Tasks that run out of retries are kept here, and can be retried.")) }
            @else { (table(["Error", "#Tasks", "Latest", ""], groups.iter().take(MOST_GROUPS).map(|it| row(view, it)))) }
        }
        @if groups.len() > MOST_GROUPS { p.faint { "The " (MOST_GROUPS) " largest groups are shown. " a href="tasks?state=failed" { "List all failed tasks" } } }
    })
}

fn row(view: &View, Group { pattern, count, latest }: &Group) -> [Markup; 4] {
    let filters = [("state", latest.state.name()), ("task", &latest.task), ("pattern", pattern)];
    let list = link("tasks", filters);
    [
        html! {
            @if *count == 1 { (task_link(&latest.id, &latest.task)) } @else { a href=(list) { (latest.task) } }
            @if latest.state != TaskState::Failed { " " (badge(latest.state.name())) }
            code.line { @if *count == 1 { (clip(&gist(latest), 300)) } @else { (pattern) } }
        },
        html! { a href=(list) { (number(*count)) } },
        when(moment(latest)),
        html! {
            div.actions {
                (view.ask("Delete", "purge", &filters))
                @if !super::task::follows_another(latest) {
                    (view.button(if *count == 1 { "Retry" } else { "Retry all" }, "retry-all", &filters))
                }
            }
        },
    ]
}
