//! The worker process's side. One thread reads orders, and ends the process and everything that
//! its tasks started as soon as the master is gone. The main thread runs tasks.

use std::collections::VecDeque;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use huey::Huey;
use huey::internal::{Board, Job};
use huey::storage::Stored;
use rustix::process::{self, Resource, Rlimit, Signal};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::frames::{self, Order, Reply, SOCKET};
use crate::Result;
use crate::settings::Settings;
use crate::shared::{locked, spawn};
use crate::workers::{Bench, memory_in_use};

/// The worker process's end of the socket.
pub(crate) struct Tether {
    inbox: Mutex<Inbox>,
    changed: Condvar,
    replies: Mutex<UnixStream>,
    board: Arc<Board>,
}

/// What the master has ordered. One lock covers it, so a recall takes only from the end.
#[derive(Default)]
struct Inbox {
    start: Option<(String, usize)>,
    tasks: VecDeque<Stored>,
    is_stopping: bool,
}

impl Tether {
    /// Takes the socket, if a master started this process as a worker.
    pub fn find() -> Result<Option<Arc<Self>>> {
        let Ok(name) = std::env::var(SOCKET) else { return Ok(None) };
        if frames::socket_name(std::io::stdin()).ok() != Some(name) {
            return Ok(None);
        }
        let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        rustix::stdio::dup2_stdin(File::open("/dev/null")?).map_err(std::io::Error::from)?;
        // Only the master decides when a worker stops, whoever else a signal is sent to.
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)))?;
        }
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::set_name(c"huey-worker");

        let (inbox, changed, board) = Default::default();
        let tether =
            Arc::new(Self { inbox, changed, board, replies: Mutex::new(socket.try_clone()?) });
        let listener = tether.clone();
        spawn("huey-orders", move || listener.obey(socket))?;
        Ok(Some(tether))
    }

    fn obey(&self, socket: UnixStream) {
        for order in frames::incoming::<Order>(socket) {
            let mut inbox = locked(&self.inbox);
            match order {
                Order::Start { consumer, number } => inbox.start = Some((consumer, number)),
                Order::Run(tasks) => inbox.tasks.extend(tasks),
                Order::Notices(notices) => self.board.set(notices.into()),
                Order::Recall => drop(self.reply(&Reply::Recalled(inbox.tasks.drain(..).count()))),
                Order::Stop => inbox.is_stopping = true,
            }
            drop(inbox);
            self.changed.notify_one();
        }
        // The master made this process the leader of a group of its own.
        let _ = process::kill_process_group(process::getpid(), Signal::KILL);
        std::process::exit(1);
    }

    /// Waits for `take` to find something, or for the order to stop.
    fn next<T>(&self, take: impl Fn(&mut Inbox) -> Option<T>) -> Option<T> {
        let mut inbox = locked(&self.inbox);
        loop {
            match take(&mut inbox) {
                None if !inbox.is_stopping => {
                    inbox = self.changed.wait(inbox).unwrap_or_else(PoisonError::into_inner);
                }
                found => return found,
            }
        }
    }

    fn reply(&self, reply: &Reply) -> Result<()> {
        Ok(frames::send(&locked(&self.replies), reply)?)
    }

    /// Runs tasks until the master says to stop.
    pub fn serve(&self, huey: Result<Huey>, settings: &Settings) -> Result<()> {
        let Some((consumer, number)) = self.next(|inbox| inbox.start.take()) else { return Ok(()) };
        if let Some(bytes) = settings.memory_limit {
            let limit = Rlimit { current: Some(bytes), maximum: Some(bytes) };
            process::setrlimit(Resource::Data, limit).map_err(std::io::Error::from)?;
        }
        let started = huey.and_then(|huey| {
            let mut bench = Bench::new(huey, consumer, settings);
            bench.board = self.board.clone();
            Ok((bench.start_worker(number)?, bench))
        });
        let (worker, bench) = match started {
            Ok(started) => started,
            Err(error) => return self.reply(&Reply::CannotStart(error.to_string())),
        };
        self.reply(&Reply::Ready)?;
        while let Some(stored) = self.next(|inbox| inbox.tasks.pop_front()) {
            let job = Job::open(worker.huey(), stored, bench.report(None));
            let ending =
                job.map_or_else(|ending| ending, |job| bench.complete(&worker, job).into());
            let measure = |most| memory_in_use().filter(|used| *used > most);
            if let Some(used) = settings
                .max_memory
                .filter(|_| locked(&self.inbox).tasks.is_empty())
                .and_then(measure)
            {
                self.reply(&Reply::Outgrown(used))?;
            }
            self.reply(&Reply::Ended(ending))?;
        }
        bench.stop_worker(&worker);
        Ok(())
    }
}
