//! What a check reports.

use serde::{Serialize, Serializer};

/// The subject of a finding.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Check {
    Connection,
    Format,
    Writes,
    Clocks,
    Server,
    Consumers,
    Queues,
    Limits,
    Order,
    Tenants,
    Tasks,
    Messages,
    Schedule,
    RedBeat,
}

impl Check {
    pub fn name(self) -> &'static str {
        match self {
            Self::Connection => "connection",
            Self::Format => "format",
            Self::Writes => "writes",
            Self::Clocks => "clocks",
            Self::Server => "server",
            Self::Consumers => "consumers",
            Self::Queues => "queues",
            Self::Limits => "limits",
            Self::Order => "order",
            Self::Tenants => "tenants",
            Self::Tasks => "tasks",
            Self::Messages => "messages",
            Self::Schedule => "schedule",
            Self::RedBeat => "redbeat",
        }
    }
}

impl Serialize for Check {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// A problem, or the statement that a check found none.
#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub check: Check,
    pub ok: bool,
    pub detail: String,
    pub remedy: Option<String>,
    /// The name of the task that this is about, if it is about only one.
    #[serde(skip)]
    pub task: Option<String>,
}

impl Finding {
    pub(super) fn ok(check: Check, detail: impl Into<String>) -> Self {
        Self { check, ok: true, detail: detail.into(), remedy: None, task: None }
    }

    pub(super) fn problem(check: Check, detail: impl Into<String>, remedy: &str) -> Self {
        Self { check, ok: false, detail: detail.into(), remedy: Some(remedy.into()), task: None }
    }
}
