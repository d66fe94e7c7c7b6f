//! The pool of connections to a Redis master, and the subscription to its notifications.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use redis::{Cmd, ConnectionLike, RedisError, Value, cmd};

use super::address::{Address, Layout};
use super::connection::Connection;
use super::locate::Locator;
use crate::mutex::locked;
use crate::net::Endpoint;
use crate::pool::{LISTENER_PAUSE, Pool};
use crate::{Bell, ErrorKind, Result};

/// The connections to the Redis master that holds an instance's keys. They follow the master
/// through a failover.
pub struct Server {
    pub(super) address: Address,
    locator: Locator,
    pool: Pool<Connection>,
    /// Connections to the other masters of a Cluster, for [`Server::send_each`].
    other_masters: Mutex<HashMap<Endpoint, Connection>>,
    pub(super) notifier: Bell,
}

impl Server {
    /// Prepares to reach the server at `url`, without connecting yet. In a Cluster, that is the
    /// master which holds `key`.
    pub fn new(url: &str, key: &str) -> Result<Self> {
        let address = Address::parse(url)?;
        let locator = Locator::new(&address, key);
        let pool = Pool::new(address.pool_size);
        Ok(Self {
            address,
            locator,
            pool,
            other_masters: Mutex::default(),
            notifier: Bell::default(),
        })
    }

    /// Sets how long a call may take.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.address.timeout = timeout;
        self
    }

    /// Whether keys can be on different masters.
    pub fn is_cluster(&self) -> bool {
        matches!(self.address.layout, Layout::Cluster)
    }

    /// Runs `work` on a connection to the master.
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let master = self.locator.master(&self.address)?;
        let done = self.pool.with(
            || self.connect(&master),
            |connection| {
                if connection.node != master {
                    *connection = self.connect(&master)?;
                }
                work(connection)
            },
        );
        done.inspect_err(|error| {
            if error.kind() == ErrorKind::Unavailable {
                self.locator.forget();
            }
        })
    }

    /// Sends commands together, and returns their replies. In a Cluster, those that the master
    /// redirects are then sent to the masters that have their keys.
    pub fn send_each(&self, commands: &[Cmd]) -> Result<Vec<Value>> {
        let (mut replies, home) =
            self.with(|it| Ok((pipeline(it, commands.iter())?, it.node.clone())))?;
        let mut redirected: HashMap<Endpoint, Vec<usize>> = HashMap::new();
        for (index, reply) in replies.iter().enumerate() {
            if let Some(node) = moved_to(reply, &home) {
                redirected.entry(node).or_default().push(index);
            }
        }
        for (node, indexes) in redirected {
            let mut connections = locked(&self.other_masters);
            let mut connection = match connections.entry(node.clone()) {
                Entry::Occupied(open) => open.remove(),
                Entry::Vacant(_) => self.connect(&node)?,
            };
            let answers = pipeline(&mut connection, indexes.iter().map(|&index| &commands[index]))?;
            indexes.into_iter().zip(answers).for_each(|(index, answer)| replies[index] = answer);
            connections.insert(node, connection);
        }
        let replies: Result<_> = replies.into_iter().map(|it| Ok(it.extract_error()?)).collect();
        // After a failover, the connections may lead to a replica.
        replies.inspect_err(|_| self.locator.forget())
    }

    fn connect(&self, node: &Endpoint) -> Result<Connection> {
        Connection::open(&self.address, node, &self.address.login, self.address.timeout)
    }

    /// Starts a thread that passes the messages published on `channel` to the notifier, until this
    /// server is dropped.
    pub(super) fn listen(self: &Arc<Self>, channel: String) {
        let server = Arc::downgrade(self);
        let listen = move || {
            while server.strong_count() > 0 {
                if let Err(error) = relay(&server, &channel) {
                    tracing::debug!(%error, "no wake-ups from Redis");
                    thread::sleep(LISTENER_PAUSE);
                }
            }
        };
        if let Err(error) = thread::Builder::new().name("huey-listener".into()).spawn(listen) {
            tracing::warn!(%error, "no wake-ups from Redis");
        }
    }
}

fn pipeline<'a>(
    connection: &mut Connection,
    commands: impl ExactSizeIterator<Item = &'a Cmd>,
) -> Result<Vec<Value>> {
    let count = commands.len();
    let packed: Vec<u8> = commands.flat_map(Cmd::get_packed_command).collect();
    Ok(connection.req_packed_commands(&packed, 0, count)?)
}

/// The node that a MOVED reply names. One without a host is on the host that replied.
fn moved_to(reply: &Value, from: &Endpoint) -> Option<Endpoint> {
    let (Value::ServerError(error), Endpoint::Tcp(own_host, _)) = (reply, from) else {
        return None;
    };
    let error = Some(RedisError::from(error.clone())).filter(|it| it.code() == Some("MOVED"))?;
    let (host, port) = error.redirect_node()?.0.rsplit_once(':')?;
    Some(Endpoint::Tcp(if host.is_empty() { own_host } else { host }.into(), port.parse().ok()?))
}

/// Subscribes to `channel` and passes its messages to the notifier. Returns when the server is
/// dropped or its master has changed.
fn relay(server: &Weak<Server>, channel: &str) -> Result<()> {
    let master = || server.upgrade().map(|it| it.locator.master(&it.address)).transpose();
    let Some((shared, node)) = server.upgrade().zip(master()?) else { return Ok(()) };
    let mut connection = shared.connect(&node)?;
    let notifier = shared.notifier.clone();
    drop(shared);
    cmd("SUBSCRIBE").arg(channel).exec(&mut connection)?;
    connection.set_timeout(LISTENER_PAUSE)?;
    // Notifications may have been missed while there was no subscription.
    notifier.ring_all();
    while master()?.as_ref() == Some(&node) {
        match connection.receive() {
            Ok(value) => {
                if let Some(message) = redis::Msg::from_owned_value(value) {
                    notifier.ring(&message.get_payload::<String>()?);
                }
            }
            Err(error) if error.is_timeout() => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
