//! The task that a request asks to enqueue.

use std::collections::BTreeMap;

use axum::http::HeaderMap;
use huey::{Call, Error, Huey, Result};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::human::parse_duration;
use crate::ops::enqueue::{self, Json};
use crate::ops::schedule::parse_time;

/// A task to enqueue. What is left out is as the task declares it.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"task\": .., \"args\": ..}")]
pub(super) struct NewTask {
    /// The task's name, or a unique suffix of it.
    task: String,
    /// Its arguments: an object by name, or an array by position.
    #[schema(value_type = Option<serde_json::Value>)]
    args: Option<Json>,
    /// An id of the caller's choice. While a task or a record has it, a repeat of the request enqueues nothing.
    id: Option<String>,
    /// Up to 10 tags, by which the task can be found.
    tags: Option<Vec<String>>,
    /// What the task and its middleware can read from their context.
    headers: Option<BTreeMap<String, String>>,
    queue: Option<String>,
    /// A higher one runs first.
    priority: Option<i32>,
    /// How many seconds must pass before the task starts.
    delay: Option<f64>,
    /// The time before which the task does not start, in RFC 3339.
    eta: Option<String>,
    /// The tasks with the same name and key run one at a time, in order.
    ordered_key: Option<String>,
    /// The tenant, among whom a queue is shared fairly.
    fair_key: Option<String>,
}

impl NewTask {
    /// The call is part of the trace that the request's own headers name.
    pub fn into_call(self, huey: &Huey, request_headers: &HeaderMap) -> Result<Call<Json>> {
        let Self {
            task,
            args,
            id,
            tags,
            headers,
            queue,
            priority,
            delay,
            eta,
            ordered_key,
            fair_key,
        } = self;
        if delay.is_some() && eta.is_some() {
            return Err(Error::Invalid("a task cannot have both a delay and an eta".into()));
        }
        let delay = delay.map(|seconds| parse_duration(&seconds.to_string())).transpose();
        let delay =
            delay.map_err(|_| Error::Invalid("the delay is negative or too long".into()))?;
        let of_request =
            |name: &str| Some((name.into(), request_headers.get(name)?.to_str().ok()?.into()));
        let trace = ["traceparent", "tracestate"].into_iter().filter_map(of_request);
        let (tags, headers) =
            (tags.unwrap_or_default(), trace.chain(headers.unwrap_or_default()).collect());
        let mut call =
            enqueue::NewTask { task, arguments: args, id, queue, priority, delay, tags, headers }
                .into_call(huey)?;
        if let Some(eta) = eta {
            // A time without an offset depends on a zone, and the caller's is not known.
            let time = parse_time(&eta, "UTC")?;
            if time != parse_time(&eta, "Etc/GMT-1")? {
                return Err(Error::Invalid(format!(
                    "the eta {eta:?} needs an offset, such as Z or +01:00"
                )));
            }
            call = call.eta(time);
        }
        call = ordered_key.into_iter().fold(call, Call::ordered_key);
        Ok(fair_key.into_iter().fold(call, Call::fair_key))
    }
}
