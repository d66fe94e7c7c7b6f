//! The command line: from its words to one command, and from that command's end to an exit code.

mod args;
mod check;
mod clean;
mod dashboard;
mod enqueue;
mod filter;
mod flags;
mod flow;
mod init;
mod lines;
mod log_file;
mod logging;
mod output;
mod redbeat;
mod run;
mod schedule;
mod see;
mod show;
mod stats;
mod steer;
mod storage;
mod systemd;
mod values;

use std::fmt::Display;
use std::process::ExitCode;

use clap::Parser;
use huey::Huey;

pub use self::args::{Args, Program};
use self::args::{Command, usage};
use crate::workers::process::Tether;
use crate::{Error, Result};

/// What an application's function may return.
#[diagnostic::on_unimplemented(
    message = "the function that makes the instance must return `Huey` or a `Result` of it, not `{Self}`"
)]
pub trait App {
    /// The instance.
    fn instance(self) -> Result<Huey>;
}

impl App for Huey {
    fn instance(self) -> Result<Huey> {
        Ok(self)
    }
}

impl App for &Huey {
    fn instance(self) -> Result<Huey> {
        Ok(self.clone())
    }
}

impl<A: App, E: Display> App for Result<A, E> {
    fn instance(self) -> Result<Huey> {
        self.map_err(Error::new)?.instance()
    }
}

/// The body of `main!`, which was written in `module` and given the function at `path`.
pub fn main(path: &str, module: &str, app: impl FnOnce() -> Result<Huey>) -> ExitCode {
    let args = Program::parse().args;
    let own_crate = module.split("::").next().unwrap_or(module);
    let path = path.replace(' ', "");
    let path = path.trim_start_matches("::").replacen("crate::", &format!("{own_crate}::"), 1);
    match args.app() {
        Ok(Some(given))
            if !format!("::{}", given.replace('-', "_")).ends_with(&format!("::{path}")) =>
        {
            wrong_usage(&usage(format!("this program runs {path}, not {given}")))
        }
        _ => args.execute(app),
    }
}

fn wrong_usage(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    ExitCode::from(2)
}

impl Args {
    /// Carries out the command, and gives the process's exit code: 0 done, 1 failed, 2 wrong
    /// usage. It handles signals, and sets up logging unless the application already has.
    pub fn run(self, huey: &Huey) -> ExitCode {
        // On a plain thread, in case the application's `main` is inside a tokio runtime.
        let execute = || self.execute(|| Ok(huey.clone()));
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(crate::shared::STACK);
            let ended = thread.spawn_scoped(scope, execute).ok().and_then(|it| it.join().ok());
            ended.unwrap_or(ExitCode::FAILURE)
        })
    }

    fn execute(self, app: impl FnOnce() -> Result<Huey>) -> ExitCode {
        let checked = self.app().and_then(|_| match self.command {
            None => self.run.settings().check().map_err(usage),
            Some(_) => Ok(()),
        });
        if let Err(error) = checked {
            return wrong_usage(&error);
        }
        self.dispatch(app).unwrap_or_else(|error| {
            output::complain(&error);
            ExitCode::FAILURE
        })
    }

    fn dispatch(self, app: impl FnOnce() -> Result<Huey>) -> Result<ExitCode> {
        if self.complete() {
            return Ok(ExitCode::SUCCESS);
        }
        let engine = values::Url::given(&self.engine);
        let huey = || Ok(app()?.serve(engine)?);
        let Some(command) = self.command else {
            if std::process::id() == 1 {
                return init::supervise();
            }
            let tether = Tether::find()?;
            logging::start(&self.logging, true)?;
            match tether {
                Some(tether) => tether.serve(huey(), &self.run.settings())?,
                None => run::run(&self.run, huey)?,
            }
            return Ok(ExitCode::SUCCESS);
        };
        logging::start(&self.logging, false)?;
        match command {
            Command::Enqueue(enqueue) => enqueue.run(&stored_elsewhere(huey()?)?)?,
            Command::Schedule(command) => command.run(|| stored_elsewhere(huey()?))?,
            Command::See(command) => command.run(&stored_elsewhere(huey()?)?)?,
            Command::Steer(command) => command.run(&stored_elsewhere(huey()?)?)?,
            Command::Clean(command) => command.run(&stored_elsewhere(huey()?)?)?,
            Command::Flow(command) => command.run(&stored_elsewhere(huey()?)?)?,
            Command::Check(command) => return command.run(&stored_elsewhere(huey()?)?),
            Command::Dashboard(flags) => flags.run(&stored_elsewhere(huey()?)?)?,
            Command::Completions { .. } => {}
            Command::Storage(command) => command.run(&stored_elsewhere(huey()?)?)?,
            Command::Build { .. } => {
                return Err(Error::new(
                    "this program is already built; `build` belongs to the installed `consumer`",
                ));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn stored_elsewhere(huey: Huey) -> Result<Huey> {
    if crate::consumer::is_in_memory(&huey) {
        return Err(Error::new(
            "memory:// lives in one process, so this command would meet no consumer; \
             choose another storage with --engine",
        ));
    }
    Ok(huey)
}
