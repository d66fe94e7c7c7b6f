//! Why a task ended without a result, in a form that can be stored and is bounded in size.

use std::any::Any;
use std::error::Error;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::types::id::TaskId;

const MAX_MESSAGE_BYTES: usize = 4000;
const MAX_CAUSES: usize = 12;

/// A task's error. [`source`](Error::source) walks the chain of causes that the task returned.
///
/// `{}` shows the outermost message, and `{:#}` the whole chain.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    kind: FailureKind,
    message: String,
    cause: Option<Box<Failure>>,
}

/// What sort of failure it was.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// The task panicked.
    Panic,
    /// The attempt took longer than its timeout.
    Timeout,
    /// The task crashed its worker or its consumer three times, or was cut short and may run at
    /// most once.
    Crash,
    /// The message was forged, unsigned or damaged, and the task never ran.
    Rejected,
    /// The task's lock was taken.
    Locked,
    /// The task was revoked.
    Revoked,
    /// No consumer took the task before it expired.
    Expired,
    /// The task, or a hook, returned [`Control::cancel`](crate::Control::cancel).
    Cancelled,
    /// A step that this one waited for ended without a result. Its failure is the cause.
    Upstream,
    /// The task returned an error, or a result that cannot be stored.
    #[serde(other)]
    Error,
}

impl Failure {
    /// What sort of failure it was.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// The messages of the error and its causes, outermost first.
    pub fn chain(&self) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(self), |failure| failure.cause.as_deref())
            .map(|failure| failure.message.as_str())
    }

    /// The whole chain, with `…` for what is quoted or holds a digit, so that like errors are equal.
    pub(crate) fn pattern(&self) -> String {
        let text = format!("{self:#}");
        let unquoted = text.split('"').step_by(2).collect::<Vec<_>>().join("\"…\"");
        let is_edge = |c: char| !c.is_alphanumeric();
        let general = |word: &str| match word.trim_matches(is_edge) {
            core if core.contains(|c: char| c.is_ascii_digit() || c == '@') => {
                word.replacen(core, "…", 1)
            }
            _ => word.into(),
        };
        let pattern = unquoted.split_whitespace().map(general).collect::<Vec<_>>().join(" ");
        pattern[..pattern.floor_char_boundary(300)].into()
    }

    pub(crate) fn revoked() -> Self {
        Self::new(FailureKind::Revoked, "the task was revoked")
    }

    pub(crate) fn duplicate(first: &TaskId) -> Self {
        Self::new(
            FailureKind::Cancelled,
            format!("it is a duplicate of task {first}, whose result is not kept"),
        )
    }

    pub(crate) fn expired() -> Self {
        Self::new(FailureKind::Expired, "the task expired before a consumer took it")
    }

    pub(crate) fn of_kind(self, kind: FailureKind) -> Self {
        Self { kind, ..self }
    }

    /// What this means for a step that waited for task `id`. It does not grow along a pipeline.
    pub(crate) fn passed_on(self, id: &str) -> Self {
        if self.kind == FailureKind::Upstream {
            return self;
        }
        let message = format!("it waited for task {id}, which has no result");
        Self { cause: Some(Box::new(self)), ..Self::new(FailureKind::Upstream, message) }
    }

    /// The failure of the step where it began: its cause if it is [`FailureKind::Upstream`], or itself.
    pub fn origin(&self) -> &Self {
        self.cause.as_deref().filter(|_| self.kind == FailureKind::Upstream).unwrap_or(self)
    }

    pub(crate) fn new(kind: FailureKind, message: impl fmt::Display) -> Self {
        let mut message = message.to_string();
        if message.len() > MAX_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
            message.push('…');
        }
        Self { kind, message, cause: None }
    }

    pub(crate) fn from_error(error: &dyn Error) -> Self {
        fn chain(error: &dyn Error, causes: usize) -> Failure {
            let cause = error.source().filter(|_| causes > 0);
            let cause = cause.map(|cause| Box::new(chain(cause, causes - 1)));
            Failure { cause, ..Failure::new(FailureKind::Error, error) }
        }
        chain(error, MAX_CAUSES)
    }

    pub(crate) fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self::new(FailureKind::Panic, format!("panicked: {text}"))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        match &self.cause {
            Some(cause) if f.alternate() => write!(f, ": {cause:#}"),
            _ => Ok(()),
        }
    }
}

impl Error for Failure {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.as_deref().map(|cause| cause as &dyn Error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn like_errors_have_one_pattern() {
        let pattern = |text: &str| Failure::new(FailureKind::Error, text).pattern();
        assert_eq!(
            pattern("order 17 of ann@example.com: no file \"a b.txt\" (os error 2)"),
            "order … of …: no file \"…\" (os error …)"
        );
        assert_ne!(pattern("connection refused"), pattern("connection reset"));
    }
}
