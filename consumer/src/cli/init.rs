//! As a container's PID 1, the program starts itself again as the consumer and stays behind as a
//! small init. Collecting orphans in the consumer itself would steal the exit status of programs
//! that tasks are waiting for.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::Result;

pub(super) fn supervise() -> Result<ExitCode> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGCHLD])?;
    let mut words = std::env::args_os();
    let mut command = Command::new(std::env::current_exe()?);
    // In its own group, or Ctrl-C would reach it twice, which means "stop now".
    command.arg0(words.next().unwrap_or_default()).args(words).process_group(0);
    let consumer = Pid::from_child(&command.spawn()?);
    for signal in signals.forever() {
        if let Some(signal) = Signal::from_named_raw(signal).filter(|it| *it != Signal::CHILD) {
            let _ = kill_process(consumer, signal);
        }
        while let Ok(Some((ended, status))) = wait(WaitOptions::NOHANG) {
            if ended == consumer {
                let code = status.exit_status().or(status.terminating_signal().map(|it| 128 + it));
                return Ok(ExitCode::from(code.unwrap_or(1) as u8));
            }
        }
    }
    Ok(ExitCode::FAILURE)
}
