//! The one guard around the application's code. Tasks, hooks, listeners, initialisers, codecs and
//! the `Serialize` and `Deserialize` of arguments and results can all panic. Wherever the queue
//! calls such code for its own purposes, it does so through this module.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::types::error::Result;
use crate::types::failure::Failure;

/// Turns a panic into a failure.
pub fn caught<T>(work: impl FnOnce() -> T) -> Result<T, Failure> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let failure = Failure::from_panic(&*payload);
        // The value that was thrown can have a destructor that panics too.
        if let Err(second) = catch_unwind(AssertUnwindSafe(|| drop(payload))) {
            std::mem::forget(second);
        }
        failure
    })
}

/// Logs a panic, for code whose failure must not change any outcome.
pub(crate) fn logged<T>(who: &str, work: impl FnOnce() -> T) -> Option<T> {
    caught(work).inspect_err(|panic| tracing::error!("{who} {panic}")).ok()
}

/// Turns a panic into the error of a conversion.
pub(crate) fn as_error<T>(convert: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    caught(convert).map_err(|panic| format!("reading it {panic}"))?
}
