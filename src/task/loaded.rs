//! An unfinished task whose message has been read.

use std::borrow::Cow;
use std::time::Duration;

use huey_storage::{Stored, Task, Time, Txn};

use crate::format::envelope::{OpenError, Sealer, Segment};
use crate::format::header::Header;
use crate::format::history_key::HistoryKey;
use crate::format::lazy_header::{HeaderReader, LazyHeader};
use crate::format::sequence::Sequence;
use crate::format::strikes::Strikes;
use crate::format::subqueue::Subqueue;
use crate::format::{codec, message};
use crate::task::config::Config;
use crate::task::registry::Signature;
use crate::task::routing::{self, Routing};
use crate::types::policies::Delivery;
use crate::types::shared_options::SharedOptions;

#[derive(Clone)]
pub struct LoadedTask {
    /// The task as the storage has it.
    pub stored: Stored,
    pub(crate) header: LazyHeader,
    arguments: Segment,
    /// The task's function, if this program has it.
    pub(crate) signature: Option<&'static Signature>,
    /// The options in force, from the call, the task and the instance.
    pub(crate) options: SharedOptions,
    /// Whether something in the message or the options could keep the task from starting.
    pub(crate) has_conditions: bool,
}

/// What was worked out for the last task that was opened. The tasks of one claim nearly always have
/// the same function and options.
#[derive(Default)]
pub(crate) struct LastOpened {
    headers: HeaderReader,
    options: Option<Resolved>,
}

/// The options in force for a function and a call's options.
struct Resolved {
    task: Option<&'static Signature>,
    call: SharedOptions,
    in_force: SharedOptions,
    has_conditions: bool,
}

impl LastOpened {
    fn resolve(
        &mut self,
        config: &Config,
        task: Option<&'static Signature>,
        call: &SharedOptions,
    ) -> &Resolved {
        let address = |task: Option<&'static Signature>| task.map(std::ptr::from_ref);
        self.options.take_if(|last| address(last.task) != address(task) || last.call != *call);
        self.options.get_or_insert_with(|| {
            let in_force = config.options(task, call);
            let has_conditions = in_force.has_conditions();
            Resolved { task, call: call.clone(), in_force: in_force.into(), has_conditions }
        })
    }
}

impl LoadedTask {
    /// Checks the signature and reads the message, and finds the task's function if this program
    /// has it. If reading fails, the header says only which keys and permits the task holds, so
    /// that finishing the task still frees them.
    pub(crate) fn open(
        config: &Config,
        stored: Stored,
        last: &mut LastOpened,
    ) -> (Self, Option<OpenError>) {
        let opened =
            message::parts(&config.sealer, &stored.task).and_then(|[header, arguments]| {
                Ok((last.headers.read(header.of(&stored.task.body))?, arguments))
            });
        let (header, arguments, error) = match opened {
            Ok((header, arguments)) => (header, arguments, None),
            Err(why) => (message::held_resources(&stored.task).into(), Segment::EMPTY, Some(why)),
        };
        let signature = config.registry.get(&stored.task.name).filter(|_| error.is_none());
        let resolved = last.resolve(config, signature, header.options());
        let has_conditions = resolved.has_conditions || !header.is_simple() || stored.strikes > 0;
        let options = resolved.in_force.clone();
        let mut task = Self { stored, header, arguments, signature, options, has_conditions };
        task.has_conditions |= task.lacks_subqueue();
        (task, error)
    }

    /// Whether the task belongs in a keyed subqueue, and has been stored elsewhere.
    pub(crate) fn lacks_subqueue(&self) -> bool {
        routing::is_keyed(self.signature, &self.options)
            && Subqueue::parse(&self.stored.task.queue).keyed().is_none()
    }

    pub(crate) fn routing(&self) -> Routing<'_> {
        let (name, signature) = (&self.stored.task.name, self.signature);
        Routing { name, signature, options: &self.options, arguments: self.arguments() }
    }

    /// The sequence of which this task is the first.
    pub(crate) fn turn(&self) -> Option<&Sequence> {
        let sequence = if self.header.is_simple() { None } else { self.header.sequence.as_ref() };
        sequence.filter(|sequence| sequence.is_turn_of(&self.stored))
    }

    /// Like [`open`](Self::open), for callers that treat a message the same whether or not it is valid.
    pub(crate) fn new(config: &Config, stored: Stored) -> Self {
        Self::open(config, stored, &mut LastOpened::default()).0
    }

    pub fn id(&self) -> &str {
        &self.stored.task.id
    }

    /// The stored name. It is copied only if it is not that of the task's function.
    pub(crate) fn name(&self) -> Cow<'static, str> {
        let stored = &self.stored.task.name;
        let known = self.signature.map(|task| task.name).filter(|name| name == stored);
        known.map_or_else(|| stored.clone().into(), Cow::Borrowed)
    }

    pub fn strikes(&self) -> Strikes {
        self.stored.strikes.into()
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.options.timeout.filter(|timeout| !timeout.is_zero())
    }

    /// The number of the present attempt, from 1.
    pub(crate) fn attempt(&self) -> u32 {
        self.header.retried.saturating_add(1)
    }

    pub(crate) fn arguments(&self) -> &[u8] {
        self.arguments.of(&self.stored.task.body)
    }

    /// The arguments as they are to be stored, in a retry or in a record.
    pub(crate) fn stored_arguments(&self) -> Cow<'_, [u8]> {
        let signature = self.signature.filter(|_| self.omits_inputs());
        let rest = signature.and_then(|it| codec::without_first(it.parameters, self.arguments()));
        rest.map_or(self.arguments().into(), Cow::Owned)
    }

    /// The task with those arguments.
    pub(crate) fn stored_task(&self, sealer: &Sealer) -> Cow<'_, Task> {
        if !self.omits_inputs() {
            return Cow::Borrowed(&self.stored.task);
        }
        Cow::Owned(message::seal(sealer, &self.stored.task, &self.header, &self.stored_arguments()))
    }

    /// A message that could not be opened has no signature here, so it is never sealed again.
    fn omits_inputs(&self) -> bool {
        self.signature.is_some()
            && !self.header.is_simple()
            && self.header.dependencies.is_some_and(|it| it.is_omitted)
    }

    pub(crate) fn is_last_attempt(&self) -> bool {
        self.header.retried >= self.options.retries.unwrap_or(0)
    }

    pub(crate) fn is_at_most_once(&self) -> bool {
        self.options.delivery == Some(Delivery::AtMostOnce)
    }

    pub(crate) fn history_key(&self) -> HistoryKey {
        HistoryKey::new(self.id(), self.header.created())
    }

    /// The body to store, with a header that says that the task has a history.
    pub(crate) fn body_with_history(&self, sealer: &Sealer) -> Vec<u8> {
        let header = Header { has_history: true, ..Header::clone(&self.header) };
        message::seal(sealer, &self.stored.task, &header, &self.stored_arguments()).body
    }

    /// Makes this copy of a claimed task agree with the storage, once the task has begun its history.
    pub(crate) fn mark_history(&mut self, sealer: &Sealer) {
        let body = self.body_with_history(sealer);
        self.arguments = Segment::Unpacked(self.arguments().into());
        self.stored.task.body = body;
        self.header.has_history = true;
    }

    /// Whether the task waits if its lock is taken. One with a history must not fail halfway over that.
    pub(crate) fn waits_for_lock(&self) -> bool {
        self.options.lock_wait == Some(true) || self.header.has_history()
    }

    /// An expiry is the latest time to begin, so it no longer applies to a task with a history.
    pub(crate) fn has_expired(&self, now: Time) -> bool {
        if self.header.has_history() {
            return false;
        }
        // `expires` counts from when the task is due, so it does not apply while the task waits.
        let is_due = !self.header.is_waiting() && self.header.start.is_none();
        let max_wait = self.options.expires.filter(|max_wait| is_due && !max_wait.is_zero());
        let waited_too_long = max_wait.is_some_and(|max_wait| self.stored.due + max_wait < now);
        waited_too_long || self.header.expires_at.is_some_and(|end| end < now)
    }

    /// A transaction that is applied only while the task is still as it was read.
    pub(crate) fn if_unchanged(&self) -> Txn {
        Txn::new().if_token(self.id(), self.stored.token)
    }
}
