//! What a Postgres URL means: which servers to try, how to log in, and huey's own settings.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use socket2::TcpKeepalive;
use tokio_postgres::Config;
use tokio_postgres::config::ChannelBinding;

use super::parameters::{Environment, Parameters, split_user};
use super::password_file;
use super::tls::Tls;
use crate::net::{Endpoint, Liveness};
use crate::pool::{CALL_TIMEOUT, CONNECT_TIMEOUT};
use crate::settings::{Settings, switch};
use crate::{Error, Result};

/// Where builds of Postgres keep their socket.
const SOCKET_DIRECTORIES: [&str; 2] = ["/var/run/postgresql", "/tmp"];

pub(super) struct Address {
    pub hosts: Vec<Host>,
    pub is_shuffled: bool,
    pub target: Target,
    login: Config,
    password_file: PathBuf,
    pub tls: Tls,
    pub liveness: Liveness,
    /// How long one address may take to accept a connection.
    pub connect_timeout: Duration,
    /// How long it may take from connecting to having logged in.
    pub login_timeout: Duration,
    /// The schema's name, in double quotes.
    pub schema: String,
    /// Whether a connection may create the schema and update its functions.
    pub may_change_schema: bool,
    /// Whether sessions are shared with other clients. If the URL does not say, that is detected.
    pub is_pooled: Option<bool>,
    pub timeout: Duration,
    pub pool_size: usize,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Host {
    pub endpoint: Endpoint,
    /// The host's name in a certificate and in the password file.
    pub name: String,
    port: u16,
}

/// The kind of server to connect to, from `target_session_attrs`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        Self::parse_in(url, &|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    }

    fn parse_in(url: &str, environment: Environment<'_>) -> Result<Self> {
        let (user, rest) = split_user(url.trim_start_matches("postgres://"));
        let (place, mut settings) = Settings::split(rest);
        let given = Parameters::gather(user, place, &mut settings, environment)?;
        let plain = |name: &str| {
            let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
            (name.len() <= 63 && name.bytes().all(is_plain)).then(|| name.to_owned())
        };
        let schema = settings.parse("schema", "up to 63 of a-z, 0-9 and _", plain)?;
        let may_change_schema = settings.parse("ddl", "on or off", switch)?.unwrap_or(true);
        let is_pooled = settings.parse("pgbouncer", "on or off", switch)?;
        let (timeout, pool_size) = (settings.timeout()?, settings.pool_size()?);
        settings.refuse_others(
            "there are libpq's, and schema, ddl, pgbouncer, timeout and pool_size",
        )?;
        let targets = [
            ("any", Target::Any),
            ("read-write", Target::ReadWrite),
            ("read-only", Target::ReadOnly),
            ("primary", Target::Primary),
            ("standby", Target::Standby),
            ("prefer-standby", Target::PreferStandby),
        ];
        let connect_timeout = positive(&given, "connect_timeout")?.map(seconds);
        let orders = [("disable", false), ("random", true)];
        Ok(Self {
            hosts: hosts(&given)?,
            is_shuffled: given.choose("load_balance_hosts", &orders)?.unwrap_or(false),
            target: given.choose("target_session_attrs", &targets)?.unwrap_or(Target::Any),
            login: login(&given)?,
            password_file: given.get("passfile").map_or(given.home.join(".pgpass"), PathBuf::from),
            tls: Tls::read(&given)?,
            liveness: liveness(&given, timeout)?,
            connect_timeout: connect_timeout.unwrap_or(CONNECT_TIMEOUT),
            login_timeout: connect_timeout.unwrap_or(CONNECT_TIMEOUT + timeout),
            schema: format!("\"{}\"", schema.as_deref().unwrap_or("huey")),
            may_change_schema,
            is_pooled,
            timeout,
            pool_size,
        })
    }

    /// The user, password and database for one of the hosts.
    pub fn login(&self, host: &Host) -> Config {
        let mut login = self.login.clone();
        if login.get_password().is_none() {
            let user = self.login.get_user().unwrap_or_default();
            let name =
                if SOCKET_DIRECTORIES.contains(&&*host.name) { "localhost" } else { &host.name };
            let wanted =
                [name, &host.port.to_string(), self.login.get_dbname().unwrap_or(user), user];
            password_file::find(&self.password_file, wanted).map(|it| login.password(it));
        }
        login
    }
}

/// Reads a number. Zero or less gives `None`, which stands for the default.
fn positive(given: &Parameters, name: &str) -> Result<Option<u32>> {
    let number = given.parse(name, "a whole number", |text| text.parse::<i32>().ok())?;
    Ok(number.filter(|number| *number > 0).map(i32::unsigned_abs))
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

fn hosts(given: &Parameters) -> Result<Vec<Host>> {
    let list =
        |name| given.get(name).map_or(Vec::new(), |it| it.split(',').map(str::trim).collect());
    let (names, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
    let count = names.len().max(addresses.len()).max(1);
    if [&names, &addresses].iter().any(|it| ![0, count].contains(&it.len()))
        || ![0, 1, count].contains(&ports.len())
    {
        return Err(Error::invalid("host, hostaddr and port must be lists of the same length"));
    }
    let host = |index: usize| {
        let [name, address, port] =
            [names.get(index), addresses.get(index), ports.get(index).or(ports.first())]
                .map(|item| item.copied().filter(|item| !item.is_empty()));
        let wrong = "a port is not a number; percent-encode any @, / or ? in a password";
        let port = port.map_or(Ok(5432), str::parse).map_err(|_| Error::invalid(wrong))?;
        let socket = |directory: &str| Path::new(directory).join(format!(".s.PGSQL.{port}"));
        let usual = || SOCKET_DIRECTORIES.into_iter().find(|it| socket(it).exists());
        let name = name.or(address).or_else(usual).unwrap_or(SOCKET_DIRECTORIES[0]);
        let endpoint = match (address, name.strip_prefix('@')) {
            (Some(address), _) if address.parse::<IpAddr>().is_err() => {
                return Err(Error::invalid("the setting hostaddr must be an IP address"));
            }
            (Some(address), _) => Endpoint::Tcp(address.into(), port),
            // A socket in Linux's abstract namespace has a name that starts with a zero byte.
            (None, Some(name)) => Endpoint::Unix(socket(&format!("\0{name}"))),
            (None, None) if name.starts_with('/') => Endpoint::Unix(socket(name)),
            (None, None) => Endpoint::Tcp(name.into(), port),
        };
        Ok(Host { endpoint, name: name.into(), port })
    };
    (0..count).map(host).collect()
}

fn login(given: &Parameters) -> Result<Config> {
    let mut login = Config::new();
    let nameless = |_| Error::invalid("the URL names no user, and this process's user has no name");
    login.user(
        given
            .get("user")
            .map_or_else(|| whoami::username().map_err(nameless), |it| Ok(it.into()))?,
    );
    given.bytes("password").map(|password| login.password(password));
    given.get("dbname").map(|name| login.dbname(name));
    given.get("options").map(|options| login.options(options));
    let program = given.get("application_name").or(given.get("fallback_application_name"));
    login.application_name(program.unwrap_or("huey"));
    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    given.choose("channel_binding", &bindings)?.map(|binding| login.channel_binding(binding));
    Ok(login)
}

fn liveness(given: &Parameters, timeout: Duration) -> Result<Liveness> {
    let idle = positive(given, "keepalives_idle")?.map_or(CALL_TIMEOUT, seconds);
    let mut keepalive = TcpKeepalive::new().with_time(idle);
    if let Some(interval) = positive(given, "keepalives_interval")? {
        keepalive = keepalive.with_interval(seconds(interval));
    }
    if let Some(count) = positive(given, "keepalives_count")? {
        keepalive = keepalive.with_retries(count);
    }
    let is_on = given.parse("keepalives", "1 or 0", |it| it.parse::<i32>().ok())? != Some(0);
    let user_timeout =
        positive(given, "tcp_user_timeout")?.map(|it| Duration::from_millis(it.into()));
    Ok(Liveness {
        keepalive: is_on.then_some(keepalive),
        user_timeout: user_timeout.or(Some(2 * timeout)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str, variables: &[(&str, &str)]) -> Result<Address> {
        let find = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        Address::parse_in(&format!("postgres://{url}"), &find)
    }

    /// The user, password, endpoints and database that a URL stands for.
    fn meaning(url: &str, variables: &[(&str, &str)]) -> String {
        let Address { hosts, login, .. } = parse(url, variables).unwrap();
        let endpoints = hosts.iter().map(|host| match &host.endpoint {
            Endpoint::Tcp(host, port) => format!("{host}:{port}"),
            Endpoint::Unix(path) => path.display().to_string(),
        });
        let password = String::from_utf8_lossy(login.get_password().unwrap_or(b"-"));
        let (user, database) = (login.get_user().unwrap(), login.get_dbname().unwrap_or("-"));
        format!("{user} {password} {} {database}", endpoints.collect::<Vec<_>>().join(","))
    }

    #[test]
    fn a_url_means_what_it_means_to_libpq() {
        for (url, expected) in [
            ("u@localhost/db?host=/socket", "u - /socket/.s.PGSQL.5432 db"),
            ("u@%2Fsocket:7/db", "u - /socket/.s.PGSQL.7 db"),
            ("u:p@a:1,[::1]:2,c/db", "u p a:1,::1:2,c:5432 db"),
            ("u@a:1/db?port=2&dbname=other&user=v&password=x%26y", "v x&y a:2 other"),
            ("/db?host=a,b&port=7&user=u", "u - a:7,b:7 db"),
            ("u@/db?host=a&host=b&port=1&port=2", "u - a:1,b:2 db"),
            ("u@name/db?hostaddr=10.0.0.1&sslmode=require", "u - 10.0.0.1:5432 db"),
            ("a:1/db?user=ann@corp&password=p@ss", "ann@corp p@ss a:1 db"),
            ("a/my@db?user=u", "u - a:5432 my@db"),
            ("u:p@a/my@db", "u p a:5432 my@db"),
            ("u:p/q?r@a", "u p/q?r a:5432 -"),
            ("u:p?q=r@a/db", "u p?q=r a:5432 db"),
            ("a:1?user=ann@corp", "ann@corp - a:1 -"),
            ("u:p@q@a/db", "u p@q a:5432 db"),
            (
                "u@a/db?schema=public&connection_limit=5&gssencmode=disable&client_encoding=x",
                "u - a:5432 db",
            ),
        ] {
            assert_eq!(meaning(url, &[]), expected, "{url}");
        }
    }

    #[test]
    fn variables_fill_only_the_gaps() {
        let variables = [
            ("PGHOST", "h"),
            ("PGPORT", "7"),
            ("PGUSER", "v"),
            ("PGPASSWORD", "w"),
            ("PGDATABASE", "d"),
        ];
        assert_eq!(meaning("", &variables), "v w h:7 d");
        assert_eq!(meaning("u@a/db", &variables), "u w a:7 db");
        assert_eq!(meaning("u:p@a:1/db", &variables), "u p a:1 db");
        let encrypted = parse("a?requiressl=1", &[("PGSSLMODE", "disable")]).unwrap();
        assert_eq!(encrypted.tls.mode, super::super::tls::Mode::Require);
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (url, variables, expected) in [
            ("a?gssencmode=require", &[][..], "the setting gssencmode is not supported, except as"),
            ("a?sslcrl=root.crl", &[], "the setting sslcrl is not supported"),
            ("a", &[("PGREQUIREAUTH", "md5")], "the variable PGREQUIREAUTH is not supported"),
            ("a?sslmdoe=require", &[], "the setting sslmdoe is unknown"),
            ("a?target_session_attrs=main", &[], "target_session_attrs must be one of any,"),
            ("a?ssl_max_protocol_version=TLSv1.1", &[], "TLS 1.2"),
            ("a?sslnegotiation=direct", &[], "needs sslmode"),
            ("a,b?port=1,2,3", &[], "the same length"),
            ("?service=absent", &[], "the service \"absent\" is not defined"),
        ] {
            let error = parse(url, variables).err().unwrap().to_string();
            assert!(error.contains(expected), "{url}: {error}");
        }
    }
}
