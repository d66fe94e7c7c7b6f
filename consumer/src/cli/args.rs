//! The command line's words and flags. Every flag of Python's `huey_consumer` is here.

use std::path::PathBuf;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{ArgAction, Parser, Subcommand, ValueEnum};

use super::values::{self, duration, positive_duration, size};
use crate::Kind;
use crate::settings::Settings;

const EXAMPLES: &str = "\
Examples:
  consumer my_app::huey -w 4
  consumer my_app::huey -w 8 -k process --no-periodic -Q mail,default
  consumer my_app::huey enqueue add '[1, 2]' --wait 5
  consumer my_app::huey stats --json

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
///     Tasks(huey_consumer::Args),
/// }
///
/// fn main() -> Result<std::process::ExitCode, huey::Error> {
///     match Command::parse() {
///         Command::Serve => Ok(std::process::ExitCode::SUCCESS),
///         Command::Tasks(args) => Ok(args.run(&huey()?)),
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
        env = "HUEY_ENGINE",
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
    #[command(subcommand)]
    Schedule(super::schedule::Command),
    /// Count the tasks in each state
    Stats {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },

    #[command(flatten)]
    Storage(super::storage::Command),

    /// Build this application's consumer for production: one file that needs no Cargo
    Build {
        /// Where to leave it
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Running")]
#[group(id = "huey_run")]
pub(super) struct Run {
    /// How many tasks run at once; 0 only schedules
    #[arg(short, long, value_name = "N", env = "HUEY_WORKERS", default_value = "1")]
    workers: usize,

    /// What the workers are: thread, process or async
    #[arg(short = 'k', long, value_name = "KIND", env = "HUEY_WORKER_TYPE", default_value = "thread", value_parser = values::kind)]
    worker_type: Kind,

    /// Serve only these queues: in strict order (mail,default) or by weight (mail=3,default=1)
    #[arg(short = 'Q', long, value_name = "QUEUE,..", env = "HUEY_QUEUES", value_delimiter = ',', value_parser = values::queue)]
    queues: Vec<(String, Option<u32>)>,

    /// Do not enqueue periodic tasks
    #[arg(short, long, env = "HUEY_NO_PERIODIC", value_parser = values::switch())]
    no_periodic: bool,

    /// Exit once nothing that this consumer could run is due or running
    #[arg(long, visible_alias = "one-cycle", env = "HUEY_BURST", value_parser = values::switch())]
    burst: bool,

    /// Exit after this many tasks
    #[arg(long, value_name = "N", env = "HUEY_MAX_JOBS", value_parser = values::count())]
    max_jobs: Option<u64>,

    /// How long after this consumer's last sign of life others take its tasks
    #[arg(long, value_name = "SECONDS", env = "HUEY_LEASE", default_value = "15", value_parser = values::lease)]
    lease: Duration,

    /// How long running tasks get at a stop [default: 8 after TERM, no limit after INT]
    #[arg(short = 't', long, value_name = "SECONDS", env = "HUEY_SHUTDOWN_TIMEOUT", value_parser = duration)]
    pub shutdown_timeout: Option<Duration>,

    /// The signal that waits for running tasks; the other then hands them back at once
    #[arg(short, long, value_name = "SIGNAL", env = "HUEY_GRACEFUL_SIGNAL", ignore_case = true)]
    pub graceful_signal: Option<StopSignal>,

    /// Replace a worker after this many tasks
    #[arg(short = 'M', long, value_name = "N", env = "HUEY_MAX_TASKS", value_parser = values::count())]
    max_tasks: Option<u64>,

    /// Replace a worker process that is above this after a task, such as 500M. With other kinds of
    /// worker, the whole consumer starts again
    #[arg(long, value_name = "SIZE", env = "HUEY_MAX_MEMORY", value_parser = size)]
    max_memory: Option<u64>,

    /// The most that a worker process can allocate; a task that asks for more crashes it
    #[arg(long, value_name = "SIZE", env = "HUEY_MEMORY_LIMIT", value_parser = size)]
    memory_limit: Option<u64>,

    /// How long a worker may take to start
    #[arg(long, value_name = "SECONDS", env = "HUEY_STARTUP_TIMEOUT", default_value = "60", value_parser = positive_duration)]
    startup_timeout: Duration,

    /// The longest wait before a worker that keeps dying is replaced
    #[arg(short = 'c', long, value_name = "SECONDS", default_value = "10", value_parser = positive_duration)]
    health_check_interval: Duration,

    /// Do not replace a worker or scheduler that dies
    #[arg(short = 'C', long)]
    disable_health_check: bool,

    /// The first pause between polls, which matter only when no wake-up arrives
    #[arg(short, long, value_name = "SECONDS", default_value = "0.1", value_parser = duration)]
    delay: Duration,

    /// The longest pause between polls
    #[arg(short, long, value_name = "SECONDS", default_value = "0.75", value_parser = duration)]
    max_delay: Duration,

    /// What each pause between polls is multiplied by
    #[arg(short, long, value_name = "FACTOR", default_value = "1.15", value_parser = values::factor)]
    backoff: f64,

    /// The longest that the scheduler sleeps
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = positive_duration)]
    scheduler_interval: Duration,

    /// At the start, free the tasks' locks whose owner has died; any other is spared
    #[arg(short, long)]
    flush_locks: bool,

    /// The same, and for these locks too
    #[arg(short = 'L', long, value_name = "LOCK,..", value_delimiter = ',')]
    extra_locks: Vec<String>,

    #[command(flatten)]
    redbeat: super::redbeat::Flags,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "UPPER")]
pub(super) enum StopSignal {
    #[value(alias = "SIGINT")]
    Int,
    #[value(alias = "SIGTERM")]
    Term,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Logging")]
#[group(id = "huey_logging")]
pub(super) struct Logging {
    /// Append the log to this file, not to standard error
    #[arg(short, long, value_name = "FILE", env = "HUEY_LOGFILE")]
    pub logfile: Option<PathBuf>,

    /// Log more; twice for everything
    #[arg(short, long, action = ArgAction::Count, overrides_with = "quiet")]
    pub verbose: u8,

    /// Log only warnings and errors
    #[arg(short, long)]
    pub quiet: bool,

    /// The same as --log-format simple
    #[arg(short = 'S', long)]
    pub simple: bool,

    /// How log lines look
    #[arg(
        long,
        value_name = "FORMAT",
        env = "HUEY_LOG_FORMAT",
        default_value = "full",
        ignore_case = true
    )]
    pub log_format: LogFormat,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum LogFormat {
    Full,
    Simple,
    Json,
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

impl Run {
    pub fn settings(&self) -> Settings {
        // A pause of zero would spin.
        let first_pause = self.delay.max(Duration::from_millis(1));
        let extra_locks =
            self.extra_locks.iter().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
        Settings {
            workers: self.workers,
            kind: self.worker_type,
            periodic: !self.no_periodic,
            redbeat: self.redbeat.redbeat(),
            queues: self.queues.iter().filter(|(name, _)| !name.is_empty()).cloned().collect(),
            burst: self.burst,
            lease: self.lease,
            poll: (first_pause, self.max_delay.max(first_pause), self.backoff),
            scheduler_interval: self.scheduler_interval,
            restart_within: (!self.disable_health_check).then_some(self.health_check_interval),
            startup_timeout: self.startup_timeout,
            flush_locks: (self.flush_locks || !self.extra_locks.is_empty())
                .then(|| extra_locks.collect()),
            max_tasks: self.max_tasks,
            max_jobs: self.max_jobs,
            max_memory: self.max_memory,
            memory_limit: self.memory_limit,
        }
    }
}
