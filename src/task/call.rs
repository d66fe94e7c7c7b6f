//! A task with its arguments and options, not yet enqueued.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use huey_storage::Time;
use serde::Serialize;

use crate::format::codec;
use crate::format::gate::Dependencies;
use crate::format::header::Start;
use crate::format::tags::Tags;
use crate::task::registry::Signature;
use crate::types::error::Result;
use crate::types::id::TaskId;
use crate::types::moment::Moment;
use crate::types::options::{Options, with_options};
use crate::types::policies::{Delivery, Names, Rate, Until};

/// One call of a task whose result is a `T`, or a workflow whose last step returns a `T`. Nothing
/// happens until the call is [enqueued](crate::Huey::enqueue).
///
/// An option that is set on a workflow applies only to the step that is last at that point. Use
/// [`each_step`](Self::each_step) to set options on all of them.
#[must_use = "a call does nothing until it is enqueued"]
#[doc(alias("Signature", "Job"))]
pub struct Call<T> {
    pub(crate) untyped: UntypedCall,
    result: PhantomData<fn() -> T>,
}

/// A call whose first argument, an `I`, will come from the step before it. `add::piped(10)` makes
/// one, for [`Call::then`], [`Call::on_error`] or a [`chord`](crate::chord).
#[must_use = "a step does nothing until it is part of an enqueued call"]
pub struct Piped<I, T> {
    pub(crate) untyped: UntypedCall,
    types: PhantomData<fn(I) -> T>,
}

/// A call without its types. The list is flat, so a pipeline of any length needs no recursion.
#[derive(Clone)]
pub(crate) struct UntypedCall {
    /// Each step comes after the steps that it waits for.
    pub steps: Vec<Step>,
    /// The step whose result is the call's.
    pub main: usize,
    pub whole: Option<Box<Whole>>,
}

/// What applies to a workflow as a whole. A call that has this is a workflow even if it has only one step.
#[derive(Clone, Default)]
pub(crate) struct Whole {
    pub name: Option<String>,
    /// Whether its steps may share gates and results, which version 0.1 of huey-rs cannot run.
    pub is_graph: bool,
    /// Why it cannot be enqueued.
    pub error: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Step {
    pub target: Target,
    /// The encoded arguments, or the reason why they cannot be stored.
    pub arguments: Result<Vec<u8>, String>,
    pub options: Options,
    pub start: Option<Start>,
    pub expires_at: Option<Time>,
    pub id: Option<TaskId>,
    pub headers: BTreeMap<String, String>,
    pub tags: Tags,
    pub name: Option<String>,
    pub dependencies: Option<Dependencies>,
    /// If several steps wait on one gate, how far back in the list the first of them is.
    pub shared_gate: Option<usize>,
    pub dependents: Vec<StepDependent>,
}

/// A later step that waits for the step that lists it.
#[derive(Clone, Copy)]
pub(crate) struct StepDependent {
    /// How far ahead the waiting step is in the list. An offset stays valid when calls are joined.
    pub distance: usize,
    /// Which of the waiting step's inputs the earlier step provides.
    pub input: usize,
    pub ignores_result: bool,
}

/// The task that a step calls.
#[derive(Clone)]
pub(crate) enum Target {
    /// The task is compiled into this program.
    Linked(&'static Signature),
    /// The task is known only by its name.
    Named(Cow<'static, str>),
}

impl Target {
    pub fn linked(&self) -> Option<&'static Signature> {
        match self {
            Self::Linked(signature) => Some(signature),
            Self::Named(_) => None,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Linked(signature) => signature.name,
            Self::Named(name) => name,
        }
    }
}

impl UntypedCall {
    pub fn new(target: Target, arguments: Result<Vec<u8>, String>) -> Self {
        let step = Step {
            target,
            arguments,
            options: Options::new(),
            start: None,
            expires_at: None,
            id: None,
            headers: BTreeMap::new(),
            tags: Tags::new(),
            name: None,
            dependencies: None,
            shared_gate: None,
            dependents: Vec::new(),
        };
        Self { steps: vec![step], main: 0, whole: None }
    }

    pub fn main(&mut self) -> &mut Step {
        &mut self.steps[self.main]
    }

    /// Gives every step each of these headers, if some step has it and no other has a different value.
    pub fn share_headers(&mut self, names: &[String]) {
        for name in names {
            let mut values = self.steps.iter().filter_map(|step| step.headers.get(name));
            if let Some(value) =
                values.next().filter(|first| values.all(|it| it == *first)).cloned()
            {
                self.steps
                    .iter_mut()
                    .for_each(|step| _ = step.headers.insert(name.clone(), value.clone()));
            }
        }
    }
}

impl<T> Call<T> {
    pub(crate) fn of(untyped: UntypedCall) -> Self {
        Self { untyped, result: PhantomData }
    }

    /// A call by name, for a producer that does not link the task's code.
    ///
    /// `arguments` is a struct or map by parameter name, a tuple or array by position, or `()`.
    /// The consumer applies the task's own options, but the queue and priority are decided here.
    #[doc(alias = "send_task")]
    pub fn named(name: impl Into<Cow<'static, str>>, arguments: impl Serialize) -> Self {
        Self::of(UntypedCall::new(Target::Named(name.into()), codec::encode(&arguments)))
    }

    /// Chooses the task's id, which makes enqueueing idempotent: while a task with this id is
    /// unfinished or has a record, nothing is enqueued and its handle is returned.
    /// The id of a workflow's last step is also that of the workflow.
    pub fn id(mut self, id: impl Into<TaskId>) -> Self {
        self.untyped.main().id = Some(id.into());
        self
    }
}

impl<I, T> Piped<I, T> {
    pub(crate) fn of(untyped: UntypedCall) -> Self {
        Self { untyped, types: PhantomData }
    }

    /// Chooses the step's id, as [`Call::id`] does.
    pub fn id(mut self, id: impl Into<TaskId>) -> Self {
        self.untyped.main().id = Some(id.into());
        self
    }
}

macro_rules! in_common {
    ($($name:ident<$($parameter:ident),*>)*) => {$(
        impl<$($parameter),*> $name<$($parameter),*> {
            /// Starts no sooner than this long after it is enqueued, or after the steps that it
            /// waits for have finished.
            #[doc(alias("countdown", "perform_in"))]
            pub fn delay(mut self, delay: Duration) -> Self {
                self.untyped.main().start = Some(Start::After(delay));
                self
            }

            /// Starts no sooner than this time, by the storage's clock.
            #[doc(alias = "perform_at")]
            pub fn eta<K>(mut self, time: impl Moment<K>) -> Self {
                self.untyped.main().start = Some(Start::At(time.time().into()));
                self
            }

            /// Makes the task finish as expired if no consumer has claimed it by this time.
            pub fn expires_at<K>(mut self, time: impl Moment<K>) -> Self {
                self.untyped.main().expires_at = Some(time.time().into());
                self
            }

            /// Adds a header, which the task reads through [`Context::header`](crate::Context).
            pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
                self.untyped.main().headers.insert(name.into(), value.into());
                self
            }

            /// Adds a tag, such as `"customer:42"`, by which the task can be [found](crate::Query::tagged). On a workflow, it
            /// tags every step so far. What a task enqueues through its context inherits its tags.
            ///
            /// A task has at most 10 tags, each of 1 to 200 bytes and without control characters.
            #[doc(alias = "label")]
            pub fn tag(mut self, tag: impl Into<String>) -> Self {
                let tag = tag.into();
                self.untyped.steps.iter_mut().for_each(|step| _ = step.tags.insert(tag.clone()));
                self
            }

            /// Gives a step the name under which its workflow shows it.
            pub fn step_name(mut self, name: impl Into<String>) -> Self {
                self.untyped.main().name = Some(name.into());
                self
            }

            /// Sets several options at once.
            pub fn options(mut self, options: Options) -> Self {
                let step = self.untyped.main();
                step.options = options.or(&step.options);
                self
            }
        }

        impl<$($parameter),*> Clone for $name<$($parameter),*> {
            fn clone(&self) -> Self {
                Self::of(self.untyped.clone())
            }
        }

        impl<$($parameter),*> fmt::Debug for $name<$($parameter),*> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let task = self.untyped.steps[self.untyped.main].target.name();
                f.debug_struct(stringify!($name)).field("task", &task).finish_non_exhaustive()
            }
        }
    )*};
}

in_common!(Call<T> Piped<I, T>);

/// Gives `Call` and `Piped` a setter for each option.
macro_rules! option_setters {
    ($($(#[doc = $doc:literal])* $(#[serde($serde:meta)])? $name:ident: $stored:ty, from $given:ty;)*) => {
        impl<T> Call<T> {$(
            $(#[doc = $doc])*
            pub fn $name(self, $name: $given) -> Self {
                self.options(Options::new().$name($name))
            }
        )*}

        impl<I, T> Piped<I, T> {$(
            $(#[doc = $doc])*
            pub fn $name(self, $name: $given) -> Self {
                self.options(Options::new().$name($name))
            }
        )*}
    };
}

with_options!(option_setters);
