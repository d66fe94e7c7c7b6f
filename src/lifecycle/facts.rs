//! What a decision about a task depends on, apart from the task itself.

use huey_storage::Time;

use crate::format::header::StoredAttempt;
use crate::statistics::sample::{Outcome, Sample};
use crate::store::Store;
use crate::task::config::Config;
use crate::task::loaded::LoadedTask;
use crate::types::event::{Event, EventKind};
use crate::types::failure::Failure;

#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    pub config: &'a Config,
    /// Whether results go to a storage of their own.
    pub has_result_storage: bool,
    /// The name of the consumer that decides. It is empty for an operator's command.
    pub consumer: &'a str,
    /// Identifies this program, as opposed to one that may be able to read other arguments.
    pub build: fn() -> u32,
    /// When the attempt started, or `None` if the task did not run.
    pub started: Option<Time>,
    pub now: Time,
}

impl<'a> Facts<'a> {
    /// The facts for a task that has not run, outside any consumer.
    pub fn of(store: &'a Store) -> Self {
        Self {
            config: &store.config,
            has_result_storage: store.results.is_some(),
            consumer: "",
            build: || 0,
            started: None,
            now: store.client.now(),
        }
    }

    /// The attempt that ends now, as it is stored.
    pub fn attempt(self, failure: Option<Failure>) -> StoredAttempt {
        StoredAttempt {
            started: self.started,
            finished: self.now,
            consumer: self.consumer.into(),
            failure,
        }
    }

    /// What the statistics count for this claim, if they are kept.
    pub fn sample(self, task: &LoadedTask, outcome: Outcome) -> Option<Sample> {
        let stored = &task.stored;
        self.config.keeps_statistics.then(|| Sample {
            id: String::new(),
            task: task.name(),
            outcome,
            at: self.now,
            times: self.started.map(|started| (started.since(stored.due), self.now.since(started))),
        })
    }

    /// An event about a task, if anyone listens for events.
    pub fn event(
        self,
        task: &LoadedTask,
        kind: EventKind,
        failure: Option<&Failure>,
    ) -> Option<Event> {
        self.config.listeners.wants_events().then(|| Event {
            failure: failure.cloned(),
            ..Event::of(kind, &task.stored.task, task.attempt())
        })
    }
}
