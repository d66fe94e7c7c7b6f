//! The changes that the dashboard can make. A form names one in its `do` field.

use std::str::FromStr;

use huey::{Error, Result};

use crate::human::counted;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    // These apply to the task in the `id` field.
    Retry,
    Revoke,
    Restore,
    // These apply to every task that the filter fields select.
    RetryAll,
    RevokeAll,
    Purge,
    // These apply to whatever the `name` field names.
    RevokeName,
    RestoreName,
    PauseQueue,
    ResumeQueue,
    EnableEntry,
    DisableEntry,
    RunEntry,
    HoldGroup,
    ReleaseGroup,
    ReleaseLock,
}

impl Action {
    const ALL: [Self; 16] = [
        Self::Retry,
        Self::Revoke,
        Self::Restore,
        Self::RetryAll,
        Self::RevokeAll,
        Self::Purge,
        Self::RevokeName,
        Self::RestoreName,
        Self::PauseQueue,
        Self::ResumeQueue,
        Self::EnableEntry,
        Self::DisableEntry,
        Self::RunEntry,
        Self::HoldGroup,
        Self::ReleaseGroup,
        Self::ReleaseLock,
    ];

    /// Returns the value of the `do` field.
    pub fn name(self) -> &'static str {
        match self {
            Self::Retry => "retry",
            Self::Revoke => "revoke",
            Self::Restore => "restore",
            Self::RetryAll => "retry-all",
            Self::RevokeAll => "revoke-all",
            Self::Purge => "purge",
            Self::RevokeName => "revoke-name",
            Self::RestoreName => "restore-name",
            Self::PauseQueue => "pause",
            Self::ResumeQueue => "resume",
            Self::EnableEntry => "enable",
            Self::DisableEntry => "disable",
            Self::RunEntry => "run",
            Self::HoldGroup => "hold",
            Self::ReleaseGroup => "release",
            Self::ReleaseLock => "unlock",
        }
    }

    /// Returns the sentence that is shown after the action has changed `count` things.
    pub fn success_message(self, count: u64) -> String {
        let tasks = counted(count, "task");
        match self {
            Self::Retry | Self::RetryAll | Self::Restore | Self::RunEntry => {
                format!("Enqueued {tasks}.")
            }
            Self::Revoke | Self::RevokeAll => format!("Revoked {tasks}."),
            Self::Purge => format!("Deleted {tasks}."),
            Self::RevokeName => "Tasks of that name will end as revoked.".into(),
            Self::RestoreName => "Tasks of that name may run again.".into(),
            Self::PauseQueue => "The queue is paused.".into(),
            Self::ResumeQueue => "The queue is served again.".into(),
            Self::EnableEntry => "The entry is enabled.".into(),
            Self::DisableEntry => "The entry is disabled.".into(),
            Self::HoldGroup => "The group is held.".into(),
            Self::ReleaseGroup => "The group is released.".into(),
            Self::ReleaseLock => "The lock is free.".into(),
        }
    }
}

impl FromStr for Action {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|action| action.name() == name).ok_or_else(|| unsupported(name))
    }
}

/// Returns the error for a `do` field that a handler does not accept.
pub(super) fn unsupported(name: &str) -> Error {
    Error::Invalid(format!("{name:?} is not a change"))
}
