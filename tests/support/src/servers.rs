//! Throw-away Redis and Postgres servers on free loopback ports.
//!
//! Each runs under a shell that stops it and deletes its files when its standard input closes,
//! so none outlives this process, however that ends.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use crate::eventually;

/// Arguments: the directory, the signal that stops the server, and the server's command.
const KEEPER: &str = r#"
    directory=$1 signal=$2; shift 2
    "$@" </dev/null &
    server=$!
    exec 3<&0
    { read -r _ <&3; kill -s "$signal" "$server"; } &
    wait "$server"
    echo "server ended"
    wait
    rm -rf "$directory"
"#;

/// A running server. Dropping it stops it.
pub struct Server {
    keeper: Child,
    /// The port that it listens on.
    pub port: u16,
    /// Its storage URL.
    pub url: String,
}

impl Server {
    /// Starts a Redis that keeps nothing on disk.
    pub fn redis() -> Self {
        Self::start("redis://127.0.0.1:PORT", "Ready to accept", |directory, port| {
            let mut keeper = keeper(directory, "KILL", Path::new("redis-server"));
            keeper.args(["--bind", "127.0.0.1", "--save", "", "--port", &port.to_string()]);
            keeper
        })
    }

    /// Starts a Postgres with its default settings.
    pub fn postgres() -> Self {
        let url = "postgres://huey@127.0.0.1:PORT/postgres";
        Self::start(url, "ready to accept connections", |directory, port| {
            let mut initdb = Command::new(postgres_program("initdb"));
            initdb.args(["-D", "data", "-U", "huey", "-A", "trust", "-E", "UTF8", "--no-sync"]);
            initdb.args(["--locale", "C"]).current_dir(directory);
            let made = unprivileged(&mut initdb, directory).output();
            let made = made.expect("initdb is missing: scripts/test installs it");
            assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));

            let mut keeper = keeper(directory, "QUIT", &postgres_program("postgres"));
            keeper.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
            unprivileged(&mut keeper, directory);
            keeper
        })
    }

    fn start(url: &str, ready: &str, command: impl Fn(&Path, u16) -> Command) -> Self {
        loop {
            let directory = tempfile::tempdir().unwrap().keep();
            let (port, log) = (free_port(), directory.join("log"));
            let output = File::create(&log).unwrap();
            let mut keeper = command(&directory, port);
            keeper.stdout(output.try_clone().unwrap()).stderr(output);
            let url = url.replace("PORT", &port.to_string());
            let server = Self { keeper: keeper.spawn().unwrap(), port, url };
            let log = eventually("a server to start", || {
                let log = fs::read_to_string(&log).unwrap();
                (log.contains(ready) || log.contains("server ended")).then_some(log)
            });
            if log.contains(ready) {
                return server;
            }
            // Something else may have taken the port since it was found free.
            assert!(log.contains("already in use"), "scripts/test installs the servers:\n{log}");
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes the keeper's input first.
        let _ = self.keeper.wait();
    }
}

/// The URL of a Redis that all tests of this process share, each under its own instance name.
pub fn shared_redis() -> &'static str {
    static SERVER: LazyLock<Server> = LazyLock::new(Server::redis);
    &SERVER.url
}

/// The URL of a Postgres that all tests of this process share, each under its own instance name.
pub fn shared_postgres() -> &'static str {
    static SERVER: LazyLock<Server> = LazyLock::new(Server::postgres);
    &SERVER.url
}

/// A loopback port that nothing listens on.
pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn keeper(directory: &Path, signal: &str, program: &Path) -> Command {
    let mut keeper = Command::new("sh");
    keeper.args(["-c", KEEPER, "keeper"]).arg(directory).arg(signal).arg(program);
    // In a group of its own, Ctrl-C does not end the keeper before it has cleaned up.
    keeper.current_dir(directory).stdin(Stdio::piped()).process_group(0).env("LC_ALL", "C");
    keeper
}

/// Postgres refuses to run as root, so root runs it as `nobody`.
fn unprivileged<'a>(command: &'a mut Command, directory: &Path) -> &'a mut Command {
    const NOBODY: u32 = 65534;
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::chown(directory, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// Debian keeps Postgres's programs off the PATH.
fn postgres_program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let programs = versions.map(|version| version.path().join("bin"));
    let newest = programs.filter(|programs| programs.join("initdb").exists()).max();
    newest.unwrap_or_default().join(name)
}
