//! The application's listeners, and its hooks that add headers to calls. A panic in one of them is
//! logged and changes nothing else.

use std::collections::BTreeMap;

use huey_storage::Task;

use crate::format::subqueue::Subqueue;
use crate::types::event::{Event, EventKind};
use crate::types::panics;
use crate::types::record::Record;

pub(crate) type Headers = BTreeMap<String, String>;
type Listener<T> = Box<dyn Fn(&T) + Send + Sync>;
type AddHeaders = Box<dyn Fn(&mut Headers) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Listeners {
    pub events: Vec<Listener<Event>>,
    pub final_failures: Vec<Listener<Record>>,
    pub headers: Vec<AddHeaders>,
    /// The names of the headers that a task passes on to its calls, and a step to the rest of its workflow.
    pub inherited_headers: Vec<String>,
}

impl Listeners {
    /// Whether events are worth making.
    pub fn wants_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn wants_final_failures(&self) -> bool {
        !self.final_failures.is_empty()
    }

    pub fn notify(&self, event: &Event) {
        for listener in &self.events {
            panics::logged("a hook", || listener(event));
        }
    }

    pub fn notify_final_failure(&self, record: &Record) {
        for listener in &self.final_failures {
            panics::logged("a hook", || listener(record));
        }
    }

    pub fn add_headers(&self, headers: &mut Headers) {
        for add in &self.headers {
            panics::logged("a hook", || add(headers));
        }
    }
}

impl Event {
    pub(crate) fn of(kind: EventKind, task: &Task, attempt: u32) -> Self {
        Self {
            kind,
            id: task.id.as_str().into(),
            task: task.name.clone(),
            queue: Subqueue::parse(&task.queue).queue.into(),
            attempt,
            failure: None,
        }
    }
}
