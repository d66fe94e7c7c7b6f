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
//! master ── starts, watches and stops the other threads
//!  ├─ dispatcher   claims tasks, and passes them to the workers
//!  ├─ workers      run the tasks, on threads, in child processes or on an async runtime
//!  ├─ completer    commits the outcomes of the tasks, in batches
//!  ├─ lease        renews the key that says that this consumer is alive
//!  ├─ cleaner      recovers the tasks of dead consumers, and deletes what has expired
//!  ├─ canceller    tells running tasks that they have been revoked
//!  └─ scheduler    enqueues the periodic tasks that are due
//! ```

// The modules are listed from the bottom up. Each imports only from those in earlier groups.

mod error;
mod human;
mod identity;

mod settings;
mod util;

mod state;

mod maintenance;
mod runtime;

mod ops;

mod metrics;

mod master;
pub mod testing;

#[cfg(feature = "dashboard")]
mod api;
mod consumer;
#[cfg(feature = "dashboard")]
mod dashboard;

mod cli;

#[cfg(feature = "dashboard")]
pub use api::{Api, Scope};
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
