//! Throw-away Redis, Postgres and PgBouncer servers on free loopback ports.
//!
//! Each runs under a shell that stops it and deletes its files when its standard input closes,
//! so none outlives this process, however that ends.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::SeqCst;

use crate::certificates::Certificates;
use crate::eventually;

const ENDED: &str = "server ended";
const POSTGRES_READY: &str = "ready to accept connections";
const NOBODY: u32 = 65534;

/// The shell script that runs a server. Its arguments are the directory, the signal that ends the
/// server as a crash would, and the server's command. A line on standard input ends the server, and
/// the next line starts it again.
const SUPERVISOR: &str = r#"
    directory=$1 signal=$2; shift 2
    while :; do
        rm -f pid
        { "$@" </dev/null & echo $! >pid; wait $!; echo none >pid; echo "server ended"; } &
        until [ -s pid ]; do sleep 0.01; done
        read -r _
        kill -s "$signal" "$(cat pid)" 2>/dev/null
        wait
        read -r _ || break
    done
    rm -rf "$directory"
"#;

/// A running server. Dropping it stops it.
pub struct Server {
    supervisor: Child,
    ready: &'static str,
    pub directory: PathBuf,
    /// The port that it listens on.
    pub port: u16,
    /// Its storage URL, if it asks for no login.
    pub url: String,
}

impl Server {
    /// Starts a Redis that keeps nothing on disk.
    pub fn redis() -> Self {
        Self::redis_with("")
    }

    /// Starts a Redis with more lines of configuration, in which PORT stands for its port.
    pub fn redis_with(config: &str) -> Self {
        let is_sentinel = config.contains("sentinel monitor");
        let ready = if is_sentinel { "+monitor" } else { "eady to accept" };
        Self::start("redis://127.0.0.1:PORT", ready, |directory, port| {
            let save = if is_sentinel { "" } else { "save \"\"\nrepl-diskless-sync-delay 0" };
            let config = format!("bind 127.0.0.1\nport PORT\n{save}\n{config}\n");
            fs::write(directory.join("config"), config.replace("PORT", &port.to_string())).unwrap();
            let mut supervisor = supervisor(directory, "KILL", Path::new("redis-server"));
            supervisor.arg("./config").args(is_sentinel.then_some("--sentinel"));
            supervisor
        })
    }

    /// Starts a Postgres with its default settings.
    pub fn postgres() -> Self {
        Self::postgres_with(&[])
    }

    /// Starts a Postgres with these files in its data directory.
    pub fn postgres_with(files: &[(&str, &str)]) -> Self {
        Self::postgres_from(POSTGRES_READY, |directory| {
            let mut initdb = Command::new(postgres_program("initdb"));
            initdb.args(["-D", "data", "-U", "huey", "-A", "trust", "-E", "UTF8", "--no-sync"]);
            output_of(unprivileged(
                initdb.args(["--locale", "C"]).current_dir(directory),
                directory,
            ));
            for (name, text) in files {
                let path = directory.join("data").join(name);
                fs::write(&path, text).unwrap();
                fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
                give_away(&path);
            }
        })
    }

    /// Starts a Postgres that is a standby of `primary`.
    pub fn postgres_standby(primary: &Server) -> Self {
        Self::postgres_from("started streaming WAL", |directory| {
            let mut backup = Command::new(postgres_program("pg_basebackup"));
            backup.args(["-d", &primary.url, "-D", "data", "--write-recovery-conf"]);
            backup.args(["--checkpoint", "fast", "--no-sync", "--no-manifest"]);
            output_of(unprivileged(backup.current_dir(directory), directory));
        })
    }

    /// `make_data` makes the data directory inside the directory that it is given.
    fn postgres_from(ready: &'static str, make_data: impl Fn(&Path)) -> Self {
        let url = "postgres://huey@127.0.0.1:PORT/postgres";
        let mut server = Self::start(url, ready, |directory, port| {
            make_data(directory);
            let mut supervisor = supervisor(directory, "QUIT", &postgres_program("postgres"));
            supervisor.args(["-D", "data", "-h", "127.0.0.1", "-p", &port.to_string()]);
            supervisor.arg("-k").arg(directory);
            unprivileged(&mut supervisor, directory);
            supervisor
        });
        // A standby is only restarted after it has been promoted.
        server.ready = POSTGRES_READY;
        server
    }

    /// Starts a PgBouncer in transaction mode, with three connections to a Postgres.
    pub fn pgbouncer(postgres_port: u16) -> Self {
        Self::pgbouncer_with(postgres_port, "")
    }

    /// Starts a PgBouncer with more lines of configuration. Its file `users` lists only huey.
    pub fn pgbouncer_with(postgres_port: u16, more: &str) -> Self {
        Self::start("postgres://huey@127.0.0.1:PORT/postgres", "process up", |directory, port| {
            let config = format!(
                "[databases]\npostgres = host=127.0.0.1 port={postgres_port} user=huey\n\
                 [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
                 auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\n\
                 server_round_robin = 1\nmax_client_conn = 500\n{more}\n"
            );
            fs::write(directory.join("users"), "\"huey\" \"\"\n").unwrap();
            fs::write(directory.join("config"), config).unwrap();
            let debian = Path::new("/usr/sbin/pgbouncer");
            let program = if debian.exists() { debian } else { Path::new("pgbouncer") };
            let mut supervisor = supervisor(directory, "KILL", program);
            unprivileged(supervisor.arg("config"), directory);
            supervisor
        })
    }

    /// Starts nginx as a TLS proxy that serves `upstream` under `/queue/`. As by default, it replaces
    /// the `Host` header.
    pub fn tls_proxy(certificates: &Certificates, upstream: &str) -> Self {
        Self::start("https://127.0.0.1:PORT/queue/", "using the", |directory, port| {
            let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
                .map(|name| format!("{name}_temp_path {name};"))
                .concat();
            let config = certificates.fill(&format!(
                "daemon off; master_process off; pid nginx.pid; error_log stderr notice; events {{}}
                 http {{ access_log off; {temporary} server {{
                     listen 127.0.0.1:{port} ssl; ssl_certificate DIR/server.pem; ssl_certificate_key DIR/server.key;
                     location /queue/ {{ proxy_pass {upstream}; }}
                 }} }}"
            ));
            fs::write(directory.join("config"), config).unwrap();
            let debian = Path::new("/usr/sbin/nginx");
            let mut supervisor = supervisor(
                directory,
                "KILL",
                if debian.exists() { debian } else { Path::new("nginx") },
            );
            supervisor.args(["-e", "stderr", "-c", "config", "-p"]).arg(directory);
            supervisor
        })
    }

    fn start(url: &str, ready: &'static str, command: impl Fn(&Path, u16) -> Command) -> Self {
        loop {
            let (directory, port) = (tempfile::tempdir().unwrap().keep(), free_port());
            let output = File::create(directory.join("log")).unwrap();
            let mut supervisor = command(&directory, port);
            supervisor.stdout(output.try_clone().unwrap()).stderr(output);
            let url = url.replace("PORT", &port.to_string());
            let server =
                Self { supervisor: supervisor.spawn().unwrap(), ready, directory, port, url };
            let log = server.await_start(0);
            if log.contains(ready) {
                return server;
            }
            // Something else may have taken the port since it was found free.
            assert!(log.contains("already in use"), "scripts/test installs the servers:\n{log}");
        }
    }

    /// Waits until the log after byte `from` says that the server is ready or has ended, and
    /// returns that part of the log.
    fn await_start(&self, from: usize) -> String {
        eventually("a server to start", || {
            let log = self.log().split_off(from);
            (log.contains(self.ready) || log.contains(ENDED)).then_some(log)
        })
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.directory.join("log")).unwrap()
    }

    pub fn pid(&self) -> u32 {
        let read = || fs::read_to_string(self.directory.join("pid")).ok()?.trim().parse().ok();
        eventually("a server's process id", read)
    }

    /// Ends it as a crash would.
    pub fn crash(&self) {
        let from = self.log().len();
        writeln!(self.supervisor.stdin.as_ref().unwrap()).unwrap();
        eventually("a server to end", || self.log()[from..].find(ENDED));
    }

    /// Starts it again after a crash, with the same files and port.
    pub fn restart(&self) {
        let from = self.log().len();
        writeln!(self.supervisor.stdin.as_ref().unwrap()).unwrap();
        let log = self.await_start(from);
        assert!(log.contains(self.ready), "{log}");
    }

    /// Sends one command to a Redis that needs no login.
    #[track_caller]
    pub fn ask<T: redis::FromRedisValue>(&self, command: &str) -> T {
        let mut words = command.split_whitespace();
        let mut client = redis::Client::open(&*self.url).unwrap();
        redis::cmd(words.next().unwrap()).arg(words.collect::<Vec<_>>()).query(&mut client).unwrap()
    }

    /// Sends SQL to a Postgres, and returns the rows as text.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        output_of(Command::new(postgres_program("psql")).args(["-XAt", "-c", sql, &self.url]))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes the supervisor's input first.
        let _ = self.supervisor.wait();
    }
}

/// The URL of a Redis that all tests of this process share, each under its own instance name.
pub fn shared_redis() -> &'static str {
    static SERVER: LazyLock<Server> = LazyLock::new(Server::redis);
    &SERVER.url
}

static POSTGRES: LazyLock<Server> = LazyLock::new(Server::postgres);

/// The URL of a Postgres that all tests of this process share, each under its own instance name.
pub fn shared_postgres() -> &'static str {
    &POSTGRES.url
}

/// The URL of that Postgres behind PgBouncer.
pub fn shared_pgbouncer() -> &'static str {
    static SERVER: LazyLock<Server> = LazyLock::new(|| Server::pgbouncer(POSTGRES.port));
    &SERVER.url
}

/// A loopback port that nothing listens on, and that this process does not hand out again. The
/// port 10,000 above it is free too, because a Redis Cluster uses that for its bus. Both are below
/// the ports that the system gives to clients.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(..10_000).into());
    let is_free = |port: u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
    let ports = std::iter::repeat_with(|| 12_000 + NEXT.fetch_add(1, SeqCst) % 10_000);
    ports.take(10_000).find(|&port| is_free(port) && is_free(port + 10_000)).unwrap()
}

fn supervisor(directory: &Path, signal: &str, program: &Path) -> Command {
    let mut supervisor = Command::new("sh");
    supervisor.args(["-c", SUPERVISOR, "supervisor"]).arg(directory).arg(signal).arg(program);
    // It gets its own process group, so that Ctrl-C does not end it before it has cleaned up.
    supervisor.current_dir(directory).stdin(Stdio::piped()).process_group(0).env("LC_ALL", "C");
    supervisor
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().expect("a program is missing: scripts/test installs it");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Postgres refuses to run as root, so root runs it as `nobody`.
fn unprivileged<'a>(command: &'a mut Command, directory: &Path) -> &'a mut Command {
    if give_away(directory) {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn give_away(path: &Path) -> bool {
    let is_root = rustix::process::geteuid().is_root();
    is_root && std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).map(|()| true).unwrap()
}

/// Debian keeps Postgres's programs off the PATH.
pub fn postgres_program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let programs = versions.map(|version| version.path().join("bin"));
    let newest = programs.filter(|programs| programs.join("initdb").exists()).max();
    newest.unwrap_or_default().join(name)
}
