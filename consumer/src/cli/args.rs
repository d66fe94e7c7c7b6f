//! The command line's words.

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

use super::flags::{Logging, Run};
use super::values::{self, variable};

const EXAMPLES: &str = "\
Examples:
  consumer my_app::huey -w 4
  consumer my_app::huey -w 8 -k process --no-periodic -Q mail,default
  consumer my_app::huey enqueue add '[1, 2]' --wait 5
  consumer my_app::huey list --state failed
  consumer my_app::huey doctor

A duration is bare seconds, or has a unit: 90, 0.5, 90s, 5m.";

/// Runs an application's tasks, and lets you see and steer its queue.
#[derive(Debug, Parser)]
#[command(
    name = "consumer",
    version,
    override_usage = "consumer [APP] [run] [OPTIONS]\n       consumer [APP] <COMMAND>",
    after_help = EXAMPLES
)]
pub struct Program {
    /// The command line.
    #[command(flatten)]
    pub args: Args,
}

/// The consumer's whole command line, to mount as a subcommand of an application's own.
///
/// ```no_run
/// # fn huey() -> huey::Result<huey::Huey> { huey::Huey::builder("a").build() }
/// use clap::Parser;
///
/// #[derive(Parser)]
/// enum Command {
///     Serve,
///     Queue(huey_consumer::Args),
/// }
///
/// fn main() -> Result<std::process::ExitCode, huey::Error> {
///     match Command::parse() {
///         Command::Serve => Ok(std::process::ExitCode::SUCCESS),
///         Command::Queue(args) => Ok(args.run(&huey()?)),
///     }
/// }
/// ```
///
/// Worker processes and a reload start the program again with the same words, so whatever `main`
/// does before it reaches [`run`](Self::run) happens in each of them.
#[derive(Debug, clap::Args)]
#[command(about = "Run tasks, or see and steer the queue", long_about = None)]
#[group(id = "huey_consumer")]
pub struct Args {
    /// The function that makes the instance, such as my_app::huey. An application's own binary
    /// does not need it
    #[arg(value_name = "APP")]
    first_word: Option<String>,

    // `run` is a word and not a subcommand, so that its options can stand on either side of it.
    #[arg(hide = true)]
    second_word: Option<String>,

    /// Use this storage in place of the application's
    #[arg(
        short,
        long,
        value_name = "URL",
        env = variable("HUEY_ENGINE"),
        hide_env_values = true,
        global = true
    )]
    pub(super) engine: Option<values::Url>,

    #[command(flatten)]
    pub(super) run: Run,

    #[command(flatten)]
    pub(super) logging: Logging,

    #[command(subcommand)]
    pub(super) command: Option<Command>,
}

#[derive(Debug, Subcommand)]
pub(super) enum Command {
    /// Enqueue a task, or a file of them
    #[command(after_help = "Examples:\n  \
        consumer my_app::huey enqueue add '[1, 2]' --wait 5\n  \
        consumer my_app::huey enqueue mail::send '{\"to\": \"ann@example.com\"}' --delay 5m\n  \
        consumer my_app::huey enqueue --from tasks.jsonl")]
    Enqueue(super::enqueue::Enqueue),

    /// See and edit the schedule
    #[command(
        subcommand,
        after_help = "Examples:\n  \
        consumer my_app::huey schedule list\n  \
        consumer my_app::huey schedule add sums add '[1, 2]' --every 30s"
    )]
    Schedule(super::schedule::Command),

    #[command(flatten)]
    See(super::see::Command),

    #[command(flatten)]
    Steer(super::steer::Command),

    #[command(flatten)]
    Clean(super::clean::Command),

    #[command(flatten)]
    Flow(super::flow::Command),

    #[command(flatten)]
    Check(super::check::Command),

    /// Serve the dashboard
    #[command(after_help = "Examples:\n  \
        consumer my_app::huey dashboard\n  \
        HUEY_DASHBOARD_PASSWORD=.. consumer my_app::huey dashboard --listen 0.0.0.0:8642 --allow-host queue.example.com")]
    Dashboard(super::dashboard::Flags),

    #[command(flatten)]
    Storage(super::storage::Command),

    /// Print the script that completes these commands in a shell
    #[command(
        after_help = "Example:\n  consumer completions bash > ~/.local/share/bash-completion/completions/consumer"
    )]
    Completions { shell: clap_complete::Shell },

    /// Build this application's consumer for production: one file that needs no Cargo
    #[command(after_help = "Example:\n  consumer my_app::huey build -o my-app-consumer")]
    Build {
        /// Where to leave it
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
}

impl Args {
    /// APP, if it was given. An error is wrong usage.
    #[doc(hidden)]
    pub fn app(&self) -> Result<Option<&str>, clap::Error> {
        let mut words =
            self.first_word.iter().chain(&self.second_word).map(String::as_str).peekable();
        let app = words.next_if(|word| word.contains("::"));
        let Some(stray) = words.find(|word| *word != "run" || self.command.is_some()) else {
            return Ok(app);
        };
        let commands = Command::augment_subcommands(clap::Command::new("consumer"));
        let names: Vec<_> = commands.get_subcommands().map(clap::Command::get_name).collect();
        let or_app = if app.is_none() { ", nor a path such as my_app::huey" } else { "" };
        Err(usage(format!("{stray:?} is not a command (run, {}){or_app}", names.join(", "))))
    }

    /// Prints the completions if that is the command, which needs no application.
    #[doc(hidden)]
    pub fn complete(&self) -> bool {
        let Some(Command::Completions { shell }) = self.command else { return false };
        let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        let (name, mut script) =
            (program.file_name().unwrap_or_default().to_string_lossy(), Vec::new());
        clap_complete::generate(
            shell,
            &mut <Program as clap::CommandFactory>::command(),
            name,
            &mut script,
        );
        // A closed pipe is not an error.
        let _ = std::io::Write::write_all(&mut std::io::stdout(), &script);
        true
    }

    /// Where `build` is to leave its file, if that is the command.
    #[doc(hidden)]
    pub fn build_output(&self) -> Option<&PathBuf> {
        match &self.command {
            Some(Command::Build { output }) => Some(output),
            _ => None,
        }
    }
}

pub(super) fn usage(message: impl std::fmt::Display) -> clap::Error {
    clap::Error::raw(ErrorKind::InvalidValue, format!("{message}\n"))
}
