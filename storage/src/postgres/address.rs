//! A Postgres URL. The settings that the `postgres` crate does not know are taken out of it here.

use std::time::Duration;

use postgres::Config;

use super::schema::Ddl;
use super::tls::Tls;
use crate::pool::{CALL_TIMEOUT, CONNECT_TIMEOUT};
use crate::settings::Settings;
use crate::{Error, Result};

pub(super) struct Address {
    pub config: Config,
    pub tls: Tls,
    /// Its name, in double quotes.
    pub schema: String,
    pub ddl: Ddl,
    /// Sessions are shared with others, so none may be changed or listened on.
    pub pgbouncer: bool,
    pub timeout: Duration,
    pub pool_size: usize,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let (url, mut settings) = Settings::split(url);
        let mut switch = |name| {
            settings.parse(name, "on or off", |value| match value {
                "on" | "true" => Some(true),
                "off" | "false" => Some(false),
                _ => None,
            })
        };
        let ddl = if switch("ddl")?.unwrap_or(true) { Ddl::On } else { Ddl::Off };
        let pgbouncer = switch("pgbouncer")?.unwrap_or(false);
        let plain = |name: &str| {
            let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
            (name.len() <= 63 && name.bytes().all(is_plain)).then(|| name.to_owned())
        };
        let schema = settings.parse("schema", "up to 63 of a-z, 0-9 and _", plain)?;
        let schema = format!("\"{}\"", schema.as_deref().unwrap_or("huey"));
        let (tls, timeout) = (Tls::take(&mut settings)?, settings.timeout()?);
        let pool_size = settings.pool_size()?;

        let parsed = format!("{url}?{}", settings.0.join("&")).parse();
        let mut config: Config = parsed.map_err(|error| {
            // With a stray ? or @, what the crate names may be a piece of the password.
            match url.matches('@').count() > 1 || settings.0.iter().any(|it| it.contains('@')) {
                true => {
                    Error::invalid("it cannot be read; percent-encode any @ or ? in a password")
                }
                false => Error::invalid(Error::from(error).to_string()),
            }
        })?;
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_application_name().is_none() {
            config.application_name("huey");
        }
        config.keepalives_idle(CALL_TIMEOUT).tcp_user_timeout(2 * timeout);
        config.notice_callback(|_| {});
        Ok(Self { config, tls, schema, ddl, pgbouncer, timeout, pool_size })
    }
}
