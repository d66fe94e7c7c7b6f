//! The installed `consumer` program. Inside a Cargo project it builds a small runner for APP and
//! replaces itself with that, so that signals and the PID are the runner's.

mod profiles;
mod project;
mod runner;

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use huey_consumer::internal::Program;

use self::project::Project;
use self::runner::Runner;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let args = Program::parse().args;
    if args.complete() {
        return ExitCode::SUCCESS;
    }
    let app = args.app().unwrap_or_else(|error| error.exit()).unwrap_or_else(|| {
        let message = "give the function that makes the instance, as in `consumer my_app::huey`";
        Program::command().error(ErrorKind::MissingRequiredArgument, message).exit()
    });
    let is_word = |word: &str| {
        word.chars().all(|c| c.is_alphanumeric() || "_-".contains(c)) && !word.is_empty()
    };
    if !app.split("::").all(is_word) {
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

fn launch(app: &str, output: Option<&Path>) -> Result<()> {
    let profile = env::var("HUEY_PROFILE").ok().filter(|profile| !profile.is_empty());
    let profile = profile.as_deref().unwrap_or(if output.is_some() { "release" } else { "dev" });
    let runner = Runner::write(&Project::find(app)?, app)?;
    let Some(output) = output else {
        let built = runner.build(profile)?;
        // Under this program's name, so that a reload comes back through here and builds again.
        let mut words = env::args_os();
        return Err(Command::new(built)
            .arg0(words.next().unwrap_or_default())
            .args(words)
            .exec()
            .into());
    };

    // Written beside it and renamed, because a consumer may be running from that very file.
    let cannot = |error| format!("cannot write {}: {error}", output.display());
    let directory = std::path::absolute(output)?.with_file_name("");
    fs::create_dir_all(&directory).map_err(cannot)?;
    let draft = tempfile::NamedTempFile::new_in(directory).map_err(cannot)?.into_temp_path();
    fs::copy(runner.build(profile)?, &draft).map_err(cannot)?;
    draft.persist(output).map_err(|error| cannot(error.error))?;
    eprintln!("built {}", output.display());
    Ok(())
}
