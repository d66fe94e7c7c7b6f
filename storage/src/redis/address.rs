//! Parses a Redis URL. It accepts the spellings of redis-rs, redis-py and Celery.

use std::path::PathBuf;
use std::time::Duration;

use crate::net::Endpoint;
use crate::net::tls::{Options, Trust};
use crate::settings::{Settings, decoded, switch};
use crate::{Error, Result};

/// Settings of other clients that say nothing about which server to reach.
const WITHOUT_EFFECT: [&str; 10] = [
    "protocol",
    "socket_timeout",
    "socket_connect_timeout",
    "socket_keepalive",
    "retry_on_timeout",
    "health_check_interval",
    "max_connections",
    "client_name",
    "decode_responses",
    "visibility_timeout",
];

pub(super) enum Layout {
    Single,
    /// The nodes are Sentinels, which know the master by this name and have a login of their own.
    Sentinel(String, Login),
    Cluster,
}

#[derive(Default)]
pub(super) struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: u32,
}

pub(super) struct Address {
    pub layout: Layout,
    pub nodes: Vec<Endpoint>,
    pub login: Login,
    pub tls: Option<Options>,
    /// How many replicas must have a new task before its enqueue returns.
    pub replicas: u32,
    pub timeout: Duration,
    pub pool_size: usize,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let url = url.trim();
        let (url, is_insecure) =
            url.strip_suffix("#insecure").map_or((url, false), |it| (it, true));
        let (url, mut settings) = Settings::split(url);
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase().replace("valkey", "redis").replace('+', "-");
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        let (protocol, layout) = match scheme.as_str() {
            "unix" | "socket" | "redis-socket" => ("redis", "unix"),
            "sentinel" => ("redis", "celery's sentinel"),
            scheme => scheme.split_once('-').unwrap_or((scheme, "")),
        };
        // A socket's path can have an @ in it.
        let has_user = !rest.starts_with('/');
        let (user, place) = rest.rsplit_once('@').filter(|_| has_user).unwrap_or(("", rest));
        let (hosts, path) = place.split_once('/').unwrap_or((place, ""));
        let (layout, nodes, database) = match (protocol, layout, path.trim_matches('/')) {
            ("redis", "unix", _) => {
                let socket = std::path::absolute(decoded(place)?);
                let socket = socket.map_err(|_| Error::invalid("the socket's path is missing"))?;
                (Layout::Single, vec![Endpoint::Unix(socket)], "")
            }
            ("redis", "celery's sentinel", _) => {
                return Err(Error::invalid(
                    "Celery's sentinel:// does not name the master; write \
                     redis-sentinel://:PASSWORD@HOST,HOST/MASTER/DB",
                ));
            }
            ("redis" | "rediss", "", _) if hosts.contains(',') => {
                return Err(Error::invalid(
                    "several hosts need redis-sentinel:// or redis-cluster://",
                ));
            }
            ("redis" | "rediss", "", path) => (Layout::Single, nodes(hosts, 6379)?, path),
            ("redis" | "rediss", "sentinel", "") => {
                return Err(Error::invalid("name the master: redis-sentinel://HOST,HOST/NAME"));
            }
            ("redis" | "rediss", "sentinel", path) => {
                let (name, database) = path.split_once('/').unwrap_or((path, ""));
                let user = settings.take("sentinel_username")?;
                let own =
                    Login { user, password: settings.take("sentinel_password")?, database: 0 };
                (Layout::Sentinel(decoded(name)?, own), nodes(hosts, 26379)?, database)
            }
            ("redis" | "rediss", "cluster", path) => (Layout::Cluster, nodes(hosts, 6379)?, path),
            _ => return Err(Error::invalid("this is not a Redis URL such as redis://HOST")),
        };
        let address = Self {
            layout,
            nodes,
            login: Login::take(user, database, &mut settings)?,
            tls: (protocol == "rediss")
                .then(|| take_tls(&mut settings, is_insecure))
                .transpose()?,
            replicas: settings.parse("replicas", "a number", |it| it.parse().ok())?.unwrap_or(0),
            timeout: settings.timeout()?,
            pool_size: settings.pool_size()?,
        };
        if matches!(address.layout, Layout::Cluster) && address.login.database != 0 {
            return Err(Error::invalid("a Cluster has only database 0"));
        }
        settings.ignore(&WITHOUT_EFFECT);
        settings.refuse_others(
            "there are db, timeout, pool_size and replicas; cacert, cert, key and ssl_cert_reqs \
             with rediss; and sentinel_username and sentinel_password with Sentinel",
        )?;
        Ok(address)
    }
}

impl Login {
    fn take(user_info: &str, path: &str, settings: &mut Settings) -> Result<Self> {
        // As for redis-cli, what stands alone before the @ is the password.
        let (user, password) = user_info.split_once(':').unwrap_or(("", user_info));
        let given = |text: &str| (!text.is_empty()).then(|| decoded(text)).transpose();
        let database = settings.take_any(&["db", "virtual_host"])?.or(given(path)?);
        let database = database.map_or(Ok(0), |number| number.parse());
        Ok(Self {
            user: given(user)?.or(settings.take_any(&["user", "username"])?),
            password: given(password)?.or(settings.take_any(&["pass", "password"])?),
            database: database.map_err(|_| Error::invalid("the database must be a number"))?,
        })
    }
}

fn take_tls(settings: &mut Settings, is_insecure: bool) -> Result<Options> {
    let is_verified = settings.parse("ssl_cert_reqs", "required or none", |value| {
        match value.to_lowercase().trim_start_matches("ssl.").trim_start_matches("cert_") {
            // To a client, Python's "optional" means the same as "required".
            "required" | "optional" => Some(true),
            "none" => Some(false),
            _ => None,
        }
    })?;
    let mut file = |names| Ok::<_, Error>(settings.take_any(names)?.map(PathBuf::from));
    let authorities = file(&["cacert", "ssl_ca_certs"])?.map_or(Trust::System, Trust::File);
    let identity = match (file(&["cert", "ssl_certfile"])?, file(&["key", "ssl_keyfile"])?) {
        (None, Some(_)) => return Err(Error::invalid("give both cert and key")),
        // If no file is given for the key, the key is in the certificate's file.
        (certificate, key) => certificate.clone().zip(key.or(certificate)),
    };
    let checks_name = settings.parse("ssl_check_hostname", "true or false", switch)?;
    let trust = if is_verified.unwrap_or(!is_insecure) { authorities } else { Trust::Anyone };
    Ok(Options { identity, checks_name: checks_name.unwrap_or(true), ..Options::new(trust) })
}

fn nodes(hosts: &str, default_port: u16) -> Result<Vec<Endpoint>> {
    let node = |text: &str| {
        let (host, port) = match text.trim().rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, port.parse().ok()?),
            _ => (text.trim(), default_port),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']');
        // Celery reads a URL without a host as localhost.
        let host = if host.is_empty() && !hosts.contains(',') { "localhost" } else { host };
        (!host.is_empty()).then(|| Endpoint::Tcp(host.into(), port))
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
        assert_eq!(nodes, hosts.map(|(host, port)| Endpoint::Tcp(host.into(), port)));
        assert_eq!(
            (login.user.as_deref(), login.password.as_deref(), login.database),
            (Some("ann"), Some("p?w@d"), 3)
        );
        assert!(tls.is_some());
        assert!(
            matches!(layout, Layout::Sentinel(name, own) if name == "main" && own.password.as_deref() == Some("x+y"))
        );
    }

    #[test]
    fn the_urls_of_other_clients_reach_the_same_place() {
        let tcp = |host: &str| Endpoint::Tcp(host.into(), 6379);
        let socket = || Endpoint::Unix("/run/a@b.sock".into());
        for (url, node, database, password) in [
            ("valkey://:pw@cache/2?protocol=resp3", tcp("cache"), 2, Some("pw")),
            ("valkeys://cache/#insecure", tcp("cache"), 0, None),
            ("redis://", tcp("localhost"), 0, None),
            ("redis://:pw@/1?socket_timeout=5", tcp("localhost"), 1, Some("pw")),
            ("redis://cache?db=4", tcp("cache"), 4, None),
            ("redis://cache:6379//", tcp("cache"), 0, None),
            ("unix:///run/a@b.sock?db=1&pass=pw", socket(), 1, Some("pw")),
            ("unix:/run/a@b.sock", socket(), 0, None),
            ("redis+unix:///run/a%40b.sock", socket(), 0, None),
            ("redis+socket://:pw@/run/a%40b.sock?virtual_host=3", socket(), 3, Some("pw")),
        ] {
            let Address { nodes, login, .. } = Address::parse(url).unwrap();
            let found = (nodes, login.database, login.password.as_deref());
            assert_eq!(found, (vec![node], database, password), "{url}");
        }
    }

    #[test]
    fn a_certificate_is_checked_unless_the_url_says_not_to() {
        for (end, trust) in [
            ("", Trust::System),
            ("?ssl_cert_reqs=CERT_OPTIONAL", Trust::System),
            ("?ssl_cert_reqs=required&ssl_ca_certs=%2Fca.pem", Trust::File("/ca.pem".into())),
            ("?ssl_cert_reqs=CERT_NONE", Trust::Anyone),
            ("/0#insecure", Trust::Anyone),
        ] {
            assert_eq!(
                Address::parse(&format!("rediss://a{end}")).unwrap().tls.unwrap().trust,
                trust
            );
        }
    }

    #[test]
    fn a_wrong_url_says_what_is_right() {
        for (url, expected) in [
            ("redis://a,b", "several hosts need"),
            ("redis://a:port", "HOST:PORT"),
            ("redis://a/first", "must be a number"),
            ("redis://a?cacert=ca.pem", "with rediss"),
            ("rediss://a?key=me.key", "both cert and key"),
            ("redis://a?timeout=0", "from 0.1 to 3600 seconds"),
            ("redis://a?colour=red", "the setting colour is unknown"),
            ("sentinel://a:26379;sentinel://b:26379", "does not name the master"),
            ("redis-sentinel://a", "name the master"),
            ("redis-cluster://a/1", "only database 0"),
        ] {
            let error = Address::parse(url).err().unwrap().to_string();
            assert!(error.contains(expected), "{url}: {error}");
        }
    }
}
