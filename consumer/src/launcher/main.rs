//! The installed `consumer` program.
//!
//! It cannot run an application's tasks itself, because they have to be linked in. So inside a
//! Cargo project it builds a small program that links APP, called the runner. It then replaces
//! itself with the runner, which keeps the PID and so receives the signals.

mod error;
mod manifest;
mod profiles;
mod project;
mod runner;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs, io};

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use huey_consumer::internal::Program;
use tempfile::NamedTempFile;

use self::error::Result;
use self::project::Project;
use self::runner::Runner;

fn main() -> ExitCode {
    let args = Program::parse().args;
    if args.print_completions() {
        return ExitCode::SUCCESS;
    }
    let app = args.app().unwrap_or_else(|error| error.exit()).unwrap_or_else(|| {
        let message = "give the function that makes the instance, as in `consumer my_app::huey`";
        Program::command().error(ErrorKind::MissingRequiredArgument, message).exit()
    });
    if !app.split("::").all(is_path_segment) {
        let message = format!("{app:?} is not a path such as my_app::huey");
        Program::command().error(ErrorKind::InvalidValue, message).exit();
    }
    match launch(&app.replace('-', "_"), args.build_output().map(AsRef::as_ref)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// A dash is allowed because people type a package's name in place of its library's name.
fn is_path_segment(segment: &str) -> bool {
    !segment.is_empty() && segment.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
}

/// Builds the runner, and then writes it to `output` or, without one, executes it.
fn launch(app: &str, output: Option<&Path>) -> Result<()> {
    let profile = env::var("HUEY_PROFILE").ok().filter(|profile| !profile.is_empty());
    let profile = profile.as_deref().unwrap_or(if output.is_some() { "release" } else { "dev" });
    let runner = Runner::write(&Project::find(app)?, app)?;
    match output {
        Some(output) => build_to_file(runner, profile, output),
        None => Err(exec(&runner.build(profile)?).into()),
    }
}

/// Replaces this process with `executable`, and returns only if that fails.
fn exec(executable: &Path) -> io::Error {
    // The runner keeps this program's name as its first argument. A reload executes that name, so
    // it comes back here and rebuilds the runner.
    let mut args = env::args_os();
    Command::new(executable).arg0(args.next().unwrap_or_default()).args(args).exec()
}

fn build_to_file(runner: Runner, profile: &str, output: &Path) -> Result<()> {
    let write_error = |error| format!("cannot write {}: {error}", output.display());
    let directory = std::path::absolute(output)?.with_file_name("");
    fs::create_dir_all(&directory).map_err(write_error)?;
    // The file is written under a temporary name and then renamed, because a consumer may be
    // running from the file that it replaces.
    let temporary = NamedTempFile::new_in(directory).map_err(write_error)?.into_temp_path();
    fs::copy(runner.build(profile)?, &temporary).map_err(write_error)?;
    temporary.persist(output).map_err(|error| write_error(error.error))?;
    eprintln!("built {}", output.display());
    Ok(())
}
