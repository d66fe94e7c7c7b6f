//! A task's life after its claim: [`Job::open`] checks it, a worker runs it, and [`Job::end`]
//! turns the outcome into one transaction. Nothing here touches a storage or a thread.

mod aside;
mod ending;
mod recovery;

use std::ops::Range;
use std::time::Duration;

use huey_storage::{Stored, Time};

pub use self::aside::Lane;
pub use self::ending::Ending;
pub use self::recovery::{Strikes, hand_back, mark_key, recover};
use crate::envelope::Refusal;
use crate::message::{self, Header};
use crate::registry::Definition;
use crate::{Failure, Huey, Options};

/// What a run gives: the result as JSON, or why there is none.
pub type Outcome = Result<Vec<u8>, Stop>;

#[derive(Debug)]
pub enum Stop {
    Failed(Failure),
    TimedOut,
    /// Its worker died under it, in the way that this says.
    Crashed(String),
    /// The arguments do not fit this program's version of the task, which never started.
    Unreadable(String),
}

/// Who ran a task, and when.
#[derive(Debug, Clone, Copy)]
pub struct Report<'a> {
    pub consumer: &'a str,
    /// Tells this program from one that may be able to read other arguments.
    pub build: fn() -> u32,
    pub started: Time,
    pub finished: Time,
}

/// A claimed task that is genuine, and that this program knows.
pub struct Job {
    stored: Stored,
    header: Header,
    arguments: Range<usize>,
    definition: &'static Definition,
    options: Options,
}

impl Job {
    /// Checks the signature and finds the task, or else says how the claim ends.
    pub fn open(huey: &Huey, stored: Stored, report: Report<'_>) -> Result<Self, Ending> {
        let (header, arguments) = match message::open(&huey.config.sealer, &stored.task) {
            Ok(opened) => opened,
            Err(newer @ Refusal::Newer(_)) => {
                return Err(aside::unreadable(huey, &stored, report, &newer.to_string()));
            }
            Err(refusal) => return Err(ending::reject(huey, &stored, report, refusal)),
        };
        let Some(definition) = huey.registry().get(&stored.task.name) else {
            return Err(aside::unknown(huey, &stored));
        };
        let options = huey.options(Some(definition), &header.options);
        let job = Self { stored, header, arguments, definition, options };
        if job.strikes().crashes >= recovery::MOST_CRASHES {
            let how = "its consumer died while running nothing else".into();
            return Err(job.end(huey, Err(Stop::Crashed(how)), report));
        }
        Ok(job)
    }

    pub fn stored(&self) -> &Stored {
        &self.stored
    }

    pub fn definition(&self) -> &'static Definition {
        self.definition
    }

    pub fn strikes(&self) -> Strikes {
        self.stored.strikes.into()
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.options.timeout.filter(|timeout| !timeout.is_zero())
    }

    pub(crate) fn arguments(&self) -> &[u8] {
        &self.stored.task.body[self.arguments.clone()]
    }

    pub(crate) fn attempt(&self) -> u32 {
        self.header.retried.saturating_add(1)
    }

    pub(crate) fn is_last_attempt(&self) -> bool {
        self.header.retried >= self.options.retries.unwrap_or(0)
    }
}
