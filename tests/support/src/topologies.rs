//! Redis under Sentinel, and as a Cluster.

use std::sync::LazyLock;

use crate::servers::{Server, free_port};
use crate::until;

/// A master called `main`, its replica, and one Sentinel.
pub struct Watched {
    pub master: Server,
    pub replica: Server,
    pub sentinel: Server,
}

impl Watched {
    /// Starts all three, with extra configuration for the two servers and for the Sentinel.
    pub fn start(servers: &str, sentinel: &str) -> Self {
        let master = Server::redis_with(servers);
        let replica = replica_of(&master, servers);
        let monitor = format!("sentinel monitor main 127.0.0.1 {} 1", master.port);
        let sentinel = Server::redis_with(&format!("{monitor}\n{sentinel}"));
        until("the Sentinel to know the replica", || sentinel.log().contains("+slave"));
        Self { master, replica, sentinel }
    }

    /// Returns two Sentinel addresses for a URL. Nothing listens at the first, so a client must try
    /// the second.
    pub fn hosts(&self) -> String {
        format!("127.0.0.1:{},127.0.0.1:{}", free_port(), self.sentinel.port)
    }
}

pub fn replica_of(master: &Server, config: &str) -> Server {
    let replica = Server::redis_with(&format!("{config}\nreplicaof 127.0.0.1 {}", master.port));
    await_sync(&replica);
    replica
}

fn await_sync(replica: &Server) {
    until("a replica to be in sync", || replica.log().contains("Finished with success"));
}

/// Three masters, each with a third of the slots.
pub struct Cluster {
    pub masters: [Server; 3],
    config: String,
}

impl Cluster {
    /// A node that has been silent for `timeout` milliseconds is taken for dead.
    pub fn start(timeout: u32) -> Self {
        let config = format!(
            "cluster-enabled yes\ncluster-node-timeout {timeout}\ncluster-replica-validity-factor 0"
        );
        let masters = [(); 3].map(|()| Server::redis_with(&config));
        for (index, master) in masters.iter().enumerate() {
            let slots: Vec<_> =
                (0..16384).filter(|slot| slot / 5462 == index).map(|it| it.to_string()).collect();
            master.ask::<()>(&format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
            master.ask::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        }
        for (one, other) in [(0, 1), (1, 2), (2, 0)] {
            masters[one].ask::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", masters[other].port));
        }
        let is_up = |node: &Server| node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok");
        until("the Cluster to form", || masters.iter().all(is_up));
        Self { masters, config }
    }

    pub fn url(&self) -> String {
        format!("redis-cluster://127.0.0.1:{}", self.masters[0].port)
    }

    pub fn add_replica(&self, master: &Server) -> Server {
        let (replica, id) =
            (Server::redis_with(&self.config), master.ask::<String>("CLUSTER MYID"));
        for node in &self.masters {
            replica.ask::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", node.port));
        }
        until("it to know its master", || replica.ask::<String>("CLUSTER NODES").contains(&id));
        replica.ask::<()>(&format!("CLUSTER REPLICATE {id}"));
        await_sync(&replica);
        let knows =
            |node: &Server| node.ask::<String>("CLUSTER NODES").contains(&format!("slave {id}"));
        until("every master to know of it", || self.masters.iter().all(knows));
        replica
    }
}

/// The URL of a Redis under Sentinel that all tests of this process share.
pub fn shared_sentinel() -> String {
    static SERVERS: LazyLock<Watched> = LazyLock::new(|| Watched::start("", ""));
    format!("redis-sentinel://{}/main/2", SERVERS.hosts())
}

/// The URL of a Cluster that all tests of this process share.
pub fn shared_cluster() -> String {
    static SERVERS: LazyLock<Cluster> = LazyLock::new(|| Cluster::start(60_000));
    SERVERS.url()
}
