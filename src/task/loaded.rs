//! An unfinished task whose message has been read.

use std::borrow::Cow;
use std::time::Duration;

use huey_storage::{Stored, Time, Txn};

use crate::format::envelope::{OpenError, Segment};
use crate::format::message;
use crate::format::message::Header;
use crate::format::strikes::Strikes;
use crate::task::config::Config;
use crate::task::registry::Signature;
use crate::types::policies::Delivery;
use crate::types::shared_options::SharedOptions;

#[derive(Clone)]
pub struct LoadedTask {
    /// The task as the storage has it.
    pub stored: Stored,
    pub(crate) header: Header,
    arguments: Segment,
    /// The task's function, if this program has it.
    signature: Option<&'static Signature>,
    /// The options in force, from the call, the task and the instance.
    pub(crate) options: SharedOptions,
}

/// The options in force for the last task that was opened, with its function and its call's options.
/// The tasks of one claim nearly always have the same.
#[derive(Default)]
pub(crate) struct LastOptions(Option<(Option<&'static Signature>, SharedOptions, SharedOptions)>);

impl LastOptions {
    fn in_force(
        &mut self,
        config: &Config,
        task: Option<&'static Signature>,
        call: &mut SharedOptions,
    ) -> SharedOptions {
        let address = |task: Option<&'static Signature>| task.map(std::ptr::from_ref);
        self.0.take_if(|(last_task, last_call, _)| {
            address(*last_task) != address(task) || last_call != call
        });
        let (_, shared_call, in_force) =
            self.0.get_or_insert_with(|| (task, call.clone(), config.options(task, call).into()));
        call.clone_from(shared_call);
        in_force.clone()
    }
}

impl LoadedTask {
    /// Checks the signature and reads the message, and finds the task's function if this program
    /// has it. If reading fails, the header says only which keys and permits the task holds, so
    /// that finishing the task still frees them.
    pub(crate) fn open(
        config: &Config,
        stored: Stored,
        last: &mut LastOptions,
    ) -> (Self, Result<Option<&'static Signature>, OpenError>) {
        let (mut header, arguments, error) = match message::open(&config.sealer, &stored.task) {
            Ok((header, arguments)) => (header, arguments, None),
            Err(error) => (message::held_resources(&stored.task), Segment::EMPTY, Some(error)),
        };
        let signature = config.registry.get(&stored.task.name).filter(|_| error.is_none());
        let options = last.in_force(config, signature, &mut header.options);
        (Self { stored, header, arguments, signature, options }, error.map_or(Ok(signature), Err))
    }

    /// Like [`open`](Self::open), for callers that treat a message the same whether or not it is valid.
    pub(crate) fn new(config: &Config, stored: Stored) -> Self {
        Self::open(config, stored, &mut LastOptions::default()).0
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

    pub(crate) fn is_last_attempt(&self) -> bool {
        self.header.retried >= self.options.retries.unwrap_or(0)
    }

    pub(crate) fn is_at_most_once(&self) -> bool {
        self.options.delivery == Some(Delivery::AtMostOnce)
    }

    pub(crate) fn has_expired(&self, now: Time) -> bool {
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
