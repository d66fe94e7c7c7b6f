//! Carries a W3C trace context from whoever enqueues a task to the worker that runs it.

use std::collections::HashMap;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

/// Writes `traceparent` into each call, and makes it the parent of the task's span.
pub fn carry(builder: huey::Builder) -> huey::Builder {
    builder
        .headers(|headers| {
            let mut carrier = HashMap::new();
            TraceContextPropagator::new().inject_context(&Span::current().context(), &mut carrier);
            headers.extend(carrier);
        })
        .span(|ctx| {
            continued(tracing::info_span!("task", name = ctx.name()), ctx.headers().clone())
        })
}

/// `span`, as part of the trace that `headers` name.
pub fn continued(span: Span, headers: impl IntoIterator<Item = (String, String)>) -> Span {
    let carrier: HashMap<_, _> = headers.into_iter().collect();
    let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
    span
}

pub fn current_id() -> String {
    Span::current().context().span().span_context().trace_id().to_string()
}

/// A real service gives the provider an exporter.
pub fn start() {
    let traces =
        tracing_opentelemetry::layer().with_tracer(SdkTracerProvider::default().tracer("web"));
    let log = tracing_subscriber::fmt::layer().with_ansi(false);
    tracing_subscriber::registry().with(traces).with(log).with(LevelFilter::INFO).init();
}
