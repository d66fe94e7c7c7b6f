//! The front page: current problems, throughput, the queues, and recent outcomes.

use huey::statistics::{Outcome, Queue, Recent};
use huey::{Result, TaskState};
use maud::{Markup, html};

use crate::dashboard::action::Action;
use crate::dashboard::buttons::{button, confirm_button};
use crate::dashboard::chart::chart;
use crate::dashboard::request::Request;
use crate::dashboard::routes::Page;
use crate::dashboard::time_window::TimeWindow;
use crate::dashboard::widgets::{
    badge, empty_state, number, problems, relative_time, table, task_link, text,
};
use crate::human::{self, percent, rounded, span};
use crate::ops::doctor;
use crate::ops::selection::UNFINISHED;

/// How many outcomes each list of recent ones shows.
const MAX_RECENT: usize = 8;

pub(super) fn render(request: &Request) -> Result<Markup> {
    let huey = &request.huey;
    let window = TimeWindow::of(request);
    let stats = huey.stats()?;
    let queues = huey.queues()?;
    let activity = huey.activity(window.duration())?;
    let consumers = huey.consumers()?;
    let recent = huey.recent()?;
    let findings = doctor::quick_problems(huey, &request.write_probe, &queues, &consumers)?;

    let busy: usize = consumers.iter().map(|consumer| consumer.busy).sum();
    let workers: usize = consumers.iter().map(|consumer| consumer.workers).sum();
    let (completed, others): (Vec<_>, Vec<_>) =
        recent.iter().partition(|it| it.outcome == Outcome::Completed);
    Ok(html! {
        div.title { h1 { "Overview" } (window.tabs(request)) }
        (problems(&findings))
        div.tiles {
            @for state in UNFINISHED {
                (tile(&Page::Tasks.url([("state", state.name())]), state.name(), &human::number(stats.count(*state))))
            }
            (tile(Page::Consumers.path(), "workers busy", &format!("{busy} of {workers}")))
            (tile(Page::Statistics.path(), "a minute", &rounded(activity.total.per_minute)))
            (tile(Page::Failures.path(), "of runs failed", &percent(activity.total.error_rate)))
        }
        div.pair {
            (chart("Throughput", &activity, &[Outcome::Completed]))
            (chart("Errors", &activity, &[Outcome::Failed, Outcome::Retried]))
        }
        section.card {
            h2 { "Queues" }
            @if queues.is_empty() { (empty_state("No queues yet", "A queue appears with its first task.")) }
            @else { (table(["Queue", "#Pending", "#Oldest", "#Consumers", ""], queues.iter().map(|queue| queue_row(request, queue)))) }
        }
        div.pair {
            section.card { h2 { "Lately completed" } (event_list(&completed, "Tasks appear here as consumers finish them.")) }
            section.card { h2 { "Lately not completed" } (event_list(&others, "Failures, retries and revocations appear here.")) }
        }
    })
}

fn tile(href: &str, label: &str, value: &str) -> Markup {
    html! { a.tile href=(href) { strong { (value) } span { (label) } } }
}

fn queue_row(request: &Request, queue: &Queue) -> [Markup; 5] {
    let target = [("name", queue.name.as_str())];
    let pending = [("state", TaskState::Pending.name()), ("queue", &queue.name)];
    [
        html! { a href=(Page::Tasks.url(pending)) { (queue.name) } @if queue.paused { " " (badge("paused")) } },
        number(queue.pending),
        text(queue.oldest.map(span).unwrap_or_default()),
        number(queue.consumers as u64),
        html! {
            div.actions {
                @if queue.pending > 0 { (confirm_button(request, "Purge", Action::Purge, &pending)) }
                @if queue.paused { (button(request, "Resume", Action::ResumeQueue, &target)) }
                @else { (button(request, "Pause", Action::PauseQueue, &target)) }
            }
        },
    ]
}

fn event_list(events: &[&Recent], hint: &str) -> Markup {
    if events.is_empty() {
        return empty_state("Nothing yet", hint);
    }
    html! {
        ul.events {
            @for it in events.iter().take(MAX_RECENT) {
                li {
                    (task_link(&it.id, &it.task))
                    @if it.outcome != Outcome::Completed { (badge(it.outcome.name())) }
                    @else if let Some(seconds) = it.seconds { span.faint { (span(seconds)) } }
                    (relative_time(it.at))
                }
            }
        }
    }
}
