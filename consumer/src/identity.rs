//! Who this consumer is: its name, its build, and enough about its process for another consumer
//! on the same machine to prove that it has died.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::sync::LazyLock;

use huey::storage::Token;
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

pub(crate) fn host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

pub(crate) fn fresh_name() -> String {
    format!("{}:{}:{:08x}", host(), std::process::id(), Token::fresh().bits() as u32)
}

/// The program that is running. On Linux it can be opened even after a deploy has replaced it.
pub(crate) fn running_program() -> PathBuf {
    let link = PathBuf::from("/proc/self/exe");
    if link.exists() { link } else { std::env::current_exe().unwrap_or(link) }
}

/// A checksum of this program, read only once some message has proved unreadable.
pub(crate) fn build() -> u32 {
    static CHECKSUM: LazyLock<u32> = LazyLock::new(|| {
        let mut checksum = crc32fast::Hasher::new();
        if let Ok(program) = File::open(running_program()) {
            let mut program = BufReader::with_capacity(256 << 10, program);
            while let Ok(bytes @ [_, ..]) = program.fill_buf() {
                checksum.update(bytes);
                let read = bytes.len();
                program.consume(read);
            }
        }
        checksum.finalize()
    });
    *CHECKSUM
}

/// A process on Linux. Elsewhere there is none, and a death shows only when the lease runs out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Process {
    /// Where its id and start time mean something: the host, the boot, and the namespaces of a
    /// container.
    #[serde(rename = "realm")]
    namespace: String,
    pid: i32,
    /// In clock ticks since the boot. A reused id has a later one.
    started: u64,
}

impl Process {
    pub fn own() -> Option<&'static Self> {
        static OWN: LazyLock<Option<Process>> = LazyLock::new(|| {
            let pid = std::process::id() as i32;
            // Otherwise /proc belongs to another namespace, and its numbers are not ours.
            fs::read_link("/proc/self").ok().filter(|own| own.as_os_str() == &*pid.to_string())?;
            let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
            let pids = fs::read_link("/proc/self/ns/pid").ok()?;
            let clock = fs::read_link("/proc/self/ns/time").unwrap_or_default();
            let namespace =
                format!("{} {} {} {}", host(), boot.trim(), pids.display(), clock.display());
            Some(Process { namespace, pid, started: status(pid)?.1 })
        });
        OWN.as_ref()
    }

    /// True only if that is certain.
    pub fn has_died(&self) -> bool {
        if Self::own().is_none_or(|own| own.namespace != self.namespace) || self.pid <= 0 {
            return false;
        }
        match status(self.pid) {
            Some((is_zombie, started)) => is_zombie || started != self.started,
            // /proc may hide other users' processes, but a signal does not.
            None => Pid::from_raw(self.pid).map(test_kill_process) == Some(Err(Errno::SRCH)),
        }
    }
}

/// Whether a process has exited and only waits to be collected, and when it started.
fn status(pid: i32) -> Option<(bool, u64)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The fields from the third on; the second is a name that may hold anything.
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let (state, threads, started) = (fields.first()?, fields.get(17)?, fields.get(19)?);
    Some((*state == "Z" && *threads == "1", started.parse().ok()?))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_death_is_proved_only_in_the_same_namespace() {
        let own = Process::own().unwrap();
        assert!(!own.has_died());
        let id_reused = Process { started: own.started - 1, ..own.clone() };
        assert!(id_reused.has_died());
        assert!(!Process { namespace: "another container".into(), ..id_reused }.has_died());

        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        assert!(Process { pid: child.id() as i32, ..own.clone() }.has_died());
    }
}
