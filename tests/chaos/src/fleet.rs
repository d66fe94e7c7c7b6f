//! The storage and its consumers. On a server, each client has a proxy of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Result, ensure};
use huey::storage::Token;
use huey_test_support::eventually;
use huey_test_support::process::Process;
use huey_test_support::proxy::Proxy;
use tempfile::TempDir;

use crate::app::MAX_STORED_BYTES;
use crate::progress::own_queue;
use crate::server::StorageServer;

pub const CONSUMERS: [&str; 6] = [
    "-k thread -w 4",
    "-k thread -w 4 --no-periodic",
    "-k process -w 2",
    "-k process -w 2 --no-periodic",
    "-k async -w 16",
    "-k async -w 16 --no-periodic",
];
/// The index of the consumer that no fault ends, so that a memory leak would show in it.
pub const LONG_LIVED: usize = 0;
pub const PRODUCERS: usize = 3;
/// The consumers are clients 0 to 5, and the producers follow. The last is the test itself.
pub const AUDITOR: usize = CONSUMERS.len() + PRODUCERS;

pub struct Fleet {
    // The fields are dropped in this order: consumers, proxies, and then the server.
    consumers: Vec<Mutex<Process>>,
    /// The consumers of the last release. They share the proxies of the first consumers.
    pub released: Mutex<Vec<Process>>,
    pub proxies: Vec<Proxy>,
    pub server: Option<Mutex<StorageServer>>,
    urls: Vec<String>,
    pub directory: TempDir,
    lease: Duration,
}

/// Today's build of this program, which is also the consumer.
pub fn current_program() -> PathBuf {
    std::env::current_exe().expect("this program has a path")
}

/// The last release's build of this program, which `scripts/build-released` makes.
pub fn released_program() -> PathBuf {
    current_program().with_file_name("../released/huey-chaos")
}

impl Fleet {
    /// With `has_released`, the last release sets the storage up, and three of its consumers run beside today's.
    pub fn start(storage: &str, lease: Duration, has_released: bool) -> Result<Self> {
        let (directory, server) = (TempDir::new()?, StorageServer::start(storage));
        let process = server.as_ref().map(StorageServer::process);
        let proxies =
            Vec::from_iter(process.iter().flat_map(|it| [it.port; AUDITOR + 1]).map(Proxy::to));
        let url_of = |client: usize| match process {
            // The timeout is short, so that a client gives up on some stalled calls. Those then
            // reach the server after the client has repeated them.
            Some(it) => format!("{}?timeout=2", proxies[client].in_front_of(&it.url)),
            None => format!("{storage}://{}/tasks", directory.path().display()),
        };
        let urls = (0..=AUDITOR).map(url_of).collect();
        let (consumers, released, server) = (Vec::new(), Mutex::default(), server.map(Mutex::new));
        let mut fleet = Self { consumers, released, proxies, server, urls, directory, lease };
        if has_released {
            let start = |at| fleet.launch_released(at);
            fleet.released = Mutex::new((0..CONSUMERS.len() / 2).map(start).collect());
        }
        fleet.consumers = (0..CONSUMERS.len()).map(|at| Mutex::new(fleet.launch(at))).collect();
        fleet.limit_values(storage)?;
        Ok(fleet)
    }

    /// Makes an SQL storage refuse large records. Redis has its limit in its configuration, and files have none.
    fn limit_values(&self, storage: &str) -> Result<()> {
        let is_too_large = format!("length(NEW.value) > {MAX_STORED_BYTES}");
        if storage == "sqlite" {
            rusqlite::Connection::open(self.directory.path().join("tasks"))?.execute_batch(
                &format!(
                    "CREATE TRIGGER refuse BEFORE INSERT ON huey_entry WHEN {is_too_large}
                 BEGIN SELECT RAISE(ABORT, 'the value is too large'); END"
                ),
            )?;
        } else if let Some(StorageServer::Postgres(server)) = self.server().as_deref() {
            server.sql(&format!(
                "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql
                     AS $$ BEGIN RAISE 'the value is too large'; END $$;
                 CREATE TRIGGER refuse BEFORE INSERT ON huey.entry FOR EACH ROW
                     WHEN ({is_too_large}) EXECUTE FUNCTION refuse()"
            ));
        }
        Ok(())
    }

    pub fn url_of(&self, client: usize) -> &str {
        &self.urls[client]
    }

    /// Locks the server against other faults.
    pub fn server(&self) -> Option<MutexGuard<'_, StorageServer>> {
        self.server.as_ref().map(|server| server.lock().expect("no fault has panicked"))
    }

    /// A command line of `program` as a consumer, with the storage as this client sees it.
    pub fn command(&self, program: &Path, client: usize) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.directory).env("CHAOS_CONSUMER", "1");
        command.args(["--engine", self.url_of(client)]);
        command
    }

    pub fn launch(&self, number: usize) -> Process {
        let mut command = self.command(&current_program(), number);
        // The pattern matches the default queue, and makes the consumer look for it.
        command.args(["-Q", &format!("{},de*", own_queue(number))]);
        self.start_consumer(
            command.args(CONSUMERS[number].split(' ')),
            &format!("consumer {number}"),
        )
    }

    /// There is one released consumer with each kind of worker.
    pub fn launch_released(&self, number: usize) -> Process {
        let mut command = self.command(&released_program(), number);
        command.args(["-Q", "default"]).args(CONSUMERS[2 * number].split(' '));
        self.start_consumer(&mut command, &format!("released {number}"))
    }

    /// Like a supervisor, it tries again for as long as the storage is down.
    fn start_consumer(&self, command: &mut Command, name: &str) -> Process {
        command.args(["--lease", &self.lease.as_secs().to_string(), "-t", "1"]);
        // glibc would otherwise keep what large values have freed, and a leak could not be told from that.
        command.env("MALLOC_MMAP_THRESHOLD_", "131072");
        command.env("HUEY_LOG", "warn,huey_consumer=info");
        loop {
            let log = format!("{name} {}.log", Token::fresh().bits());
            let mut process = Process::spawn(command, self.directory.path().join(log));
            let start = || match process.log().contains("ready") {
                true => Some(true),
                false => process.has_exited().then_some(false),
            };
            if eventually("a consumer to start", start) {
                return process;
            }
            assert!(process.log().contains("tried for"), "it failed for no outage");
        }
    }

    /// Locks a consumer against other faults. It is an error if the consumer has exited by itself.
    pub fn consumer(&self, number: usize) -> Result<MutexGuard<'_, Process>> {
        let mut consumer = self.consumers[number].lock().expect("no fault has panicked");
        ensure!(!consumer.has_exited(), "a consumer has ended by itself:\n{}", consumer.log());
        Ok(consumer)
    }

    /// Returns the least memory that the long-lived consumer uses during one lease. It renews its
    /// lease in that time, and so sees that the storage has been emptied.
    pub fn megabytes(&self) -> Result<f64> {
        let consumer = self.consumer(LONG_LIVED)?;
        let sample = |_| {
            std::thread::sleep(self.lease / 4);
            consumer.megabytes()
        };
        Ok((0..4).map(sample).fold(f64::INFINITY, f64::min))
    }

    /// Stops the consumers, none of which may have panicked at any time.
    pub fn stop(&self) -> Result<()> {
        for number in 0..CONSUMERS.len() {
            self.consumer(number)?.stop();
        }
        for entry in fs::read_dir(&self.directory)? {
            let path: PathBuf = entry?.path();
            let is_log = path.extension().is_some_and(|it| it == "log");
            let panicked = is_log && fs::read_to_string(&path)?.contains("panicked");
            ensure!(!panicked, "{} shows a panic", path.display());
        }
        Ok(())
    }
}
