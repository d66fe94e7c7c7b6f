//! A task with its arguments and options, not yet enqueued.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::time::{Duration, SystemTime};

use huey_storage::Place;
use serde::Serialize;

use crate::{Options, TaskDef, codec};

/// One call of a task whose result is a `T`. Nothing happens until it is
/// [enqueued](crate::Huey::enqueue).
#[must_use = "a call does nothing until it is enqueued"]
pub struct Call<T> {
    pub(crate) draft: Draft,
    result: PhantomData<fn() -> T>,
}

/// A call without its result type.
#[derive(Clone)]
pub(crate) struct Draft {
    pub target: Target,
    /// As JSON, or why they cannot be stored.
    pub arguments: Result<Vec<u8>, String>,
    pub options: Options,
    pub place: Place,
}

#[derive(Clone)]
pub(crate) enum Target {
    Linked(&'static TaskDef),
    Named(Cow<'static, str>),
}

impl Target {
    pub fn name(&self) -> &str {
        match self {
            Self::Linked(def) => def.name(),
            Self::Named(name) => name,
        }
    }
}

impl<T> Call<T> {
    pub(crate) fn new(target: Target, arguments: Result<Vec<u8>, String>) -> Self {
        let draft = Draft { target, arguments, options: Options::new(), place: Place::Now };
        Self { draft, result: PhantomData }
    }

    /// A call by name, for a producer that does not link the task's code.
    ///
    /// `arguments` is a struct or map by parameter name, a tuple or array by position, or `()`.
    /// The consumer applies the task's own options, but the queue and priority are decided here.
    pub fn named(name: impl Into<Cow<'static, str>>, arguments: impl Serialize) -> Self {
        Self::new(Target::Named(name.into()), codec::encode(&arguments))
    }

    /// Starts no sooner than this long after it is enqueued.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.draft.place = Place::After(delay);
        self
    }

    /// Starts no sooner than this time, by the storage's clock.
    pub fn eta(mut self, time: impl Into<SystemTime>) -> Self {
        self.draft.place = Place::At(time.into().into());
        self
    }

    /// Sets several options at once.
    pub fn options(mut self, options: Options) -> Self {
        self.draft.options = options.or(&self.draft.options);
        self
    }
}

impl<T> Clone for Call<T> {
    fn clone(&self) -> Self {
        Self { draft: self.draft.clone(), result: PhantomData }
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("task", &self.draft.target.name()).finish_non_exhaustive()
    }
}
