//! Finding the node that takes an instance's writes, by asking Sentinels or a Cluster's nodes.
//!
//! The redis crate's own clients are not used: its Cluster client sends a script again after a
//! timeout, and its Sentinel client waits without one. An instance lives on one node, so a plain
//! connection will do.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use redis::{Value, cmd, from_redis_value};

use super::address::{Address, Layout};
use super::connection::Connection;
use crate::mutex::locked;
use crate::net::Endpoint;
use crate::{Error, ErrorKind, Result};

/// A master that Sentinel has replaced goes on taking writes for some seconds, and then loses them.
/// So Sentinel is asked again this often while the storage is in use.
const REFRESH_INTERVAL: Duration = Duration::from_millis(100);
/// If no Sentinel answers, the known master stays in use, and the Sentinels are asked again only
/// after this long.
const REFRESH_INTERVAL_AFTER_FAILURE: Duration = Duration::from_secs(5);
const ASK_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Locator {
    /// The key whose hash slot decides which master of a Cluster is wanted.
    key: String,
    /// The master, and when to ask again.
    known: Mutex<Option<(Endpoint, Instant)>>,
    seeds: Mutex<SeedNodes>,
}

/// The Sentinels or Cluster nodes that are asked in turn for the master, and the connection to the
/// first of them.
struct SeedNodes {
    nodes: Vec<Endpoint>,
    connection: Option<Connection>,
}

impl Locator {
    pub fn new(address: &Address, key: &str) -> Self {
        let seeds = SeedNodes { nodes: address.nodes.clone(), connection: None };
        Self { key: key.into(), known: Mutex::new(None), seeds: Mutex::new(seeds) }
    }

    pub fn master(&self, address: &Address) -> Result<Endpoint> {
        let known = locked(&self.known).clone();
        let mut seeds = match (&address.layout, &known) {
            (Layout::Single, _) => return Ok(address.nodes[0].clone()),
            (_, None) => locked(&self.seeds),
            (Layout::Sentinel(..), Some((_, refresh_at)))
                if *refresh_at <= Instant::now()
                    && let Ok(seeds) = self.seeds.try_lock() =>
            {
                seeds
            }
            (_, Some((master, _))) => return Ok(master.clone()),
        };
        let (master, valid_for) = match (seeds.ask_each(address, &self.key), known) {
            (Ok(master), _) => (master, REFRESH_INTERVAL),
            (Err(_), Some((master, _))) => (master, REFRESH_INTERVAL_AFTER_FAILURE),
            (Err(error), None) => return Err(error),
        };
        *locked(&self.known) = Some((master.clone(), Instant::now() + valid_for));
        Ok(master)
    }

    /// Forgets the master, so that the next call asks again. That call asks another node, because
    /// the last one may be out of date.
    pub fn forget(&self) {
        if locked(&self.known).take().is_some()
            && let Ok(mut seeds) = self.seeds.try_lock()
        {
            seeds.rotate();
        }
    }
}

impl SeedNodes {
    fn rotate(&mut self) {
        self.connection = None;
        self.nodes.rotate_left(1);
    }

    fn ask_each(&mut self, address: &Address, key: &str) -> Result<Endpoint> {
        let mut errors = Vec::new();
        for _ in 0..self.nodes.len() + usize::from(self.connection.is_some()) {
            match self.ask(address, key) {
                Ok(master) => return Ok(master),
                Err(error) => errors.push(error),
            }
            self.rotate();
        }
        // An error such as a wrong password is reported before a timeout, because it tells the
        // operator more.
        errors.sort_by_key(|error| error.kind() == ErrorKind::Unavailable);
        let (error, who) = match address.layout {
            Layout::Sentinel(..) => (errors.swap_remove(0), "no Sentinel names the master"),
            _ => (errors.swap_remove(0), "no node of the Cluster names the master"),
        };
        Err(error.at(who))
    }

    fn ask(&mut self, address: &Address, key: &str) -> Result<Endpoint> {
        let login = match &address.layout {
            Layout::Sentinel(_, login) => login,
            _ => &address.login,
        };
        let connect = || Connection::open(address, &self.nodes[0], login, ASK_TIMEOUT);
        let mut connection = self.connection.take().map_or_else(connect, Ok)?;
        let Layout::Sentinel(name, _) = &address.layout else {
            return self.slot_owner(&mut connection, key);
        };
        let named =
            cmd("SENTINEL").arg("get-master-addr-by-name").arg(name).query(&mut connection)?;
        self.connection = Some(connection);
        let unknown = || Error::new(ErrorKind::Failed, format!("none is called {name:?}"));
        Option::map(named, |(host, port)| Endpoint::Tcp(host, port)).ok_or_else(unknown)
    }

    /// Finds the master of the hash slot of `key`. This also remembers the slot's nodes as seeds,
    /// because the nodes in the URL may all be replaced in time.
    fn slot_owner(&mut self, connection: &mut Connection, key: &str) -> Result<Endpoint> {
        let slot: i64 = cmd("CLUSTER").arg("KEYSLOT").arg(key).query(connection)?;
        for range in cmd("CLUSTER").arg("SLOTS").query::<Vec<Vec<Value>>>(connection)? {
            if let [Value::Int(first), Value::Int(last), nodes @ ..] = &range[..]
                && (*first..=*last).contains(&slot)
            {
                let nodes: Vec<_> = nodes.iter().filter_map(|node| self.node(node)).collect();
                let new: Vec<_> =
                    nodes.iter().filter(|it| !self.nodes.contains(it)).cloned().collect();
                self.nodes.extend(new);
                if let Some(master) = nodes.into_iter().next() {
                    return Ok(master);
                }
            }
        }
        Err(Error::new(ErrorKind::Unavailable, format!("slot {slot} is not served")))
    }

    /// Reads a node from the reply to `CLUSTER SLOTS`. A node without a host is on the host that
    /// was asked.
    fn node(&self, listed: &Value) -> Option<Endpoint> {
        let (Some([host, port, ..]), Endpoint::Tcp(asked, _)) =
            (listed.as_sequence(), &self.nodes[0])
        else {
            return None;
        };
        let host = from_redis_value::<String>(host.clone()).ok().filter(|host| !host.is_empty());
        Some(Endpoint::Tcp(host.unwrap_or(asked.clone()), from_redis_value(port.clone()).ok()?))
    }
}
