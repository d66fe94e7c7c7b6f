//! The service on axum.

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use huey::{Huey, Record, TaskId};
use tracing::Instrument;

use crate::{count_words, trace};

pub async fn serve(huey: Huey, listener: std::net::TcpListener) -> std::io::Result<()> {
    let routes = Router::new().route("/reports", post(order)).route("/reports/{id}", get(show));
    listener.set_nonblocking(true)?;
    axum::serve(tokio::net::TcpListener::from_std(listener)?, routes.with_state(huey)).await
}

async fn order(
    State(huey): State<Huey>,
    headers: HeaderMap,
    text: String,
) -> Result<Json<TaskId>, StatusCode> {
    let headers =
        headers.iter().filter_map(|(name, it)| Some((name.to_string(), it.to_str().ok()?.into())));
    let request = trace::continued(tracing::info_span!("request"), headers);
    let handle = huey.enqueue_async(count_words::task(text)).instrument(request).await;
    Ok(Json(handle.map_err(status)?.id().clone()))
}

async fn show(
    State(huey): State<Huey>,
    Path(id): Path<String>,
) -> Result<Json<Record>, StatusCode> {
    huey.handle::<()>(id).record_async().await.map(Json).map_err(status)
}

fn status(error: huey::Error) -> StatusCode {
    match error {
        huey::Error::NotFound(_) => StatusCode::NOT_FOUND,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}
