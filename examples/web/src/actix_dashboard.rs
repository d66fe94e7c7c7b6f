//! Mounts the dashboard in actix-web. The dashboard is a tower service, and actix-web has request and
//! response types of its own, so this converts between them.

use actix_web::error::ErrorInternalServerError;
use actix_web::http::StatusCode;
use actix_web::web::{self, Bytes, Data};
use actix_web::{HttpRequest, HttpResponse, Result, Scope};
use axum::Router;
use axum::body::{Body, to_bytes};
use huey::Huey;
use huey_consumer::Dashboard;
use tower::ServiceExt;

/// Wrap this scope in your own login, or give the dashboard a password.
pub fn scope(huey: &Huey, path: &str) -> Scope {
    let dashboard = Dashboard::new(huey).router_at(path);
    web::scope(path).app_data(Data::new(dashboard)).default_service(web::to(forward))
}

async fn forward(
    dashboard: Data<Router>,
    request: HttpRequest,
    body: Bytes,
) -> Result<HttpResponse> {
    let mut forwarded = axum::http::Request::builder()
        .method(request.method().as_str())
        .uri(request.uri().to_string());
    for (name, value) in request.headers() {
        forwarded = forwarded.header(name.as_str(), value.as_bytes());
    }
    let forwarded = forwarded.body(Body::from(body)).map_err(ErrorInternalServerError)?;
    let Ok(reply) = dashboard.get_ref().clone().oneshot(forwarded).await;

    let status = StatusCode::from_u16(reply.status().as_u16()).map_err(ErrorInternalServerError)?;
    let mut response = HttpResponse::build(status);
    for (name, value) in reply.headers() {
        response.append_header((name.as_str(), value.as_bytes()));
    }
    Ok(response
        .body(to_bytes(reply.into_body(), usize::MAX).await.map_err(ErrorInternalServerError)?))
}
