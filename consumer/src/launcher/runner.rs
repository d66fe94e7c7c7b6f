//! Writes and builds the runner: a package under `target/` whose `main` is
//! `huey_consumer::main!(APP)`.
//!
//! The runner uses the workspace's locked versions and its build directory, so that Cargo can reuse
//! what it has already compiled.

use std::fs::{self, File};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use cargo_metadata::diagnostic::{Diagnostic, DiagnosticLevel};
use cargo_metadata::{Message, Target};

use crate::error::Result;
use crate::manifest;
use crate::project::Project;

pub struct Runner {
    app: String,
    directory: PathBuf,
    target_directory: PathBuf,
    /// This is held until the build ends, so that consumers that start together take turns.
    _lock: File,
}

impl Runner {
    /// Writes the runner's package for `app`, or brings it up to date.
    pub fn write(project: &Project, app: &str) -> Result<Self> {
        // Several projects may share one build directory, so the name includes a hash of the path.
        let hash = crc32fast::hash(project.package_directory.as_os_str().as_encoded_bytes());
        let name = format!("consumer-{}-{hash:08x}", app.replace("::", "-"));
        let target_directory = project.target_directory.clone();
        let directory = target_directory.join("huey").join(&name);
        fs::create_dir_all(&directory)?;
        let lock = File::create(directory.join("lock"))?;
        lock.lock()?;

        let main = format!(
            "fn main() -> std::process::ExitCode {{\n    huey_consumer::main!({app})\n}}\n"
        );
        write_if_changed(&directory.join("main.rs"), main.as_bytes())?;
        let manifest = manifest::generate(project, &name)?;
        let is_new = write_if_changed(&directory.join("Cargo.toml"), manifest.as_bytes())?;

        // Cargo adds the consumer's dependencies to the runner's Cargo.lock. An untouched copy in
        // workspace.lock is what shows whether the workspace's lock file has changed since.
        let versions = fs::read(project.workspace_root.join("Cargo.lock"))?;
        if write_if_changed(&directory.join("workspace.lock"), &versions)? || is_new {
            fs::write(directory.join("Cargo.lock"), versions)?;
        }
        if is_new {
            eprintln!("building a runner for {app}, which takes some minutes the first time");
        }
        Ok(Self { app: app.into(), directory, target_directory, _lock: lock })
    }

    /// Builds the runner, and returns the path of its executable.
    ///
    /// The application's compile errors are printed as they are. An error in the runner itself can
    /// only mean that APP is wrong, so it is reported in those terms.
    pub fn build(self, profile: &str) -> Result<PathBuf> {
        let output = self.run_cargo(profile)?;
        let mut executable = None;
        let mut runner_error = None;
        for message in Message::parse_stream(output.stdout.as_slice()).flatten() {
            match message {
                Message::CompilerArtifact(artifact) if self.owns(&artifact.target) => {
                    executable = artifact.executable.or(executable);
                }
                Message::CompilerMessage(it) if it.message.level == DiagnosticLevel::Error => {
                    if self.owns(&it.target) {
                        runner_error.get_or_insert_with(|| summarize(&it.message));
                    } else {
                        anstream::eprint!("{}", it.message.rendered.unwrap_or_default());
                    }
                }
                _ => {}
            }
        }
        if let Some(executable) = executable.filter(|_| output.status.success()) {
            return Ok(executable.into());
        }
        let app = &self.app;
        Err(match runner_error {
            Some(error) => {
                format!("{app} must be a public function that returns a Huey: {error}").into()
            }
            None => "the application does not build".into(),
        })
    }

    fn run_cargo(&self, profile: &str) -> Result<Output> {
        let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.args(["build", "--profile", profile]);
        cargo.args(["--message-format", "json-diagnostic-rendered-ansi"]);
        cargo.arg("--manifest-path").arg(self.directory.join("Cargo.toml"));
        cargo.arg("--target-dir").arg(&self.target_directory);
        // With `panic = "abort"`, a panic in one task would end the whole consumer.
        cargo.args(["--config", &format!("profile.{profile}.panic=\"unwind\"")]);
        if !std::io::stderr().is_terminal() {
            cargo.arg("--quiet");
        }
        // Standard input belongs to the command that is about to run.
        Ok(cargo.stdin(Stdio::null()).stderr(Stdio::inherit()).output()?)
    }

    /// Returns whether a target is the runner's own, and not one of its dependencies'.
    fn owns(&self, target: &Target) -> bool {
        target.src_path.starts_with(&self.directory)
    }
}

/// Returns a compile error as one line, with the similar name that the compiler suggests, if any.
fn summarize(error: &Diagnostic) -> String {
    let suggestion = error
        .children
        .iter()
        .filter(|help| help.message.contains("similar"))
        .find_map(|help| help.spans.first()?.suggested_replacement.as_ref());
    match suggestion {
        Some(name) => format!("{} (did you mean `{name}`?)", error.message),
        None => error.message.clone(),
    }
}

/// Writes a file unless it already has these contents, and returns whether it wrote. Rewriting an
/// unchanged file would make Cargo build the runner again.
fn write_if_changed(path: &Path, contents: &[u8]) -> Result<bool> {
    let has_changed = fs::read(path).ok().as_deref() != Some(contents);
    if has_changed {
        fs::write(path, contents)?;
    }
    Ok(has_changed)
}
