//! A worker that is a child process: this program started again, never a bare fork. The thread
//! here feeds it, enforces timeouts by killing its process group, and accounts for its death.

mod child;
mod frames;

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, at, never, select_biased, unbounded};
use huey::internal::{Job, Notices, Stop};
use huey::storage::{Stored, Time};
use rustix::process::{Pid, Signal, kill_process_group};

pub(crate) use self::child::Tether;
use self::frames::{Order, Reply, SOCKET};
use super::Seat;
use crate::dispatch::LONGEST_WAIT;
use crate::shared::{Shared, spawn};
use crate::{Error, Result, identity};

/// Quick tasks are sent in batches of about this much work, to spare each its own round trip.
const BATCH_TIME: Duration = Duration::from_millis(5);
const LARGEST_BATCH: u64 = 128;
/// How soon a busy process gets new notices.
const RELAY: Duration = Duration::from_millis(25);
/// A process that reads nothing for this long is frozen.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn work(shared: &Shared, seat: &Seat) -> Result<()> {
    let mut child = Child::start(shared, seat.number)?;
    match child.reply(shared, Some(Instant::now() + shared.settings.startup_timeout)) {
        Heard::Reply(Reply::Ready) => seat.open(shared),
        Heard::Reply(Reply::CannotStart(why)) => return Err(Error::new(why)),
        Heard::Halt => return Ok(()),
        Heard::Nothing => return Err(super::hung(shared)),
        Heard::Reply(_) | Heard::Death => return Err(Error::new(child.kill())),
    }
    let mut left = shared.settings.max_tasks.unwrap_or(u64::MAX);
    while left > 0 && !child.is_outgrown {
        let first = select_biased! {
            recv(child.replies) -> _ => return Err(Error::new(child.kill())),
            recv(shared.jobs) -> job => job,
        };
        let Ok(first) = first else { break };
        let Some(first) = shared.unless_recalled(first) else { continue };
        let Some(first) = seat.accept(shared, first) else { break };
        let batch = gather(shared, first, left);
        left -= batch.len() as u64;
        if !child.run(shared, batch) {
            // One that has done other work is sound, so its replacement need not wait.
            let is_sound = child.has_worked && shared.settings.restart_within.is_some();
            return if child.has_crashed && !is_sound {
                Err(Error::new(child.kill()))
            } else {
                Ok(())
            };
        }
    }
    seat.retire(shared);
    child.send(&Order::Stop);
    child.reply(shared, Some(Instant::now() + shared.settings.startup_timeout));
    Ok(())
}

/// A batch ends at a task with a timeout, so that killing for it never cuts another short.
fn gather(shared: &Shared, first: Job, most: u64) -> VecDeque<Job> {
    let typical = shared.load.typical_nanos.load(SeqCst);
    let fair = (shared.jobs.len() / shared.settings.workers + 1) as u64;
    let size = (BATCH_TIME.as_nanos() as u64).checked_div(typical).unwrap_or(1);
    let size = size.min(LARGEST_BATCH).min(fair).min(most) as usize;
    let mut batch = VecDeque::from([first]);
    while batch.len() < size && batch.back().is_some_and(|job| job.timeout().is_none()) {
        let next = shared.jobs.try_recv().ok().and_then(|job| shared.unless_recalled(job));
        let Some(job) = next else { break };
        batch.push_back(job);
    }
    batch
}

/// Hands back the rest of a batch, and the waiting tasks that would otherwise overtake it.
fn give_up(shared: &Shared, rest: VecDeque<Job>) {
    if !rest.is_empty() {
        rest.iter().for_each(|job| shared.hand_back(job));
        shared.recall();
    }
}

enum Heard {
    Reply(Reply),
    Nothing,
    Death,
    Halt,
}

/// The process and its group are killed when this is dropped.
struct Child {
    process: process::Child,
    /// How it ended, once it has been collected and its id may be another's.
    end: Option<String>,
    socket: UnixStream,
    replies: Receiver<Reply>,
    /// Those that it was last sent.
    notices: Arc<Notices>,
    is_outgrown: bool,
    has_worked: bool,
    has_crashed: bool,
}

impl Child {
    fn start(shared: &Shared, number: usize) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        let (sender, replies) = unbounded();
        let mut incoming = frames::incoming(socket.try_clone()?);
        spawn("huey-replies", move || incoming.try_for_each(|reply| sender.send(reply)).is_ok())?;

        let mut words = std::env::args_os();
        let mut command = Command::new(identity::running_program());
        command.arg0(words.next().unwrap_or_default()).args(words);
        // In a group of its own, Ctrl-C does not reach it, and one signal ends all that it starts.
        command
            .process_group(0)
            .env(SOCKET, frames::socket_name(&theirs)?)
            .stdin(OwnedFd::from(theirs));
        let mut child = Self {
            process: command.spawn()?,
            end: None,
            socket,
            replies,
            notices: Arc::default(),
            is_outgrown: false,
            has_worked: false,
            has_crashed: false,
        };
        child.send(&Order::Start { consumer: shared.name.clone(), number });
        Ok(child)
    }

    /// A process that cannot be written to is killed, and its death is then heard like any other.
    fn send(&mut self, order: &Order<&Stored>) {
        if frames::send(&self.socket, order).is_err() {
            self.kill();
        }
    }

    fn relay_notices(&mut self, shared: &Shared) {
        let notices = shared.bench.board.notices();
        if !Arc::ptr_eq(&notices, &self.notices) {
            self.send(&Order::Notices(Notices::clone(&notices).into()));
            self.notices = notices;
        }
    }

    fn reply(&self, shared: &Shared, until: Option<Instant>) -> Heard {
        if let Ok(reply) = self.replies.try_recv() {
            return Heard::Reply(reply);
        }
        select_biased! {
            recv(self.replies) -> reply => reply.map_or(Heard::Death, Heard::Reply),
            recv(shared.halting.signal) -> _ => Heard::Halt,
            recv(until.map_or_else(never, at)) -> _ => Heard::Nothing,
        }
    }

    /// Sees a batch through, and says whether the process can be used again.
    fn run(&mut self, shared: &Shared, mut batch: VecDeque<Job>) -> bool {
        self.relay_notices(shared);
        self.send(&Order::Run(batch.iter().map(|job| &job.stored).collect()));
        let mut recall_at = (batch.len() > 1).then(|| Instant::now() + LONGEST_WAIT);
        let mut is_recalling = false;
        while !batch.is_empty() || is_recalling {
            let (began, started) = (Instant::now(), Time::now());
            let timeout =
                batch.front().inspect(|job| shared.start(job)).and_then(|job| job.timeout());
            let deadline = timeout.and_then(|timeout| began.checked_add(timeout));
            let is_late = || deadline.is_some_and(|deadline| deadline <= Instant::now());
            let stop = loop {
                self.relay_notices(shared);
                let times = [deadline, recall_at, Some(Instant::now() + RELAY)];
                match self.reply(shared, times.into_iter().flatten().min()) {
                    Heard::Reply(Reply::Ended(ending)) if is_late() => {
                        shared.finish(*ending, began.elapsed());
                        return false;
                    }
                    Heard::Reply(Reply::Ended(ending)) => {
                        self.has_worked = true;
                        batch.pop_front();
                        shared.finish(*ending, began.elapsed());
                        break None;
                    }
                    Heard::Reply(Reply::Recalled(count)) => {
                        is_recalling = false;
                        let kept = batch.len().saturating_sub(count);
                        if let Some(job) = batch.front().filter(|_| kept == 0) {
                            shared.unstart(job);
                        }
                        give_up(shared, batch.split_off(kept));
                        if batch.is_empty() {
                            break None;
                        }
                    }
                    Heard::Reply(Reply::Outgrown(bytes)) => {
                        tracing::info!(bytes, "a worker has outgrown --max-memory");
                        self.is_outgrown = true;
                    }
                    Heard::Reply(Reply::Ready | Reply::CannotStart(_)) => {}
                    Heard::Nothing if is_late() => break Some(Stop::TimedOut),
                    Heard::Nothing if recall_at.is_none_or(|at| at > Instant::now()) => {}
                    Heard::Nothing => {
                        (recall_at, is_recalling) = (None, true);
                        self.send(&Order::Recall);
                    }
                    Heard::Death => {
                        self.has_crashed = true;
                        break Some(Stop::Crashed(self.kill()));
                    }
                    Heard::Halt => return false,
                }
            };
            if let Some(stop) = stop {
                self.kill();
                if let Some(job) = batch.pop_front() {
                    let ending =
                        job.end(&shared.huey, Err(stop), shared.bench.report(Some(started)));
                    shared.finish(ending, began.elapsed());
                }
                give_up(shared, batch);
                return false;
            }
        }
        true
    }

    /// Ends the process and whatever it has started, and says how it ended.
    fn kill(&mut self) -> String {
        let end = self.end.get_or_insert_with(|| {
            let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
            // A program that a task started outside the group must not keep the socket open.
            let _ = self.socket.shutdown(std::net::Shutdown::Read);
            match self.process.wait() {
                Ok(status) => format!("its worker process ended with {status}"),
                Err(error) => format!("its worker process was lost: {error}"),
            }
        });
        end.clone()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}
