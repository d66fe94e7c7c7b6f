//! The HTTP routes.

use std::fmt::Display;
use std::io::Cursor;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use huey::Huey;
use image::{ImageError, ImageFormat, ImageReader, Limits};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::settings::Settings;
use crate::thumbnails::{self, Album};

const MAX_MIB: usize = 8;
const MAX_SIDE: u32 = 4096;

type App = State<(Huey, Settings)>;
type Reply = (StatusCode, Json<Value>);

/// Serves `POST /uploads` and `GET /uploads/{id}`.
pub fn router(huey: Huey, settings: Settings) -> Router {
    Router::new()
        .route("/uploads", post(upload))
        .route("/uploads/{id}", get(status))
        .layer(DefaultBodyLimit::max(MAX_MIB << 20))
        .with_state((huey, settings))
}

async fn upload(
    State((huey, settings)): App,
    body: Result<Bytes, BytesRejection>,
) -> Result<Reply, Reply> {
    let png = body
        .map_err(|e| refuse(e.status(), format!("cannot read a body of at most {MAX_MIB} MiB")))?;
    let accept = move || {
        check(&png)?;
        let id = thumbnails::start(&huey, &settings, &png).map_err(internal)?;
        Ok((StatusCode::ACCEPTED, Json(json!({ "id": id }))))
    };
    tokio::task::spawn_blocking(accept).await.map_err(internal)?
}

async fn status(State((huey, settings)): App, Path(id): Path<Uuid>) -> Result<Json<Value>, Reply> {
    let status = match huey.handle::<Album>(id.to_string()).poll_async().await {
        Ok(None) => json!({ "status": "processing" }),
        Ok(Some(album)) if settings.upload(id).exists() => {
            json!({ "status": "done", "thumbnails": album.thumbnails })
        }
        Ok(Some(_)) | Err(huey::Error::NotFound(_)) => {
            return Err(refuse(StatusCode::NOT_FOUND, "no such upload"));
        }
        Err(huey::Error::Failed(_)) => json!({ "status": "failed" }),
        Err(error) => return Err(internal(error)),
    };
    Ok(Json(status))
}

/// Decodes the whole image, so that a damaged upload is refused now and does not fail a task later.
fn check(png: &[u8]) -> Result<(), Reply> {
    let mut limits = Limits::default();
    (limits.max_image_width, limits.max_image_height) = (Some(MAX_SIDE), Some(MAX_SIDE));
    let mut reader = ImageReader::with_format(Cursor::new(png), ImageFormat::Png);
    reader.limits(limits);
    reader.decode().map(drop).map_err(|error| match error {
        ImageError::Limits(_) => refuse(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("an image has at most {MAX_SIDE} pixels a side"),
        ),
        _ => refuse(StatusCode::BAD_REQUEST, format!("not a valid PNG: {error}")),
    })
}

fn refuse(status: StatusCode, why: impl Display) -> Reply {
    (status, Json(json!({ "error": why.to_string() })))
}

fn internal(error: impl Display) -> Reply {
    eprintln!("error: {error:#}");
    refuse(StatusCode::INTERNAL_SERVER_ERROR, "internal error")
}
