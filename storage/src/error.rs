//! The error of every storage call. Its kind says whether a retry can help.

/// The result of a storage call.
pub type Result<T> = std::result::Result<T, Error>;

/// A failed storage call. Its message is one sentence, and never holds a password.
///
/// # Examples
///
/// ```
/// use huey_storage::{Error, ErrorKind};
///
/// // A backend reports an outage like this, and the caller retries.
/// let error = Error::new(ErrorKind::Unavailable, "the server is restarting");
/// assert_eq!(error.kind(), ErrorKind::Unavailable);
/// assert_eq!(error.to_string(), "the server is restarting");
/// ```
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    is_full: bool,
}

/// Why a storage call failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The URL, the instance name or the request is wrong.
    Invalid,
    /// The storage is unreachable or busy, so a retry may succeed. A commit may have been applied
    /// all the same: send it again under the same id.
    Unavailable,
    /// The storage holds another format version, or damaged data.
    Format,
    /// The storage refused for a reason that needs an operator, such as a full disk.
    Failed,
}

impl Error {
    /// Makes an error, for a backend to return.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), is_full: false }
    }

    /// Why the call failed.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether a commit was not applied only because the storage has no room for new tasks.
    #[doc(hidden)]
    pub fn is_full(&self) -> bool {
        self.is_full
    }

    #[cfg(feature = "redis")]
    pub(crate) fn full(message: &str) -> Self {
        Self { is_full: true, ..Self::new(ErrorKind::Failed, message) }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn damaged(cause: impl std::fmt::Display) -> Self {
        Self::new(ErrorKind::Format, format!("the stored data is damaged: {cause}"))
    }

    pub(crate) fn other_format(found: impl std::fmt::Display) -> Self {
        let message =
            format!("it holds format {found}, which this program cannot read; use a newer huey-rs");
        Self::new(ErrorKind::Format, message)
    }

    pub(crate) fn superseded() -> Self {
        Self::invalid("this commit arrived after a later one from the same sender")
    }

    /// Puts the storage's name in front of the message.
    pub(crate) fn at(self, storage: &str) -> Self {
        Self { message: format!("{storage}: {}", self.message), ..self }
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Failed, error.to_string())
    }
}
