//! Limits across all consumers. Each is a line: a running task has a permit on that of its
//! concurrency, and each start leaves one on that of its rate until the period has passed.

use std::fmt;

use huey_storage::{Capacity, State, Time, Txn};

use super::canonical;
use crate::notices::{Notice, Subject};
use crate::options::check_name;
use crate::{Huey, Options, Result, keys};

/// The limits of one task or shared name, or of one key under it.
#[derive(Clone)]
pub struct Limit {
    huey: Huey,
    name: String,
    key: Option<String>,
}

/// How much of a limit is in use.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// The tasks that count towards its concurrency.
    pub running: usize,
    /// The starts that count towards its rate.
    pub started: usize,
    /// The tasks that wait for either.
    pub waiting: u64,
    /// The concurrency that has been set at run time.
    pub concurrency: Option<u32>,
    /// The starts in a period that have been set at run time.
    pub rate: Option<u32>,
}

/// The lines of a task's concurrency and rate.
pub(crate) fn lines(task: &str, options: &Options, arguments: &[u8]) -> [String; 2] {
    let key = options.limit_by.as_ref().map(|name| {
        let json = canonical::arguments(arguments).remove(&**name).unwrap_or("null".into());
        serde_json::from_str(&json).unwrap_or(json)
    });
    named(options.limit.as_deref().unwrap_or(task), key.as_deref())
}

fn named(name: &str, key: Option<&str>) -> [String; 2] {
    let key = key.map(|key| match check_name("key", key) {
        Ok(()) => format!("\u{1f}{key}"),
        Err(_) => format!("\u{1f}\u{1f}{}", canonical::digest([key])),
    });
    [keys::LIMITS, keys::RATES]
        .map(|kind| [kind, name, key.as_deref().unwrap_or_default()].concat())
}

impl Huey {
    /// The limits of the task called `name`, or of those whose [`limit`](Options::limit) is.
    pub fn limit(&self, name: &str) -> Limit {
        Limit { huey: self.clone(), name: self.canonical(name).into(), key: None }
    }
}

impl Limit {
    /// Those of one value of the argument that the task is [limited by](Options::limit_by):
    /// a text as it is, and any other value as JSON.
    #[must_use]
    pub fn key(self, key: impl fmt::Display) -> Self {
        Self { key: Some(key.to_string()), ..self }
    }

    /// How much is in use now.
    pub fn usage(&self) -> Result<Usage> {
        let (link, lines) = (self.huey.link(), self.lines()?);
        let used =
            |line: &str| link.read(|storage| storage.holders(line)).map(|holders| holders.len());
        let set =
            |line: &str| Subject::Limit.read(link, line).map(|it| it.map(|it| it.number as u32));
        let parked = link.read(|storage| storage.counts(State::Parked))?;
        Ok(Usage {
            running: used(&lines[0])?,
            started: used(&lines[1])?,
            waiting: parked
                .iter()
                .filter(|(line, _)| lines.contains(line))
                .map(|(_, count)| count)
                .sum(),
            concurrency: set(&lines[0])?,
            rate: set(&lines[1])?,
        })
    }

    /// Replaces the concurrency that the task has in its code, or goes back to that with `None`.
    /// With 0, none starts. Tasks that have already been let through go on.
    pub fn set_concurrency(&self, most: impl Into<Option<u32>>) -> Result<()> {
        self.set(&self.lines()?[0], most.into())
    }

    /// The same for the number of starts in the task's period.
    pub fn set_rate(&self, starts: impl Into<Option<u32>>) -> Result<()> {
        self.set(&self.lines()?[1], starts.into())
    }

    /// Forgets the starts that count towards the rate. A running task's place is freed only by its
    /// end, or by its consumer's death.
    pub fn reset(&self) -> Result<()> {
        let [_, line] = self.lines()?;
        let holders = self.huey.link().read(|storage| storage.holders(&line))?;
        // A permit under a plain id belongs to a task that has been let through and not started.
        let starts = holders.iter().filter(|holder| holder.contains(char::is_control));
        self.huey
            .link()
            .commit_all(&starts.map(|it| Txn::new().release(&line, it)).collect::<Vec<_>>())?;
        Ok(())
    }

    fn set(&self, line: &str, most: Option<u32>) -> Result<()> {
        let notice = match most {
            Some(most) => Subject::Limit.post(line, Notice::lasting(most.into()), Time::ZERO),
            None => Subject::Limit.withdraw(line),
        };
        // The code's own number may not be known here. The first task that starts sets it.
        self.huey.link().apply(notice.resize(line, Capacity::Limit(most.unwrap_or(1))))?;
        Ok(())
    }

    fn lines(&self) -> Result<[String; 2]> {
        check_name("limit name", &self.name).map(|()| named(&self.name, self.key.as_deref()))
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Limit").field(&self.name).field(&self.key).finish()
    }
}
