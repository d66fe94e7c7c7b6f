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
use crate::net::Endpoint;
use crate::watch::locked;
use crate::{Error, ErrorKind, Result};

/// A master that Sentinel has replaced goes on taking writes for some seconds, and then loses them.
/// So Sentinel is asked again this often while the storage is in use.
const FRESH: Duration = Duration::from_millis(100);
/// A master that works is not given up because no Sentinel answers; they are asked less often.
const UNANSWERED: Duration = Duration::from_secs(5);
const ASK_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Locator {
    /// What decides the Cluster slot.
    key: String,
    /// The master, and when to ask again.
    known: Mutex<Option<(Endpoint, Instant)>>,
    guides: Mutex<Guides>,
}

/// The nodes to ask, in turn, and the connection to the first.
struct Guides {
    nodes: Vec<Endpoint>,
    connection: Option<Connection>,
}

impl Locator {
    pub fn new(address: &Address, key: &str) -> Self {
        let guides = Guides { nodes: address.nodes.clone(), connection: None };
        Self { key: key.into(), known: Mutex::new(None), guides: Mutex::new(guides) }
    }

    pub fn master(&self, address: &Address) -> Result<Endpoint> {
        let known = locked(&self.known).clone();
        let mut guides = match (&address.layout, &known) {
            (Layout::Single, _) => return Ok(address.nodes[0].clone()),
            (_, None) => locked(&self.guides),
            (Layout::Sentinel(..), Some((_, stale)))
                if *stale <= Instant::now()
                    && let Ok(guides) = self.guides.try_lock() =>
            {
                guides
            }
            (_, Some((master, _))) => return Ok(master.clone()),
        };
        let (master, life) = match (guides.ask_each(address, &self.key), known) {
            (Ok(master), _) => (master, FRESH),
            (Err(_), Some((master, _))) => (master, UNANSWERED),
            (Err(error), None) => return Err(error),
        };
        *locked(&self.known) = Some((master.clone(), Instant::now() + life));
        Ok(master)
    }

    /// Has the next call ask again, and ask another: the last may be out of date.
    pub fn forget(&self) {
        if locked(&self.known).take().is_some()
            && let Ok(mut guides) = self.guides.try_lock()
        {
            guides.pass();
        }
    }
}

impl Guides {
    fn pass(&mut self) {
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
            self.pass();
        }
        // A refusal says more than a silence.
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

    /// Also learns of the other nodes, since those in the URL may all be replaced in time.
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

    /// A node without a host is on the host that was asked.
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
