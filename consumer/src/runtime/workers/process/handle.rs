//! The consumer's handle on one worker process.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, at, select_biased, unbounded};
use huey::internal::{NoticeCache, Notices};
use huey::storage::Stored;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::error::Result;
use crate::identity;
use crate::runtime::workers::process::protocol::{self, Reply, Request, SOCKET_VARIABLE};
use crate::util::latch::Latch;
use crate::util::thread::spawn;

/// A process that reads nothing for this long is frozen.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) enum Received {
    Reply(Reply),
    /// The time to wait has passed.
    Nothing,
    Death,
    /// The consumer is halting.
    Halt,
}

/// The process and its group are killed when this is dropped.
pub(super) struct ChildHandle {
    process: Child,
    /// How the process ended. Once this is set, its id may belong to another process.
    exit: Option<String>,
    socket: UnixStream,
    pub replies: Receiver<Reply>,
    /// The notices that it was last sent.
    notices: Arc<Notices>,
    pub is_over_max_memory: bool,
    pub has_run_a_task: bool,
}

impl ChildHandle {
    pub fn start(consumer: &str, number: usize) -> Result<Self> {
        let (socket, child_socket) = UnixStream::pair()?;
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        let (sender, replies) = unbounded();
        let mut incoming = protocol::incoming(socket.try_clone()?);
        spawn("huey-replies", move || incoming.try_for_each(|reply| sender.send(reply)).is_ok())?;

        let mut arguments = std::env::args_os();
        let process = Command::new(identity::running_program())
            .arg0(arguments.next().unwrap_or_default())
            .args(arguments)
            // In a group of its own, Ctrl-C does not reach it, and one signal ends all that it starts.
            .process_group(0)
            .env(SOCKET_VARIABLE, protocol::socket_name(&child_socket)?)
            .stdin(OwnedFd::from(child_socket))
            .spawn()?;
        let mut child = Self {
            process,
            exit: None,
            socket,
            replies,
            notices: Arc::default(),
            is_over_max_memory: false,
            has_run_a_task: false,
        };
        child.send(&Request::Start { consumer: consumer.into(), number });
        Ok(child)
    }

    /// A process that cannot be written to is killed. The next `receive` then reports its death.
    pub fn send(&mut self, request: &Request<&Stored>) {
        if protocol::send(&self.socket, request).is_err() {
            self.kill();
        }
    }

    /// Sends the consumer's notices if they have changed.
    pub fn send_notices(&mut self, cache: &NoticeCache) {
        let notices = cache.current();
        if !Arc::ptr_eq(&notices, &self.notices) {
            self.send(&Request::Notices(Notices::clone(&notices).into()));
            self.notices = notices;
        }
    }

    pub fn receive(&self, halting: &Latch, until: Instant) -> Received {
        if let Ok(reply) = self.replies.try_recv() {
            return Received::Reply(reply);
        }
        select_biased! {
            recv(self.replies) -> reply => reply.map_or(Received::Death, Received::Reply),
            recv(halting.signal) -> _ => Received::Halt,
            recv(at(until)) -> _ => Received::Nothing,
        }
    }

    /// Ends the process and whatever it has started, and says how it ended.
    pub fn kill(&mut self) -> String {
        let exit = self.exit.get_or_insert_with(|| {
            let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
            // A program that a task started outside the group must not keep the socket open.
            let _ = self.socket.shutdown(std::net::Shutdown::Read);
            match self.process.wait() {
                Ok(status) => format!("its worker process ended with {status}"),
                Err(error) => format!("its worker process was lost: {error}"),
            }
        });
        exit.clone()
    }
}

impl Drop for ChildHandle {
    fn drop(&mut self) {
        self.kill();
    }
}
