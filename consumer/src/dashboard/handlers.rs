//! The router and its handlers.

use std::sync::Arc;

use axum::extract::{Form, OriginalUri, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use huey::{Error, Huey, Result};

use super::guard::{self, AccessPolicy};
use super::request::{Fields, Request};
use super::routes::Page;
use super::{layout, pages, perform};

struct Asset {
    path: &'static str,
    content_type: &'static str,
    body: &'static str,
}

const ASSETS: [Asset; 3] = [
    Asset {
        path: "/style.css",
        content_type: "text/css; charset=utf-8",
        body: include_str!("assets/style.css"),
    },
    Asset {
        path: "/script.js",
        content_type: "text/javascript; charset=utf-8",
        body: include_str!("assets/script.js"),
    },
    Asset {
        path: "/icon.svg",
        content_type: "image/svg+xml",
        body: include_str!("assets/icon.svg"),
    },
];

#[derive(Clone)]
struct AppState {
    huey: Huey,
    is_read_only: bool,
}

impl AppState {
    fn into_request(self, page: Page, fields: Fields) -> Request {
        Request { huey: self.huey, is_read_only: self.is_read_only, page, fields }
    }
}

pub(super) fn router(huey: Huey, policy: AccessPolicy) -> Router {
    let mut router = Router::new().route("/", get(get_root)).route("/act", post(post_action));
    for page in Page::ALL {
        let handler = move |State(state), Query(fields)| get_page(state, page, fields);
        router = router.route(&format!("/{}", page.path()), get(handler));
    }
    for Asset { path, content_type, body } in ASSETS {
        let handler = async move || ([(header::CONTENT_TYPE, content_type)], body);
        router = router.route(path, get(handler));
    }
    let state = AppState { huey, is_read_only: policy.is_read_only };
    router.layer(middleware::from_fn_with_state(Arc::new(policy), guard::enforce)).with_state(state)
}

/// Serves the overview. If the path has no trailing slash, the browser would resolve the page's
/// relative links against the parent directory, so it is redirected instead.
async fn get_root(State(state): State<AppState>, OriginalUri(uri): OriginalUri) -> Response {
    match uri.path().rsplit('/').next() {
        Some("") | None => get_page(state, Page::Overview, Fields::new()).await,
        Some(last) => Redirect::to(&format!("./{last}/{}", Page::Overview.path())).into_response(),
    }
}

async fn get_page(state: AppState, page: Page, fields: Fields) -> Response {
    respond(state.into_request(page, fields), |request| {
        let document = layout::document(request, pages::render(request)?, true);
        Ok(Html(document.into_string()).into_response())
    })
    .await
}

async fn post_action(State(state): State<AppState>, Form(fields): Form<Fields>) -> Response {
    respond(state.into_request(Page::Overview, fields), |request| {
        Ok(Redirect::to(&perform::perform(request)?).into_response())
    })
    .await
}

/// Runs `handler` on a thread where it may block, because calls to the storage do.
async fn respond(request: Request, handler: fn(&Request) -> Result<Response>) -> Response {
    let work = move || handler(&request).unwrap_or_else(|error| error_response(&request, &error));
    let response = tokio::task::spawn_blocking(work).await;
    response.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

fn error_response(request: &Request, error: &Error) -> Response {
    let (status, heading) = match error {
        Error::Storage(_) => (StatusCode::SERVICE_UNAVAILABLE, "The storage does not answer"),
        Error::NotFound(_) => (StatusCode::NOT_FOUND, "There is no such task"),
        _ => (StatusCode::BAD_REQUEST, "That cannot be done"),
    };
    // A page keeps refreshing until the storage is back, but an action is never repeated.
    let auto_refresh = status.is_server_error() && request.field("do").is_none();
    let content = layout::error_message(heading, error, auto_refresh);
    let document = layout::document(request, content, auto_refresh);
    (status, Html(document.into_string())).into_response()
}
