//! The live consumers, and what they are running.

use huey::statistics::Consumer;
use huey::{Record, Result};
use maud::{Markup, html};

use crate::dashboard::layout::{empty, progress, table, task_link, text, when};
use crate::dashboard::view::View;
use crate::human::{clip, gist};

const MOST_RUNNING: usize = 50;

pub(super) fn render(view: &View) -> Result<Markup> {
    let (consumers, running) = (view.huey().consumers()?, view.huey().running(MOST_RUNNING)?);
    let head = ["Consumer", "Busy", "Queues", "Schedules", "Started", "Seen"];
    Ok(html! {
        div.title { h1 { "Consumers" } }
        section.card {
            @if consumers.is_empty() { (empty("No consumer is running", "Tasks wait until one starts.")) }
            @else { (table(head, consumers.iter().map(consumer))) }
        }
        section.card {
            h2 { "Running longest" }
            @if running.is_empty() { (empty("Nothing is running", "A task appears here within a second of its start.")) }
            @else { (table(["Task", "Started", "Consumer", "Progress or arguments", ""], running.iter().map(|it| task(view, it)))) }
        }
    })
}

fn consumer(it: &Consumer) -> [Markup; 6] {
    [
        html! { (it.name) small.faint { (it.kind) " workers, version " (it.version) } },
        html! { span.progress { progress value=(it.busy) max=(it.workers.max(1)) {} (it.busy) " of " (it.workers) } },
        text(if it.queues.is_empty() { "all".into() } else { it.queues.join(", ") }),
        text(if it.periodic { "yes" } else { "no" }),
        when(it.started),
        when(it.seen),
    ]
}

fn task(view: &View, record: &Record) -> [Markup; 5] {
    [
        task_link(&record.id, &record.task),
        record.started.map(when).unwrap_or_default(),
        text(record.consumer.as_deref().unwrap_or_default()),
        record.progress.as_ref().map_or(html! { code { (clip(&gist(record), 100)) } }, progress),
        html! { div.actions { (super::task::button(view, record)) } },
    ]
}
