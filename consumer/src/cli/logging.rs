//! The `tracing` subscriber of a consumer that has the process to itself.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::sync::Arc;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::{self, writer::BoxMakeWriter};
use tracing_subscriber::prelude::*;

use super::flags::{LogFormat, Logging};
use crate::{Error, Result};

/// Does nothing if the application has set a subscriber. Only a run logs its progress by default.
pub(super) fn start(logging: &Logging, is_run: bool) -> Result<()> {
    if tracing::dispatcher::has_been_set() {
        return Ok(());
    }
    let level = |level| Targets::new().with_default(level);
    let filter = match (logging.verbose, std::env::var("HUEY_LOG").or(std::env::var("RUST_LOG"))) {
        (2.., _) => level(LevelFilter::TRACE),
        (1, _) => level(LevelFilter::DEBUG),
        _ if logging.quiet || !is_run => level(LevelFilter::WARN),
        (_, Ok(filter)) if !filter.is_empty() => filter.parse().map_err(|error| {
            Error::new(format!(
                "HUEY_LOG or RUST_LOG is not a filter such as info,my_app=debug: {error}"
            ))
        })?,
        _ => level(LevelFilter::INFO),
    };
    let (writer, is_terminal) = match &logging.logfile {
        Some(path) => {
            let file = File::options().append(true).create(true).open(path);
            let file =
                file.map_err(|it| Error::new(format!("cannot log to {}: {it}", path.display())))?;
            (BoxMakeWriter::new(Arc::new(file)), false)
        }
        None => (BoxMakeWriter::new(io::stderr), io::stderr().is_terminal()),
    };
    let colour = is_terminal && std::env::var_os("NO_COLOR").is_none();
    // Reporting that the log cannot be written would panic when standard error is a closed pipe.
    let lines = fmt::layer().with_writer(writer).with_ansi(colour).log_internal_errors(false);
    let lines = match if logging.simple { LogFormat::Simple } else { logging.log_format } {
        LogFormat::Full => lines.with_target(logging.verbose > 0).boxed(),
        LogFormat::Simple => lines.with_target(false).with_level(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let _ = tracing_subscriber::registry().with(lines).with(filter).try_init();
    Ok(())
}
