//! Plain requests to servers that a test has started.

use ureq::http::{HeaderMap, Request};

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

/// Sends a request, without following redirects or using a proxy.
pub fn send(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Result<Reply, ureq::Error> {
    let config =
        ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None);
    let agent = config.timeout_global(Some(crate::PATIENCE)).build().new_agent();
    let request = Request::builder().method(method).uri(url);
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let (head, mut body) = agent.run(request.body(body)?)?.into_parts();
    Ok(Reply { status: head.status.as_u16(), headers: head.headers, text: body.read_to_string()? })
}

#[track_caller]
pub fn get(url: &str) -> Reply {
    send("GET", url, &[], "").unwrap()
}
