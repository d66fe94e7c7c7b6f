//! libpq's connection parameters. They come from the URL, then from a service file, then from
//! `PG*` variables. Each one is used, has no effect here, or is refused by name.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::settings::{Settings, decoded};
use crate::{Error, Result};

/// Looks an environment variable up.
pub(super) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

enum Support {
    Used,
    NoEffect,
    /// It is refused unless it has one of these values, since it asks for what this client lacks.
    Only(&'static [&'static str]),
}

use Support::{NoEffect, Only, Used};

/// The parameters of libpq 18, each with its environment variable.
const PARAMETERS: [(&str, &str, Support); 51] = [
    ("host", "PGHOST", Used),
    ("hostaddr", "PGHOSTADDR", Used),
    ("port", "PGPORT", Used),
    ("dbname", "PGDATABASE", Used),
    ("user", "PGUSER", Used),
    ("password", "PGPASSWORD", Used),
    ("passfile", "PGPASSFILE", Used),
    ("service", "PGSERVICE", Used),
    ("options", "PGOPTIONS", Used),
    ("application_name", "PGAPPNAME", Used),
    ("fallback_application_name", "", Used),
    ("connect_timeout", "PGCONNECT_TIMEOUT", Used),
    ("keepalives", "", Used),
    ("keepalives_idle", "", Used),
    ("keepalives_interval", "", Used),
    ("keepalives_count", "", Used),
    ("tcp_user_timeout", "", Used),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", Used),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS", Used),
    ("channel_binding", "PGCHANNELBINDING", Used),
    ("sslmode", "PGSSLMODE", Used),
    ("requiressl", "PGREQUIRESSL", Used),
    ("sslnegotiation", "PGSSLNEGOTIATION", Used),
    ("sslrootcert", "PGSSLROOTCERT", Used),
    ("sslcert", "PGSSLCERT", Used),
    ("sslkey", "PGSSLKEY", Used),
    ("sslcertmode", "PGSSLCERTMODE", Only(&["allow", "disable"])),
    ("sslsni", "PGSSLSNI", Used),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", Used),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", Used),
    ("client_encoding", "PGCLIENTENCODING", NoEffect),
    ("sslcompression", "PGSSLCOMPRESSION", NoEffect),
    ("sslpassword", "", NoEffect),
    ("krbsrvname", "PGKRBSRVNAME", NoEffect),
    ("gsslib", "PGGSSLIB", NoEffect),
    ("gssdelegation", "PGGSSDELEGATION", NoEffect),
    ("max_protocol_version", "PGMAXPROTOCOLVERSION", NoEffect),
    ("min_protocol_version", "PGMINPROTOCOLVERSION", Only(&["3.0"])),
    ("gssencmode", "PGGSSENCMODE", Only(&["disable", "prefer"])),
    ("replication", "", Only(&["false", "off", "no", "0"])),
    ("require_auth", "PGREQUIREAUTH", Only(&[])),
    ("requirepeer", "PGREQUIREPEER", Only(&[])),
    ("sslcrl", "PGSSLCRL", Only(&[])),
    ("sslcrldir", "PGSSLCRLDIR", Only(&[])),
    ("sslkeylogfile", "", Only(&[])),
    ("scram_client_key", "", Only(&[])),
    ("scram_server_key", "", Only(&[])),
    ("oauth_issuer", "", Only(&[])),
    ("oauth_client_id", "", Only(&[])),
    ("oauth_client_secret", "", Only(&[])),
    ("oauth_scope", "", Only(&[])),
];

/// What sqlx and the postgres crate call some of those.
const ALIASES: [(&str, &str); 6] = [
    ("ssl-mode", "sslmode"),
    ("ssl-root-cert", "sslrootcert"),
    ("ssl-ca", "sslrootcert"),
    ("ssl-cert", "sslcert"),
    ("ssl-key", "sslkey"),
    ("keepalives_retries", "keepalives_count"),
];

/// Settings of Prisma's and sqlx's own pools, and a label that Supabase adds.
const OF_OTHER_CLIENTS: [&str; 6] = [
    "connection_limit",
    "pool_timeout",
    "socket_timeout",
    "statement_cache_size",
    "statement-cache-capacity",
    "supa",
];

pub(super) struct Parameters {
    /// A password need not be UTF-8.
    values: HashMap<&'static str, Vec<u8>>,
    pub home: PathBuf,
}

/// Divides a URL without its scheme into the user with any password, and the rest.
pub(super) fn split_user(url: &str) -> (&str, &str) {
    let Some((before, after)) = url.split_once('@') else { return ("", url) };
    // People often leave a slash or a question mark in a password unencoded, so neither ends the
    // user's part for certain. But an @ can also be in a database's name or in a setting.
    let query = before.split_once('?').map_or("", |(_, query)| query);
    let last_setting = query.rsplit('&').next().and_then(|pair| pair.split_once('='));
    let is_in_setting = last_setting
        .is_some_and(|(name, _)| canonical(name).is_some() || name.starts_with("options"));
    if is_in_setting || before.split_once('/').is_some_and(|(host, _)| !host.contains(':')) {
        return ("", url);
    }
    let end = before.len() + 1 + after.find(['/', '?']).unwrap_or(after.len());
    url[..end].rfind('@').map_or(("", url), |at| (&url[..at], &url[at + 1..]))
}

fn canonical(name: &str) -> Option<&'static str> {
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, name)| name);
    PARAMETERS.iter().map(|(name, ..)| *name).find(|known| *known == name)
}

impl Parameters {
    /// Collects the parameters from the URL, the service file and the environment. `place` is the
    /// URL's hosts and database. This takes from `settings` those that libpq knows.
    pub fn gather(
        user: &str,
        place: &str,
        settings: &mut Settings,
        environment: Environment<'_>,
    ) -> Result<Self> {
        let home = environment("HOME").map(PathBuf::from).or_else(std::env::home_dir);
        let mut parameters = Self { values: HashMap::new(), home: home.unwrap_or_default() };
        parameters.read_settings(settings)?;
        parameters.read_address(user, place)?;
        if let Some(service) =
            parameters.get("service").map(String::from).or(environment("PGSERVICE"))
        {
            parameters.read_service(&service, environment)?;
        }
        for (name, variable, support) in &PARAMETERS {
            let is_from_variable = parameters.get(name).is_none() && !variable.is_empty();
            if is_from_variable {
                parameters.fill(name, environment(variable).unwrap_or_default());
            }
            if let (Only(supported), Some(value)) = (support, parameters.get(name))
                && !supported.contains(&value)
            {
                let what = if is_from_variable {
                    format!("the variable {variable}")
                } else {
                    format!("the setting {name}")
                };
                let how = if supported.is_empty() {
                    String::new()
                } else {
                    format!(", except as {}", supported.join(" or "))
                };
                return Err(Error::invalid(format!("{what} is not supported{how}")));
            }
        }
        Ok(parameters)
    }

    /// Sets a parameter that has no value yet.
    fn fill(&mut self, name: &'static str, value: impl Into<Vec<u8>>) {
        let value = value.into();
        if !value.is_empty() {
            self.values.entry(name).or_insert(value);
        }
    }

    fn read_settings(&mut self, settings: &mut Settings) -> Result<()> {
        settings.ignore(&OF_OTHER_CLIENTS);
        // SQLAlchemy gives each host a setting of its own.
        for list in ["host", "port"] {
            let all: Vec<_> =
                settings.take_all(|name| name == list)?.into_iter().map(|it| it.1).collect();
            self.fill(list, all.join(","));
        }
        for (name, value) in settings.take_all(|name| canonical(name).is_some())?.into_iter().rev()
        {
            canonical(&name).into_iter().for_each(|name| self.fill(name, &*value));
        }
        // sqlx writes a setting of the server as options[NAME]=VALUE.
        for (name, value) in settings.take_all(|name| name.starts_with("options["))? {
            let name = name.trim_start_matches("options[").trim_end_matches(']');
            let option = format!(" -c {name}={}", value.replace('\\', "\\\\").replace(' ', "\\ "));
            self.values.entry("options").or_default().extend(option.bytes());
        }
        if self.get("requiressl") == Some("1") {
            self.fill("sslmode", "require");
        }
        if let Some(is_on) = settings.parse("ssl", "true or false", crate::settings::switch)? {
            self.fill("sslmode", if is_on { "require" } else { "disable" });
        }
        Ok(())
    }

    fn read_address(&mut self, user: &str, place: &str) -> Result<()> {
        let (user, password) = user.split_once(':').unwrap_or((user, ""));
        let (servers, database) = place.split_once('/').unwrap_or((place, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = servers
            .split(',')
            .map(|server| match server.rsplit_once(':') {
                Some((host, port)) if !port.ends_with(']') => (host.trim_matches(['[', ']']), port),
                _ => (server.trim_matches(['[', ']']), ""),
            })
            .unzip();
        self.fill("password", percent_encoding::percent_decode_str(password).collect::<Vec<_>>());
        for (name, text) in [
            ("user", user),
            ("dbname", database),
            ("host", &hosts.join(",")),
            ("port", &ports.join(",")),
        ] {
            self.fill(name, decoded(text)?);
        }
        Ok(())
    }

    /// Takes the parameters of a service from the first file that defines it.
    fn read_service(&mut self, service: &str, environment: Environment<'_>) -> Result<()> {
        let own =
            environment("PGSERVICEFILE").map_or(self.home.join(".pg_service.conf"), PathBuf::from);
        let system =
            environment("PGSYSCONFDIR").map(|it| PathBuf::from(it).join("pg_service.conf"));
        let heading = format!("[{service}]");
        for path in [&own].into_iter().chain(&system) {
            let text = std::fs::read_to_string(path).unwrap_or_default();
            let mut lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
            if !lines.any(|line| line == heading) {
                continue;
            }
            let section = lines.take_while(|line| !line.starts_with('['));
            for line in section.filter(|line| !line.is_empty() && !line.starts_with('#')) {
                let known = line
                    .split_once('=')
                    .and_then(|(name, value)| Some((canonical(name.trim())?, value)));
                let wrong = || {
                    format!("a line of {heading} in {} is no connection parameter", path.display())
                };
                let (name, value) = known.ok_or_else(|| Error::invalid(wrong()))?;
                self.fill(name, value.trim());
            }
            return Ok(());
        }
        Err(Error::invalid(format!("the service {service:?} is not defined in {}", own.display())))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.bytes(name)?).ok()
    }

    pub fn bytes(&self, name: &str) -> Option<&[u8]> {
        self.values.get(name).map(Vec::as_slice)
    }

    pub fn parse<T>(
        &self,
        name: &str,
        expected: &str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || Error::invalid(format!("the setting {name} must be {expected}"));
        self.get(name).map(|value| read(value.trim()).ok_or_else(wrong)).transpose()
    }

    /// Reads a parameter whose value must be one of `words`, and returns what that word stands for.
    pub fn choose<T: Copy>(&self, name: &str, words: &[(&str, T)]) -> Result<Option<T>> {
        let all: Vec<_> = words.iter().map(|(word, _)| *word).collect();
        let find =
            |value: &str| words.iter().find(|it| it.0.eq_ignore_ascii_case(value)).map(|it| it.1);
        self.parse(name, &format!("one of {}", all.join(", ")), find)
    }
}
