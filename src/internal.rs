//! What `#[task]` and huey-consumer need. Both are released with this crate at one version, so
//! nothing here is public API.

pub use linkme;
pub use serde;

pub use crate::codec::{Data, Reading, Typed};
pub use crate::context::Run;
pub use crate::flow::survey::{Curb, CurbKind};
pub use crate::keys::{LEASES, RATES};
pub use crate::life::{
    Admitted, Ending, Job, Lane, Outcome, Report, Settled, Site, Stop, Strikes, Tidings, admit,
    hand_back, mark_key, recover, settle,
};
pub use crate::link::{Rig, fitting, locked};
pub use crate::moment::{local_time, parse_time};
pub use crate::notices::{Board, Notices, Subject};
pub use crate::options::check_queue;
pub use crate::panics::caught;
pub use crate::registry::{Body, Definition, Registry, TASKS};
pub use crate::returns::{Plain, Returns, Split, Thrown, ViaDisplay, ViaError, ViaPointer};
pub use crate::schedule::Scheduler;
pub use crate::schedule::redbeat::Source;
pub use crate::state::{BoxFuture, Setup, States, WorkerHook};
pub use crate::statistics::consumers::Presence;
pub use crate::statistics::tally::{Sample, Tally};
pub use crate::steer::Action;
pub use crate::transfer::{Copied, Observer, Resigned};
