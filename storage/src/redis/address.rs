//! A Redis URL, taken apart.

use std::path::PathBuf;
use std::time::Duration;

use redis::RedisConnectionInfo;

use crate::settings::{Settings, decoded};
use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Node {
    Tcp(String, u16),
    Unix(PathBuf),
}

pub(super) enum Layout {
    Single,
    /// The nodes are Sentinels, which know the master by this name and have a login of their own.
    Sentinel(String, RedisConnectionInfo),
    Cluster,
}

/// Without a file of authorities, the system's are trusted.
pub(super) struct Tls {
    pub authorities: Option<PathBuf>,
    /// The client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub(super) struct Address {
    pub layout: Layout,
    pub nodes: Vec<Node>,
    pub login: RedisConnectionInfo,
    pub tls: Option<Tls>,
    /// How many replicas must have a new task before its enqueue returns.
    pub replicas: u32,
    pub timeout: Duration,
    pub pool_size: usize,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let (url, mut settings) = Settings::split(url.trim());
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let (user, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (protocol, layout) = scheme.split_once('-').unwrap_or((&scheme, ""));
        let (layout, nodes, database) = match (protocol, layout, path.trim_end_matches('/')) {
            ("redis", "unix", _) => {
                let socket = std::path::absolute(decoded(rest)?);
                let socket = socket.map_err(|_| Error::invalid("the socket's path is missing"))?;
                (Layout::Single, vec![Node::Unix(socket)], settings.take("db")?)
            }
            ("redis" | "rediss", "", _) if hosts.contains(',') => {
                return Err(Error::invalid(
                    "several hosts need redis-sentinel:// or redis-cluster://",
                ));
            }
            ("redis" | "rediss", "", path) => {
                (Layout::Single, nodes(hosts, 6379)?, Some(path.into()))
            }
            ("redis" | "rediss", "sentinel", "") => {
                return Err(Error::invalid("name the master: redis-sentinel://HOST,HOST/NAME"));
            }
            ("redis" | "rediss", "sentinel", path) => {
                let (name, database) = path.split_once('/').unwrap_or((path, ""));
                let own =
                    login(settings.take("sentinel_username")?, settings.take("sentinel_password")?);
                (Layout::Sentinel(decoded(name)?, own), nodes(hosts, 26379)?, Some(database.into()))
            }
            ("redis" | "rediss", "cluster", "" | "0") => {
                (Layout::Cluster, nodes(hosts, 6379)?, None)
            }
            ("redis" | "rediss", "cluster", _) => {
                return Err(Error::invalid("a Cluster has only database 0"));
            }
            _ => return Err(Error::invalid("this is not a Redis URL such as redis://HOST")),
        };
        let database = database.filter(|it| !it.is_empty()).map_or(Ok(0), |it| it.parse::<u32>());
        let database = database.map_err(|_| Error::invalid("the database must be a number"))?;
        // As for redis-cli, what stands alone before the @ is the password.
        let (name, password) = user.split_once(':').unwrap_or(("", user));
        let [name, password] =
            [name, password].map(|it| (!it.is_empty()).then(|| decoded(it)).transpose());
        let address = Self {
            layout,
            nodes,
            login: login(name?, password?).set_db(database.into()),
            tls: (protocol == "rediss").then(|| Tls::take(&mut settings)).transpose()?,
            replicas: settings.parse("replicas", "a number", |it| it.parse().ok())?.unwrap_or(0),
            timeout: settings.timeout()?,
            pool_size: settings.pool_size()?,
        };
        if !settings.0.is_empty() {
            return Err(Error::invalid(
                "a setting is unknown: there are timeout, pool_size and replicas; cacert, cert and \
                 key with rediss; sentinel_username and sentinel_password with Sentinel; and db \
                 with a socket",
            ));
        }
        Ok(address)
    }
}

impl Tls {
    fn take(settings: &mut Settings<'_>) -> Result<Self> {
        let [authorities, certificate, key] = ["cacert", "cert", "key"]
            .map(|name| settings.take(name).map(|it| it.map(PathBuf::from)));
        match (certificate?, key?) {
            (Some(_), None) | (None, Some(_)) => Err(Error::invalid("give both cert and key")),
            (certificate, key) => {
                Ok(Self { authorities: authorities?, identity: certificate.zip(key) })
            }
        }
    }
}

fn login(name: Option<String>, password: Option<String>) -> RedisConnectionInfo {
    let login = RedisConnectionInfo::default().set_skip_set_lib_name();
    let login = name.into_iter().fold(login, RedisConnectionInfo::set_username);
    password.into_iter().fold(login, RedisConnectionInfo::set_password)
}

fn nodes(hosts: &str, default_port: u16) -> Result<Vec<Node>> {
    let node = |text: &str| {
        let (host, port) = match text.trim().rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, port.parse().ok()?),
            _ => (text.trim(), default_port),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']');
        (!host.is_empty()).then(|| Node::Tcp(host.into(), port))
    };
    let wrong = "a host is not HOST or HOST:PORT; percent-encode any ? in a password";
    hosts.split(',').map(node).collect::<Option<_>>().ok_or_else(|| Error::invalid(wrong))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_logins_and_databases_are_read() {
        let url = "rediss-sentinel://ann:p%3Fw@d@a, [::1]:7,[::2]/main/3?sentinel_password=x+y";
        let Address { layout, nodes, login, tls, .. } = Address::parse(url).unwrap();
        let hosts = [("a", 26379), ("::1", 7), ("::2", 26379)];
        assert_eq!(nodes, hosts.map(|(host, port)| Node::Tcp(host.into(), port)));
        assert_eq!(
            (login.username(), login.password(), login.db()),
            (Some("ann"), Some("p?w@d"), 3)
        );
        assert!(tls.is_some());
        assert!(
            matches!(layout, Layout::Sentinel(name, own) if name == "main" && own.password() == Some("x+y"))
        );
    }

    #[test]
    fn a_wrong_url_says_what_is_right() {
        for (url, expected) in [
            ("redis://a,b", "several hosts need"),
            ("redis://a:port", "HOST:PORT"),
            ("redis://a/first", "must be a number"),
            ("redis://a?cacert=ca.pem", "with rediss"),
            ("rediss://a?cert=me.pem", "both cert and key"),
            ("redis://a?timeout=0", "from 0.1 to 3600 seconds"),
            ("redis-sentinel://a", "name the master"),
            ("redis-cluster://a/1", "only database 0"),
        ] {
            let error = Address::parse(url).err().unwrap().to_string();
            assert!(error.contains(expected), "{url}: {error}");
        }
    }
}
