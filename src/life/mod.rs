//! A task's life after its claim. [`admit`] decides whether it starts, a worker runs it,
//! [`Job::end`] turns the outcome into a transaction, and [`settle`] commits that.

mod admission;
mod arrival;
mod aside;
mod close;
mod ending;
mod inputs;
mod log;
mod permits;
mod recovery;
mod rejected;
mod settle;
mod twins;

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Mutex;
use std::time::Duration;

use huey_storage::{Place, Stored, Time};

pub use self::admission::{Admitted, Site, admit};
pub use self::aside::Lane;
pub(crate) use self::inputs::clear_spent;
pub use self::recovery::{Strikes, hand_back, mark_key, recover};
pub use self::rejected::settle;
pub(crate) use self::settle::settle_once;
pub use self::settle::{Ending, Settled, Tidings};
use crate::enqueue::FollowUps;
use crate::envelope::{Part, Refusal};
use crate::message::{self, Header};
use crate::notices::{Notices, Subject};
use crate::registry::Definition;
use crate::{Failure, FailureKind, Huey, Options, Progress, codec};

/// What a run gives: the encoded result, or why there is none.
pub type Outcome = Result<Vec<u8>, Stop>;

#[derive(Debug)]
pub enum Stop {
    /// It is retried if it has retries left.
    Failed(Failure),
    /// It ends, whatever retries it has left.
    Final(Failure),
    /// It asked to be run again.
    Again(Place, Failure),
    /// It asked that its group be held for this long.
    Hold(Duration, Failure),
    TimedOut,
    /// Its worker died under it, in the way that this says.
    Crashed(String),
    /// The arguments do not fit this program's version of the task, which never started.
    Unreadable(String),
}

impl Stop {
    pub(crate) fn revoked() -> Self {
        Self::Final(Failure::revoked())
    }
}

/// Who ended a claim, and when.
#[derive(Debug, Clone, Copy)]
pub struct Report<'a> {
    pub consumer: &'a str,
    /// Tells this program from one that may be able to read other arguments.
    pub build: fn() -> u32,
    /// `None` if the task did not run.
    pub started: Option<Time>,
    pub finished: Time,
}

/// A stored task whose message has been read.
pub struct Opened {
    pub stored: Stored,
    pub(crate) header: Header,
    arguments: Part,
    pub(crate) options: Options,
    pub(crate) effects: Mutex<Effects>,
}

/// What a task has done through its context.
#[derive(Default)]
pub(crate) struct Effects {
    pub follow_ups: FollowUps,
    pub progress: Option<Progress>,
    /// It has seen that it is revoked.
    pub was_told: bool,
}

/// The copy has done nothing through a context.
impl Clone for Opened {
    fn clone(&self) -> Self {
        Self {
            stored: self.stored.clone(),
            header: self.header.clone(),
            arguments: self.arguments.clone(),
            options: self.options.clone(),
            effects: Mutex::default(),
        }
    }
}

impl Opened {
    /// Checks the signature. Of a message that is refused, only what it holds in the storage is
    /// believed, so that ending it frees that.
    pub(crate) fn new(huey: &Huey, stored: Stored) -> (Self, Option<Refusal>) {
        let (header, arguments, refusal) = match message::open(&huey.config.sealer, &stored.task) {
            Ok((header, arguments)) => (header, arguments, None),
            Err(refusal) => (message::holdings(&stored.task), Part::EMPTY, Some(refusal)),
        };
        let definition = huey.registry().get(&stored.task.name).filter(|_| refusal.is_none());
        let options = huey.options(definition, &header.options);
        (Self { stored, header, arguments, options, effects: Mutex::default() }, refusal)
    }

    pub fn strikes(&self) -> Strikes {
        self.stored.strikes.into()
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.options.timeout.filter(|timeout| !timeout.is_zero())
    }

    pub fn attempt(&self) -> u32 {
        self.header.retried.saturating_add(1)
    }

    pub(crate) fn arguments(&self) -> &[u8] {
        self.arguments.of(&self.stored.task.body)
    }

    pub(crate) fn is_last_attempt(&self) -> bool {
        self.header.retried >= self.options.retries.unwrap_or(0)
    }

    pub(crate) fn has_expired(&self, now: Time) -> bool {
        let is_due = !self.header.is_waiting() && self.header.start.is_none();
        let life = self.options.expires.filter(|life| is_due && !life.is_zero());
        life.map(|life| self.stored.due + life)
            .into_iter()
            .chain(self.header.expires_at)
            .any(|end| end < now)
    }
}

/// A claimed task that is genuine, and that this program knows.
pub struct Job {
    /// Boxed, since a job is moved many times on its way to a worker.
    opened: Box<Opened>,
    definition: &'static Definition,
    /// Where it waits if it is handed back, once admission has looked at its limits.
    return_to: Option<Box<permits::WaitingPlace>>,
}

impl Deref for Job {
    type Target = Opened;

    fn deref(&self) -> &Opened {
        &self.opened
    }
}

impl Job {
    /// Checks the signature and finds the task, or else says how the claim ends.
    pub fn open(huey: &Huey, stored: Stored, report: Report<'_>) -> Result<Self, Box<Ending>> {
        let (opened, refusal) = Opened::new(huey, stored);
        let ending = match (refusal, huey.registry().get(&opened.stored.task.name)) {
            (Some(why @ (Refusal::Newer(_) | Refusal::UnknownValue | Refusal::Encrypted)), _) => {
                aside::unreadable(huey, &opened, report, &why.to_string())
            }
            (Some(why), _) => {
                let message = format!("the message was rejected: {why}");
                opened.close(huey, report, Err(Failure::new(FailureKind::Rejected, message)))
            }
            (None, None) => aside::unknown(huey, &opened),
            (None, Some(definition)) => {
                return Ok(Self { opened: opened.into(), definition, return_to: None });
            }
        };
        Err(ending.into())
    }

    pub fn definition(&self) -> &'static Definition {
        self.definition
    }

    /// The arguments as JSON that is equal for equal values.
    pub(crate) fn comparable(&self) -> Cow<'_, [u8]> {
        codec::comparable(Some(self.definition), self.arguments())
    }

    /// Whether it is revoked, other than by a notice that only one task may use up.
    pub(crate) fn is_revoked(&self, notices: &Notices) -> bool {
        let by_id = notices.get(Subject::Claim, &self.stored.task.id);
        by_id.is_some_and(|notice| notice.number == self.header.created.micros())
            || notices.get(Subject::Task, self.definition.name).is_some_and(|it| it.number == 0)
    }
}
