//! The frame around every page: the head, the navigation bar and the banners.

use maud::{DOCTYPE, Markup, html};

use super::guard::Access;
use super::request::Request;
use super::routes::Page;

#[derive(Default)]
pub(super) struct Frame<'a> {
    /// Whether the script fetches the page again every few seconds.
    pub refreshes: bool,
    /// The outcome of the action that led here.
    pub message: Option<Markup>,
    /// The way from this page's directory to the dashboard's. It is empty for every real page.
    pub root: &'a str,
    /// A title for something that is not one of the pages.
    pub title: Option<&'a str>,
}

/// Wraps a page's content in a whole HTML document.
pub(super) fn document(request: &Request, frame: Frame<'_>, content: Markup) -> Markup {
    let instance = request.huey.name();
    let root = frame.root;
    let current_tab = request.page.tab().filter(|_| frame.title.is_none());
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (frame.title.unwrap_or(request.page.title())) " · " (instance) }
                link rel="icon" href={ (root) "icon.svg" };
                link rel="stylesheet" href={ (root) "style.css" };
                script src={ (root) "script.js" } {}
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header {
                    a.brand href={ (root) "overview" } { img src={ (root) "icon.svg" } alt=""; (instance) }
                    nav aria-label="Pages" {
                        @for page in Page::ALL.into_iter().filter(|page| page.tab() == Some(*page)) {
                            a href={ (root) (page.path()) } aria-current=[(current_tab == Some(page)).then_some("page")] { (page.title()) }
                        }
                    }
                    form role="search" action={ (root) "task" } {
                        input #find type="search" name="id" placeholder="Task id or name  ( / )" aria-label="Find a task by its id or name" required;
                    }
                    div.switches {
                        @match request.access {
                            Access::Full => {}
                            Access::ReadOnly => { span.badge { "read-only" } }
                            Access::ReadOnlyLogin => { a.badge href={ (root) "login" } title="Log in to make changes" { "read-only" } }
                        }
                        button #live type="button" aria-pressed="true" hidden { "Live" }
                        button #theme type="button" aria-label="Switch between light and dark" hidden { "◐" }
                    }
                }
                p #offline .banner.bad.floating role="alert" hidden { "The dashboard does not answer. This is the last that it showed." }
                @if let Some(message) = frame.message { p #outcome .banner.good.floating role="status" { (message) } }
                main #main data-live=[frame.refreshes.then(|| request.current_url())] { (content) }
            }
        }
    }
}

/// The content of an error page. Without a `root` to link to, it says that the page keeps trying.
pub(super) fn error_message(heading: &str, message: &str, root: Option<&str>) -> Markup {
    html! {
        section.empty.trouble {
            h1 { (heading) }
            p { (message) }
            @if let Some(root) = root { a.button href={ (root) "overview" } { "To the overview" } } @else { p { "This page keeps trying." } }
        }
    }
}
