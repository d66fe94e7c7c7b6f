//! The Redis or Postgres under test, and what can be done to it.

use huey_test_support::process::send;
use huey_test_support::servers::Server;
use huey_test_support::until;
use rustix::process::Signal;

use crate::app::MAX_STORED_BYTES;

pub enum StorageServer {
    Redis(Server),
    Postgres(Server),
}

impl StorageServer {
    /// Returns `None` for a storage that has no server.
    pub fn start(storage: &str) -> Option<Self> {
        match storage {
            "redis" => Some(Self::Redis(start_redis())),
            "postgres" => Some(Self::Postgres(Server::postgres())),
            _ => None,
        }
    }

    pub fn process(&self) -> &Server {
        let (Self::Redis(server) | Self::Postgres(server)) = self;
        server
    }

    /// While this is on, the server answers reads and refuses every write.
    pub fn refuse_writes(&self, is_on: bool) {
        match self {
            Self::Redis(server) => {
                server.ask(&format!("CONFIG SET min-replicas-to-write {}", u8::from(is_on)))
            }
            Self::Postgres(server) => {
                server.sql(&format!("ALTER SYSTEM SET default_transaction_read_only = {is_on}"));
                server.sql("SELECT pg_reload_conf()");
            }
        }
    }

    /// Starts a replica, and makes it the primary once it has every write. Returns the old primary. On Redis that is
    /// now a replica, which keeps its connections and refuses their writes. On Postgres it has shut down.
    pub fn fail_over(&mut self) -> Self {
        let new = match self {
            Self::Redis(old) => Self::Redis(replace_redis(old)),
            Self::Postgres(old) => Self::Postgres(replace_postgres(old)),
        };
        std::mem::replace(self, new)
    }
}

fn start_redis() -> Server {
    // By default Redis puts off its writes while the disk is busy, so even a killed process can lose some.
    Server::redis_with(&format!(
        "appendonly yes\nappendfsync always\nproto-max-bulk-len {MAX_STORED_BYTES}"
    ))
}

fn replace_redis(old: &Server) -> Server {
    let new = start_redis();
    let says = |server: &Server, text: &str| server.ask::<String>("INFO").contains(text);
    new.ask::<()>(&format!("REPLICAOF 127.0.0.1 {}", old.port));
    until("the replica to be in sync", || {
        says(old, &format!("port={},state=online", new.port)) && says(&new, "link_status:up")
    });
    // Until it has written its own log, a crash would lose everything.
    until("the replica's log", || new.log().contains("AOF rewrite finished successfully"));
    // The primary before this one may still be a replica too.
    old.ask::<()>(&format!("FAILOVER TO 127.0.0.1 {}", new.port));
    until("the failover", || says(&new, "role:master"));
    new
}

fn replace_postgres(old: &Server) -> Server {
    let new = Server::postgres_standby(old);
    // A primary that is shut down in this way sends its standbys the rest of its log first.
    let (log_length, pid) = (old.log().len(), old.pid());
    send(pid, Signal::INT);
    until("the primary to shut down", || old.log()[log_length..].contains("system is shut down"));
    assert_eq!(new.sql("SELECT pg_promote()"), "t");
    new
}
