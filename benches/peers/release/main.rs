//! The benchmark's own consumer and producers, built against the last release.

#![allow(dead_code, reason = "the rest of the benchmark uses more of these modules")]

#[path = "../../src/app.rs"]
mod app;
#[path = "../../src/roles.rs"]
mod roles;
#[path = "../../src/usage.rs"]
mod usage;

fn main() -> anyhow::Result<std::process::ExitCode> {
    roles::run()
}
