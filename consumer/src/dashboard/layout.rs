//! The frame around every page: the head, the navigation bar and the banners.

use maud::{DOCTYPE, Markup, html};

use super::perform;
use super::request::Request;
use super::routes::Page;

/// Wraps a page's content in a whole HTML document. With `auto_refresh`, the script fetches the
/// page again every few seconds.
pub(super) fn document(request: &Request, content: Markup, auto_refresh: bool) -> Markup {
    let instance = request.huey.name();
    // A question must not change while the user is reading it.
    let auto_refresh = auto_refresh && request.page != Page::Confirmation;
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (request.page.title()) " · " (instance) }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="style.css";
                script src="script.js" {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header {
                    a.brand href="overview" { img src="icon.svg" alt=""; (instance) }
                    nav aria-label="Pages" {
                        @for page in Page::ALL.into_iter().filter(|page| page.tab() == Some(*page)) {
                            a href=(page.path()) aria-current=[(request.page.tab() == Some(page)).then_some("page")] { (page.title()) }
                        }
                    }
                    form role="search" action="task" {
                        input #find type="search" name="id" placeholder="Task id  ( / )" aria-label="Find a task by its id" required;
                    }
                    div.switches {
                        @if request.is_read_only { span.badge { "read-only" } }
                        button #live type="button" aria-pressed="true" hidden { "Live" }
                        button #theme type="button" aria-label="Switch between light and dark" hidden { "◐" }
                    }
                }
                p #offline .banner.bad role="alert" hidden { "The dashboard does not answer. This is the last that it showed." }
                @if let Some(message) = perform::result_message(request) { p.banner.good role="status" { (message) } }
                main #main data-live=[auto_refresh.then(|| request.current_url())] { (content) }
            }
        }
    }
}

/// The content of an error page.
pub(super) fn error_message(heading: &str, error: &huey::Error, will_retry: bool) -> Markup {
    html! {
        section.empty.trouble {
            h1 { (heading) }
            p { (error) }
            @if will_retry { p { "This page keeps trying." } } @else { a.button href="overview" { "To the overview" } }
        }
    }
}
