//! What is stuck, how much goes through, and each queue.

use huey::statistics::{Outcome, Queue, Recent};
use huey::{Result, TaskState};
use maud::{Markup, html};

use crate::dashboard::chart::chart;
use crate::dashboard::layout::{badge, empty, number, table, task_link, text, when, window};
use crate::dashboard::view::{View, link};
use crate::doctor;
use crate::human::{self, figure, percent, span};
use crate::listing::UNFINISHED;

const MOST_RECENT: usize = 8;

pub(super) fn render(view: &View) -> Result<Markup> {
    let (huey, (last, windows)) = (view.huey(), window(view));
    let (stats, queues, activity) = (huey.stats()?, huey.queues()?, huey.activity(last)?);
    let (consumers, recent) = (huey.consumers()?, huey.recent()?);
    let problems = [
        doctor::without_progress(&consumers),
        doctor::stalled(&queues),
        doctor::set_aside(&queues),
        doctor::unscheduled(huey, &consumers)?,
    ];
    let (busy, workers) =
        consumers.iter().fold((0, 0), |all, it| (all.0 + it.busy, all.1 + it.workers));
    let (completed, others): (Vec<_>, Vec<_>) =
        recent.iter().partition(|it| it.outcome == Outcome::Completed);
    Ok(html! {
        div.title { h1 { "Overview" } (windows) }
        @for problem in problems.iter().flatten() {
            p.banner.warn { strong.sentence { (problem.detail) "." } " " @if let Some(remedy) = &problem.remedy { span.sentence { (remedy) "." } } }
        }
        div.tiles {
            @for state in UNFINISHED {
                (tile(&link("tasks", [("state", state.name())]), state.name(), &human::number(stats.count(*state))))
            }
            (tile("consumers", "workers busy", &format!("{busy} of {workers}")))
            (tile("figures", "a minute", &figure(activity.total.per_minute)))
            (tile("failures", "error rate", &percent(activity.total.error_rate)))
        }
        div.pair {
            (chart("Throughput", &activity, &[Outcome::Completed]))
            (chart("Errors", &activity, &[Outcome::Failed, Outcome::Retried]))
        }
        section.card {
            h2 { "Queues" }
            @if queues.is_empty() { (empty("No queues yet", "A queue appears with its first task.")) }
            @else { (table(["Queue", "#Pending", "#Oldest", "#Consumers", ""], queues.iter().map(|it| queue(view, it)))) }
        }
        div.pair {
            section.card { h2 { "Lately completed" } (events(&completed, "Tasks appear here as consumers finish them.")) }
            section.card { h2 { "Lately not completed" } (events(&others, "Failures, retries and revocations appear here.")) }
        }
    })
}

fn tile(href: &str, label: &str, value: &str) -> Markup {
    html! { a.tile href=(href) { strong { (value) } span { (label) } } }
}

fn queue(view: &View, queue: &Queue) -> [Markup; 5] {
    let (name, pending) =
        ([("name", &*queue.name)], [("state", TaskState::Pending.name()), ("queue", &queue.name)]);
    [
        html! { a href=(link("tasks", pending)) { (queue.name) } @if queue.paused { " " (badge("paused")) } },
        number(queue.pending),
        text(queue.oldest.map(span).unwrap_or_default()),
        number(queue.consumers as u64),
        html! {
            div.actions {
                @if queue.pending > 0 { (view.ask("Purge", "purge", &pending)) }
                @if queue.paused { (view.button("Resume", "resume", &name)) } @else { (view.button("Pause", "pause", &name)) }
            }
        },
    ]
}

fn events(events: &[&Recent], hint: &str) -> Markup {
    if events.is_empty() {
        return empty("Nothing yet", hint);
    }
    html! {
        ul.events {
            @for it in events.iter().take(MOST_RECENT) {
                li {
                    (task_link(&it.id, &it.task))
                    @if it.outcome != Outcome::Completed { (badge(it.outcome.name())) }
                    @else if let Some(seconds) = it.seconds { span.faint { (span(seconds)) } }
                    (when(it.at))
                }
            }
        }
    }
}
