//! Why a consumer could not start or go on.

/// The result of starting or stopping a consumer.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// One sentence that says what went wrong.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: impl std::fmt::Display) -> Self {
        Self(format!("{message:#}"))
    }
}

impl From<huey::Error> for Error {
    fn from(error: huey::Error) -> Self {
        Self::new(error)
    }
}

impl From<huey::storage::Error> for Error {
    fn from(error: huey::storage::Error) -> Self {
        Self::new(error)
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}
