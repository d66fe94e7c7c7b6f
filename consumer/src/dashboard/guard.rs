//! What every request must pass: its host, its password, and for a change, where it came from.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use super::Dashboard;

const HEADERS: [(header::HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Without scheme, port or case.
pub(super) fn host_name(text: &str) -> Option<String> {
    let authority: Authority =
        text.trim().rsplit("://").next()?.trim_end_matches('/').parse().ok()?;
    Some(authority.host().trim_matches(['[', ']', '.']).to_lowercase())
}

pub(super) async fn guard(
    State(dashboard): State<Arc<Dashboard>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match dashboard.refusal(&request) {
        None => next.run(request).await,
        Some(refusal @ (StatusCode::UNAUTHORIZED, _)) => {
            let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="huey", charset="UTF-8""#)];
            (challenge, refusal).into_response()
        }
        Some(refusal) => refusal.into_response(),
    };
    response.headers_mut().extend(HEADERS.map(|(name, it)| (name, HeaderValue::from_static(it))));
    response
}

impl Dashboard {
    fn refusal(&self, request: &Request) -> Option<(StatusCode, &'static str)> {
        let header = |name: &str| request.headers().get(name).and_then(|value| value.to_str().ok());
        let host = header("host").or(request.uri().authority().map(Authority::as_str));
        let is_known = |name: String| {
            name == "localhost" || name.parse::<IpAddr>().is_ok() || self.hosts.contains(&name)
        };
        if !host.and_then(host_name).is_some_and(is_known) {
            return Some((
                StatusCode::FORBIDDEN,
                "this host name is not allowed; add it with --allow-host or allow_hosts\n",
            ));
        }
        if self
            .password
            .as_ref()
            .is_some_and(|it| !header("authorization").is_some_and(|sent| proves(sent, it)))
        {
            return Some((StatusCode::UNAUTHORIZED, "the password is missing or wrong\n"));
        }
        if request.method().is_safe() {
            return None;
        }
        if self.is_read_only {
            return Some((StatusCode::FORBIDDEN, "this dashboard is read-only\n"));
        }
        // A page can forge neither header. Browsers send the first only over HTTPS and to loopback.
        let is_own = match (header("sec-fetch-site"), header("origin")) {
            (Some(site), _) => site == "same-origin",
            (None, origin) => origin.and_then(|it| it.split_once("://")).map(|it| it.1) == host,
        };
        (!is_own).then_some((
            StatusCode::FORBIDDEN,
            "a change must come from the dashboard's own pages\n",
        ))
    }
}

fn proves(authorization: &str, password: &str) -> bool {
    let sent = match authorization.split_once(' ') {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Some(token.trim().into()),
        Some((scheme, login)) if scheme.eq_ignore_ascii_case("basic") => {
            let login = BASE64_STANDARD.decode(login.trim()).unwrap_or_default();
            login.splitn(2, |byte| *byte == b':').nth(1).map(<[u8]>::to_vec)
        }
        _ => None,
    };
    !password.is_empty() && sent.is_some_and(|sent| sent.ct_eq(password.as_bytes()).into())
}
