//! A task as its users see it, finished or not.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use huey_storage::{State, Stored, Task, Time};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Kept;
use crate::envelope::{self, Part};
use crate::life::Lane;
use crate::moment::rfc3339;
use crate::statistics::consumers::Presence;
use crate::{Failure, FailureKind, Huey, Progress, Result, TaskId, codec, keys, message};

/// Where a task is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TaskState {
    /// Due, and waiting for a consumer.
    Pending,
    /// Waiting for its time.
    Scheduled,
    /// Waiting for other steps of its workflow, or for a lock, a limit or its group.
    Waiting,
    /// Claimed by a consumer, which is running it or about to.
    Running,
    /// It has a result.
    Completed,
    /// It is out of retries, or a step that it waited for failed.
    Failed,
    /// Its message was forged, unsigned or damaged.
    Rejected,
    /// It was revoked.
    Revoked,
    /// No consumer took it in time.
    Expired,
    /// It was cancelled, or a step that it waited for was revoked or cancelled, or expired.
    Cancelled,
}

impl TaskState {
    /// Every state: first those of unfinished tasks, then the ways to end.
    pub const ALL: &[Self] = &[
        Self::Pending,
        Self::Scheduled,
        Self::Waiting,
        Self::Running,
        Self::Completed,
        Self::Failed,
        Self::Rejected,
        Self::Revoked,
        Self::Expired,
        Self::Cancelled,
    ];

    /// Its name in lower case.
    pub fn name(self) -> &'static str {
        [
            "pending",
            "scheduled",
            "waiting",
            "running",
            "completed",
            "failed",
            "rejected",
            "revoked",
            "expired",
            "cancelled",
        ][self as usize]
    }

    /// Whether the task has ended.
    pub fn is_finished(self) -> bool {
        self as usize >= Self::Completed as usize
    }

    pub(crate) fn after(failure: Option<&Failure>) -> Self {
        let Some(failure) = failure else { return Self::Completed };
        match (failure.kind(), failure.origin().kind()) {
            (FailureKind::Rejected, _) => Self::Rejected,
            (FailureKind::Revoked, _) => Self::Revoked,
            (FailureKind::Expired, _) => Self::Expired,
            (_, FailureKind::Cancelled | FailureKind::Revoked | FailureKind::Expired) => {
                Self::Cancelled
            }
            _ => Self::Failed,
        }
    }

    pub(super) fn of(stored: &Stored, now: Time) -> Self {
        match stored.state {
            State::Scheduled if stored.due > now => Self::Scheduled,
            State::Ready | State::Scheduled => Self::Pending,
            State::Parked => Self::Waiting,
            State::Claimed => Self::Running,
        }
    }

    /// Where the records of a finished state are.
    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Self::Completed => keys::DONE,
            Self::Failed | Self::Rejected => keys::FAILED,
            _ => keys::DROPPED,
        }
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// Where a task came from, other than a plain enqueue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Origin {
    /// It follows this task, or was enqueued through its context. For a chord, the last member.
    Task(TaskId),
    /// It is a tick of this schedule entry.
    Schedule(String),
}

/// All that is known of a task. As JSON, its times are RFC 3339 in UTC.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Record {
    /// Its id.
    pub id: TaskId,
    /// Its name.
    pub task: String,
    /// Where it is in its life.
    pub state: TaskState,
    /// Its queue.
    pub queue: String,
    /// Its resource group.
    pub group: Option<String>,
    /// Its priority.
    pub priority: i32,
    /// Its arguments, unless the message cannot be trusted or JSON cannot show them.
    pub arguments: Option<Box<RawValue>>,
    /// The headers of its call.
    pub headers: BTreeMap<String, String>,
    /// Where it came from.
    pub origin: Option<Origin>,
    /// The steps that wait for it.
    pub next: Vec<TaskId>,
    /// The first hundred tasks that it enqueued through its context, once it has completed.
    pub children: Vec<TaskId>,
    /// Whether its arguments and headers are stored encrypted.
    pub encrypted: bool,
    /// When it was enqueued.
    #[serde(with = "rfc3339")]
    pub created: SystemTime,
    /// When its latest attempt is or was due.
    #[serde(with = "rfc3339")]
    pub due: SystemTime,
    /// When its latest attempt started. For a running task this shows within a second.
    #[serde(with = "rfc3339")]
    pub started: Option<SystemTime>,
    /// When it ended.
    #[serde(with = "rfc3339")]
    pub finished: Option<SystemTime>,
    /// How long its last attempt took, once it has ended.
    pub seconds: Option<f64>,
    /// The consumer that is running it, or that ended it.
    pub consumer: Option<String>,
    /// The attempts that have ended, oldest first: the last one and up to 20 before it.
    pub attempts: Vec<Attempt>,
    /// What it last reported.
    pub progress: Option<Progress>,
    /// Its result. A list leaves out those that are kept in another storage.
    pub result: Option<Box<RawValue>>,
    /// Why it ended without one.
    pub failure: Option<Failure>,
}

/// One run of a task.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Attempt {
    /// When it started, by its consumer's clock.
    #[serde(with = "rfc3339")]
    pub started: SystemTime,
    /// When it ended.
    #[serde(with = "rfc3339")]
    pub finished: SystemTime,
    /// The consumer that ran it.
    pub consumer: String,
    /// Why it gave no result.
    pub failure: Option<Failure>,
}

impl Attempt {
    fn of(attempt: &message::Attempt) -> Option<Self> {
        let message::Attempt { started, finished, consumer, failure } = attempt.clone();
        Some(Self { started: started?.into(), finished: finished.into(), consumer, failure })
    }
}

impl Record {
    fn new(huey: &Huey, task: &Task, state: TaskState, due: Time) -> Self {
        let opened = message::open(&huey.config.sealer, task);
        let (header, arguments) =
            opened.unwrap_or((message::Header { created: due, ..Default::default() }, Part::EMPTY));
        Self {
            id: task.id.as_str().into(),
            task: task.name.clone(),
            state,
            queue: Lane::parse(&task.queue).queue.into(),
            group: Some(task.group.clone()).filter(|group| !group.is_empty()),
            priority: header.arriving.unwrap_or(task.priority),
            arguments: codec::shown(
                huey.registry().get(&task.name).map(|it| it.arguments_json),
                arguments.of(&task.body),
            ),
            headers: header.headers,
            origin: header.origin,
            next: header.feeds.into_iter().map(|feed| feed.to.into()).collect(),
            children: Vec::new(),
            encrypted: envelope::is_encrypted(&task.body),
            created: header.created.into(),
            due: due.into(),
            started: None,
            finished: None,
            seconds: None,
            consumer: None,
            attempts: header.attempts.iter().filter_map(Attempt::of).collect(),
            progress: None,
            result: None,
            failure: None,
        }
    }

    pub(crate) fn unfinished(huey: &Huey, tasks: &[Stored], now: Time) -> Result<Vec<Self>> {
        let claimed = || tasks.iter().filter(|stored| stored.state == State::Claimed);
        let mut reports =
            huey.link().get(&claimed().map(Progress::key).collect::<Vec<_>>())?.into_iter();
        let mut leases: BTreeMap<&str, Presence> = BTreeMap::new();
        for stored in claimed() {
            if !leases.contains_key(&*stored.place) {
                let lease = huey.link().value(&stored.place)?.unwrap_or_default();
                leases.insert(&stored.place, serde_json::from_slice(&lease).unwrap_or_default());
            }
        }
        let record = |stored: &Stored| {
            let mut record = Self::new(huey, &stored.task, TaskState::of(stored, now), stored.due);
            if stored.state == State::Claimed {
                record.consumer = stored.place.strip_prefix(keys::LEASES).map(Into::into);
                record.started =
                    leases[&*stored.place].running.get(&stored.task.id).map(|it| (*it).into());
                record.progress =
                    reports.next().flatten().and_then(|it| Progress::read(huey, stored, &it));
            }
            record
        };
        Ok(tasks.iter().map(record).collect())
    }
}

impl Kept {
    fn shown(&self, huey: &Huey, result: &[u8]) -> Option<Box<RawValue>> {
        codec::shown(huey.registry().get(&self.header.task).map(|it| it.result_json), result)
    }

    pub fn record(&self, huey: &Huey) -> Record {
        let last = &*self.header.last;
        let mut record = Record::new(huey, &self.task(), self.state(), self.header.due);
        record.attempts.extend(Attempt::of(last));
        Record {
            started: last.started.map(Into::into),
            finished: Some(last.finished.into()),
            seconds: last.started.map(|started| last.finished.since(started).as_secs_f64()),
            consumer: Some(last.consumer.clone()).filter(|consumer| !consumer.is_empty()),
            progress: self.header.progress.clone(),
            result: self.shown(huey, self.result.of(&self.sealed)),
            failure: last.failure.clone(),
            children: self.header.children.iter().map(|id| id.as_str().into()).collect(),
            encrypted: record.encrypted || envelope::is_encrypted(&self.sealed),
            ..record
        }
    }
}

impl Huey {
    /// The record of a task, unless it has ended and that has expired or been taken.
    pub fn record(&self, id: impl Into<TaskId>) -> Result<Option<Record>> {
        let id = id.into();
        if !id.is_possible() {
            return Ok(None);
        }
        // In this order, a task that ends between the two reads is found by the second.
        if let Some(stored) = self.link().find(id.as_str())? {
            return Ok(Record::unfinished(self, &[stored], self.link().time()?)?.pop());
        }
        let Some(kept) = Kept::find(self, id.as_str())? else { return Ok(None) };
        let result = kept.outcome(self)?.ok().and_then(|result| kept.shown(self, &result));
        Ok(Some(Record { result, ..kept.record(self) }))
    }
}
