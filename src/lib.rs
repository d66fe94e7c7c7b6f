//! A task queue: mark a function [`#[task]`](macro@task), enqueue it from your application, and
//! let a consumer run it.
//!
//! ```no_run
//! use std::time::Duration;
//! use huey::{Huey, task};
//!
//! #[task]
//! fn add(a: i64, b: i64) -> i64 {
//!     a + b
//! }
//!
//! let huey = Huey::builder("my-app").storage("sqlite://tasks.db").build()?;
//! let sum = huey.enqueue(add::task(1, 2))?.wait(Duration::from_secs(5))?;
//! # Ok::<(), huey::Error>(())
//! ```
//!
//! The consumer is the `huey-consumer` crate. Delivery is at least once: a task whose consumer
//! dies runs again, so write tasks that are safe to repeat.

// The macro writes `::huey`, here as in any other crate.
extern crate self as huey;

// A module that allows missing docs has items that are `pub` only for `internal`.
mod builder;
mod call;
mod codec;
mod context;
mod control;
mod enqueue;
mod envelope;
mod error;
mod event;
mod failure;
mod flow;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod handle;
#[allow(missing_docs)]
mod hooks;
mod id;
mod instance;
#[doc(hidden)]
pub mod internal;
mod keys;
#[allow(missing_docs)]
mod life;
#[allow(missing_docs)]
mod link;
mod message;
mod moment;
#[allow(missing_docs)]
mod notices;
mod options;
mod panics;
mod progress;
mod record;
#[allow(missing_docs)]
mod registry;
#[allow(missing_docs)]
mod returns;
mod schedule;
#[allow(missing_docs)]
mod state;
pub mod statistics;
mod steer;
mod transfer;
mod unknown_fields;
mod value;
mod worker;
mod workflow;

pub use builder::Builder;
pub use call::{Call, Piped};
#[cfg(feature = "bincode")]
pub use codec::Bincode;
pub use codec::{Codec, Json, MessagePack};
pub use context::Context;
pub use control::Control;
pub use enqueue::{Statement, Transaction};
pub use error::{Error, Result};
pub use event::{Event, EventKind};
pub use failure::{Failure, FailureKind};
pub use flow::{Delivery, Limit, Lock, LockGuard, Names, Rate, Until, Usage};
pub use handle::{Handle, Handles};
/// Makes a function a task, and leaves it a plain function too.
///
/// Beside `fn add` it defines a type `add`, so the name clashes with a module called `add`.
/// `add::task(..)` takes the function's arguments and gives a [`Call`] to enqueue.
/// `add::map(..)` gives one for each tuple of arguments, and `add::piped(..)` takes all but the
/// first and gives a [`Piped`] step for a workflow.
///
/// The function may be `async`, and may take a [`&Context`](Context) first. Its other arguments
/// and its result are owned types that serde can write and read. If it returns a `Result`, an
/// error fails the task. Arguments are stored by parameter name; one that is added later reads
/// older messages if it is an `Option` or has `#[serde(default)]`.
///
/// | Option | Meaning |
/// |---|---|
/// | `name = "mail.send"` | The stored name. By default the module path and the function's name |
/// | `aliases = ["old::name"]` | Former names, whose messages this task also runs |
/// | `codec = huey::MessagePack` | The [`Codec`] of its arguments and result, in place of JSON |
/// | `cron = "0 3 * * *"`, `tz = "Europe/Berlin"` | Runs on a schedule, in UTC by default |
/// | `every = "30s"`, `rrule = "FREQ=.."` | Runs at an interval, or by a [rule](Rule::rrule) |
/// | `args = (1, 2)` | The arguments of those runs |
/// | `missed = "skip"`, `"once"` or a number; `skip_overlap`; `jitter = "5s"`; `from_last_success` | As on an [`Entry`] |
/// | any method of [`Options`] | `queue = "mail"`, `retries = 3`, `retry_delay = "10s"`, `unique`, `unique_by = ["user"]`, `unique_until = "start"`, `rate = "10/1m"`, `delivery = "at_most_once"`, .. |
pub use huey_macros::task;
/// The [`Storage`](storage::Storage) trait and its types, for a backend of your own.
pub use huey_storage as storage;
pub use id::TaskId;
pub use instance::Huey;
pub use moment::Moment;
pub use options::Options;
pub use progress::Progress;
pub use record::{Attempt, Origin, Page, Query, Record, TaskState};
pub use registry::TaskDef;
pub use schedule::redbeat::{Moved, RedBeat};
pub use schedule::{Crontab, Entry, Missed, Rule, Schedule, crontab};
pub use statistics::counts::Stats;
pub use steer::{Revocation, Revoked};
pub use value::Value;
pub use worker::Worker;
pub use workflow::{Chord, Next, chord};
