//! The dashboard: pages made on the server, which work without their one small script.
//!
//! Every page is in one directory and every link is relative, so it works under any path and
//! behind any proxy. Task data reaches a page only through maud, which escapes it.

mod act;
mod chart;
mod guard;
mod layout;
mod pages;
mod view;

use std::sync::Arc;

use axum::extract::{Form, OriginalUri, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use huey::Huey;

use self::pages::Page;
use self::view::{Fields, View};

const ASSETS: [(&str, &str, &str); 3] = [
    ("/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/script.js", "text/javascript; charset=utf-8", include_str!("assets/script.js")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// The pages of `consumer APP dashboard`, to mount in an axum application behind its own login.
///
/// ```
/// # let huey = huey::Huey::builder("my-app").storage("memory://").build()?;
/// let dashboard = huey_consumer::Dashboard::new(&huey).allow_hosts(["shop.example.com"]);
/// let app: axum::Router = axum::Router::new().nest_service("/admin/queue", dashboard.router());
/// # Ok::<(), huey::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Dashboard {
    huey: Huey,
    is_read_only: bool,
    hosts: Vec<String>,
    password: Option<String>,
}

impl Dashboard {
    /// One that answers as `localhost` or an IP address, asks for no login and can change things.
    pub fn new(huey: &Huey) -> Self {
        Self { huey: huey.clone(), is_read_only: false, hosts: Vec::new(), password: None }
    }

    /// Whether it refuses every change.
    pub fn read_only(self, is_read_only: bool) -> Self {
        Self { is_read_only, ..self }
    }

    /// The other names that it answers to. Any else is refused, so that no web page can reach it
    /// by pointing a name of its own at this machine.
    pub fn allow_hosts(mut self, hosts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.hosts.extend(hosts.into_iter().filter_map(|host| guard::host_name(host.as_ref())));
        self
    }

    /// Asks for this password, with any user name, or as a bearer token.
    pub fn password(self, password: impl Into<String>) -> Self {
        Self { password: Some(password.into().trim().into()), ..self }
    }

    /// The router, to nest under any path.
    pub fn router(self) -> Router {
        let (dashboard, mut router) = (Arc::new(self), Router::new());
        for page in pages::ALL {
            let handler = move |State(it), Query(fields)| show(it, page, fields);
            router = router.route(&format!("/{}", page.path), get(handler));
        }
        for (path, kind, text) in ASSETS {
            router = router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)));
        }
        let router = router.route("/", get(home)).route("/act", post(change));
        let guard = middleware::from_fn_with_state(dashboard.clone(), guard::guard);
        router.layer(guard).with_state(dashboard)
    }
}

impl std::fmt::Debug for Dashboard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Dashboard").field("huey", &self.huey).finish_non_exhaustive()
    }
}

/// Relative links need the slash.
async fn home(State(dashboard): State<Arc<Dashboard>>, OriginalUri(uri): OriginalUri) -> Response {
    match uri.path().rsplit('/').next() {
        Some("") | None => show(dashboard, &pages::ALL[0], Fields::new()).await,
        Some(last) => Redirect::to(&format!("./{last}/{}", pages::ALL[0].path)).into_response(),
    }
}

async fn show(dashboard: Arc<Dashboard>, page: &'static Page, fields: Fields) -> Response {
    respond(View::new(dashboard, page, fields), |view| {
        Ok(Html(layout::page(view, (view.page.render)(view)?, true).into_string()).into_response())
    })
    .await
}

async fn change(State(dashboard): State<Arc<Dashboard>>, Form(fields): Form<Fields>) -> Response {
    let view = View::new(dashboard, &pages::ALL[0], fields);
    respond(view, |view| Ok(Redirect::to(&act::carry_out(view)?).into_response())).await
}

/// Calls to the storage block, so they have a thread.
async fn respond(view: View, work: fn(&View) -> huey::Result<Response>) -> Response {
    let answer = move || {
        work(&view).unwrap_or_else(|error| {
            let (status, heading) = match error {
                huey::Error::Storage(_) => {
                    (StatusCode::SERVICE_UNAVAILABLE, "The storage does not answer")
                }
                huey::Error::NotFound(_) => (StatusCode::NOT_FOUND, "There is no such task"),
                _ => (StatusCode::BAD_REQUEST, "That cannot be done"),
            };
            let is_live = status.is_server_error() && view.get("do").is_none();
            let page = layout::page(&view, layout::trouble(heading, &error, is_live), is_live);
            (status, Html(page.into_string())).into_response()
        })
    };
    let answered = tokio::task::spawn_blocking(answer).await;
    answered.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}
