//! The frame around every page, and the small parts that pages share.

use std::time::{Duration, SystemTime};

use huey::TaskId;
use maud::{DOCTYPE, Markup, html};

use super::view::{View, link};
use super::{act, pages};
use crate::human;

const WINDOWS: [(&str, u64); 3] = [("1 h", 1), ("24 h", 24), ("7 d", 168)];

/// A live page is fetched again every few seconds.
pub(super) fn page(view: &View, content: Markup, is_live: bool) -> Markup {
    let instance = view.huey().name();
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (view.page.title) " · " (instance) }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="style.css";
                script src="script.js" {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header {
                    a.brand href="overview" { img src="icon.svg" alt=""; (instance) }
                    nav aria-label="Pages" {
                        @for page in pages::ALL.iter().filter(|page| page.path == page.tab) {
                            a href=(page.path) aria-current=[(page.path == view.page.tab).then_some("page")] { (page.title) }
                        }
                    }
                    form role="search" action="task" {
                        input #find type="search" name="id" placeholder="Task id  ( / )" aria-label="Find a task by its id" required;
                    }
                    div.switches {
                        @if !view.can_change() { span.badge { "read-only" } }
                        button #live type="button" aria-pressed="true" hidden { "Live" }
                        button #theme type="button" aria-label="Switch between light and dark" hidden { "◐" }
                    }
                }
                p #offline .banner.bad role="alert" hidden { "The dashboard does not answer. This is the last that it showed." }
                @if let Some(word) = act::word_of(view) { p.banner.good role="status" { (word) } }
                main #main data-live=[(is_live && view.page.path != "confirm").then(|| view.here())] { (content) }
            }
        }
    }
}

pub(super) fn trouble(heading: &str, error: &huey::Error, will_retry: bool) -> Markup {
    html! {
        section.empty.trouble {
            h1 { (heading) }
            p { (error) }
            @if will_retry { p { "This page keeps trying." } } @else { a.button href="overview" { "To the overview" } }
        }
    }
}

pub(super) fn empty(heading: &str, hint: &str) -> Markup {
    html! { div.empty { strong { (heading) } p { (hint) } } }
}

/// A heading that starts with `#` is over numbers. On a phone, rows become cards.
pub(super) fn table<const N: usize>(
    head: [&str; N],
    rows: impl IntoIterator<Item = [Markup; N]>,
) -> Markup {
    let columns =
        head.map(|it| (it.trim_start_matches('#'), it.starts_with('#').then_some("number")));
    html! {
        div.scroll { table {
            thead { tr { @for (name, class) in columns { th scope="col" class=[class] { (name) } } } }
            tbody {
                @for row in rows {
                    tr { @for (cell, (name, class)) in row.iter().zip(columns) { td class=[class] data-label=(name) { (cell) } } }
                }
            }
        } }
    }
}

pub(super) fn text(text: impl std::fmt::Display) -> Markup {
    html! { (text) }
}

/// Zeros are faint, so that the eye finds the rest.
pub(super) fn number(count: u64) -> Markup {
    html! { span.faint[count == 0] { (human::number(count)) } }
}

/// `word` is a state or an outcome.
pub(super) fn badge(word: &'static str) -> Markup {
    html! { span class={ "badge " (word) } { (word) } }
}

pub(super) fn when(time: SystemTime) -> Markup {
    let exact = human::time(time);
    html! { time datetime=(exact) title=(exact) { (human::relative(time)) } }
}

pub(super) fn task_link(id: &TaskId, label: &str) -> Markup {
    html! { a href=(link("task", [("id", id.as_str())])) { (label) } }
}

pub(super) fn progress(progress: &huey::Progress) -> Markup {
    html! {
        span.progress {
            @if progress.total > 0 { progress value=(progress.done) max=(progress.total) {} }
            (human::number(progress.done))
            @if progress.total > 0 { " of " (human::number(progress.total)) }
            @if !progress.message.is_empty() { " · " (progress.message) }
        }
    }
}

/// How far back the figures go, and the links that change that.
pub(super) fn window(view: &View) -> (Duration, Markup) {
    let chosen = view.get("hours").and_then(|it| it.parse().ok());
    let hours = WINDOWS.iter().map(|it| it.1).find(|it| Some(*it) == chosen).unwrap_or(1);
    let links = html! {
        nav.tabs aria-label="How far back" {
            @for (label, it) in WINDOWS {
                a href={ (view.page.path) "?hours=" (it) } aria-current=[(it == hours).then_some("true")] { (label) }
            }
        }
    };
    (Duration::from_secs(hours * 3600), links)
}
