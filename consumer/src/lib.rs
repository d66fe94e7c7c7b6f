//! The consumer of huey-rs: the program that runs an application's tasks.
//!
//! An application's own consumer binary is three lines:
//!
//! ```no_run
//! # mod my_app { pub fn huey() -> huey::Result<huey::Huey> { huey::Huey::builder("a").build() } }
//! fn main() -> std::process::ExitCode {
//!     huey_consumer::main!(my_app::huey)
//! }
//! ```
//!
//! [`Args`] mounts the same command line as a subcommand, and [`Consumer`] runs a consumer inside
//! an application, with no command line and no signal handlers.
//!
//! ```text
//! master ── starts, watches and stops the rest
//!  ├─ keeper       renews the lease
//!  ├─ upkeep       recovers dead consumers' tasks; sweeps what has expired
//!  ├─ scheduler    due periodic tasks → commit
//!  ├─ dispatcher   wait → claim → channel
//!  ├─ workers      threads, child processes or async tasks: job in, ending out
//!  └─ completer    endings → one commit for all that are waiting
//! ```

mod cancellation;
mod claims;
mod cli;
mod completer;
mod consumer;
#[cfg(feature = "dashboard")]
mod dashboard;
mod dispatch;
mod error;
mod http;
mod human;
mod identity;
mod lease;
mod master;
mod metrics;
mod ops;
mod progress;
mod recovery;
mod running;
mod scheduler;
mod settings;
mod shared;
mod statistics;
pub mod testing;
mod unseen_queues;
mod upkeep;
mod workers;

pub use cli::Args;
pub use consumer::{Consumer, Running};
#[cfg(feature = "dashboard")]
pub use dashboard::Dashboard;
pub use error::{Error, Result};
pub use settings::Kind;

/// What [`main!`] and the `consumer` program need. Nothing here is public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::cli::{App, Program, main};
}

/// Runs the consumer's command line for an instance, and gives the process's exit code.
///
/// The argument is the path of a function that returns a `Huey`, or a `Result` of one.
#[macro_export]
macro_rules! main {
    ($app:path) => {
        $crate::internal::main(::core::stringify!($app), ::core::module_path!(), || {
            $crate::internal::App::instance($app())
        })
    };
}
