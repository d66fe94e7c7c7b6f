//! A minimal init process, for a consumer that is started as a container's PID 1.
//!
//! PID 1 must reap orphaned processes. If the consumer did that itself, it would also take the exit
//! status of programs that its tasks are waiting for. So the program starts itself again as a
//! child, which is the consumer, and stays behind to forward signals and to reap orphans.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::Result;

/// Runs the consumer as a child process, and returns its exit code.
pub(super) fn supervise() -> Result<ExitCode> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGCHLD])?;
    let mut args = std::env::args_os();
    let mut command = Command::new(std::env::current_exe()?);
    // The child gets its own process group. Otherwise Ctrl-C would reach it twice, from the
    // terminal and from this process, and a second signal means "stop now".
    command.arg0(args.next().unwrap_or_default()).args(args).process_group(0);
    let consumer = Pid::from_child(&command.spawn()?);
    for signal in signals.forever() {
        if let Some(signal) = Signal::from_named_raw(signal).filter(|it| *it != Signal::CHILD) {
            let _ = kill_process(consumer, signal);
        }
        while let Ok(Some((exited, status))) = wait(WaitOptions::NOHANG) {
            if exited == consumer {
                let code = status.exit_status().or(status.terminating_signal().map(|it| 128 + it));
                return Ok(ExitCode::from(code.unwrap_or(1) as u8));
            }
        }
    }
    Ok(ExitCode::FAILURE)
}
