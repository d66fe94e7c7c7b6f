//! From a URL to a backend. Nothing here connects, and no password gets past [`redact`].

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::local::Local;
use crate::settings::{Settings, switch};
use crate::{Clock, Error, Result, Storage, Time};

const SCHEMES: &str = "memory://, sqlite://PATH, file://DIR, redis://HOST or postgres://HOST/DB";

/// Makes the storage that `url` names, for the instance called `instance`.
/// It connects, and sets itself up, on first use.
pub fn open(url: &str, instance: &str) -> Result<Arc<dyn Storage>> {
    check_instance(instance)?;
    let url = url.trim();
    let shown = redact(url);
    let Some((scheme, rest)) = url.split_once(':') else {
        return Err(Error::invalid(format!("{shown:?} is not a storage URL; use {SCHEMES}")));
    };
    let scheme = scheme.to_ascii_lowercase();
    let rest = rest.strip_prefix("//").unwrap_or(rest);
    let opened: Result<Arc<dyn Storage>> = match backend(&scheme) {
        Some("memory") if rest.is_empty() => Ok(in_memory(Arc::new(Time::now))),
        Some("memory") => Err(Error::invalid("memory:// takes nothing after it")),
        Some("file") => local_path(&scheme, rest)
            .map(|(directory, sync)| Arc::new(crate::file::open(directory, instance, sync)) as _),
        #[cfg(feature = "sqlite")]
        Some("sqlite") => local_path(&scheme, rest)
            .map(|(path, sync)| Arc::new(crate::sqlite::open(path, instance, sync)) as _),
        #[cfg(feature = "redis")]
        Some("redis") => crate::redis::Redis::open(url, instance).map(|it| Arc::new(it) as _),
        #[cfg(feature = "postgres")]
        Some("postgres") => {
            crate::postgres::Postgres::open(&format!("postgres://{rest}"), instance)
                .map(|it| Arc::new(it) as _)
        }
        _ => return Err(unserved(&scheme, &shown)),
    };
    opened.map_err(|error| error.at(&shown))
}

/// The backend for a scheme. Celery puts `db+` or `sqla+` before the name of a database, and
/// SQLAlchemy puts the name of a driver after it.
fn backend(scheme: &str) -> Option<&'static str> {
    let scheme = scheme.trim_start_matches("db+").trim_start_matches("sqla+");
    Some(match scheme.split(['+', '-']).next()? {
        "memory" if scheme == "memory" => "memory",
        "file" if scheme == "file" => "file",
        "sqlite" => "sqlite",
        "postgres" | "postgresql" => "postgres",
        "redis" | "rediss" | "valkey" | "valkeys" | "unix" | "socket" | "sentinel" => "redis",
        _ => return None,
    })
}

/// A storage in memory that takes its time from `clock`.
#[doc(hidden)]
pub fn in_memory(clock: Clock) -> Arc<dyn Storage> {
    Arc::new(Local::on_rows(Default::default(), clock))
}

fn unserved(scheme: &str, shown: &str) -> Error {
    Error::invalid(match backend(scheme) {
        Some(feature) => format!("{scheme}:// needs the \"{feature}\" feature of huey-rs"),
        None => format!("{shown:?} names no known storage; use {SCHEMES}"),
    })
}

/// The name becomes a directory, a Redis hash tag and a key prefix, so it is kept plain.
fn check_instance(name: &str) -> Result<()> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.:".contains(c);
    if (1..=64).contains(&name.len()) && name.chars().all(plain) && !name.starts_with('.') {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the instance name {name:?} must be 1 to 64 letters, digits or \"-_.:\", \
         and not start with a dot"
    )))
}

/// The absolute path in a `file://` or `sqlite://` URL, and whether commits are synced to disk.
fn local_path(scheme: &str, rest: &str) -> Result<(PathBuf, bool)> {
    let (written, mut settings) = Settings::split(rest);
    let sync = settings.parse("sync", "on or off", switch)?.unwrap_or(true);
    if scheme != "file" {
        let writable = |mode: &str| ["rw", "rwc"].contains(&mode).then_some(());
        settings.parse("mode", "rw or rwc, since a queue writes to a file", writable)?;
        settings.parse("immutable", "false", |it| switch(it).filter(|is_on| !is_on))?;
        settings.ignore(&["cache"]);
    }
    settings.refuse_others("there is sync=off")?;
    let path = match scheme {
        "sqlite" => written,
        "file" => {
            written.strip_prefix("localhost").filter(|it| it.starts_with('/')).unwrap_or(written)
        }
        // For SQLAlchemy, a relative path has three slashes before it, and an absolute one four.
        _ => written.strip_prefix('/').unwrap_or(written),
    };
    match path {
        "" => return Err(Error::invalid("the path is missing")),
        ":memory:" => return Err(Error::invalid("use memory:// for a storage in memory")),
        _ => {}
    }
    let decoded = OsString::from_vec(percent_encoding::percent_decode_str(path).collect());
    // Release 0.1 took the path letter for letter, so it may have stored tasks there.
    if decoded != written && !scheme.contains('+') && std::path::Path::new(written).exists() {
        tracing::warn!("using {written:?}, which exists, although the URL stands for {decoded:?}");
        return Ok((std::path::absolute(written)?, sync));
    }
    Ok((std::path::absolute(decoded)?, sync))
}

/// `url` with its passwords hidden. It need not be well formed, since errors show it too.
#[doc(hidden)]
pub fn redact(url: &str) -> String {
    let setting = url.match_indices('=').map(|(at, _)| at + 1).find(|end| {
        let before = url[..end - 1].trim_end();
        let name = before.rsplit(|it: char| !it.is_alphanumeric() && !"_%".contains(it)).next();
        let name =
            percent_encoding::percent_decode_str(name.unwrap_or_default()).decode_utf8_lossy();
        ["pass", "secret", "scram"].iter().any(|word| name.to_lowercase().contains(word))
    });
    let start = url.find("://").map_or(0, |at| at + 3);
    let is_redis =
        url.split(':').next().and_then(|it| backend(&it.to_ascii_lowercase())) == Some("redis");
    let mut shown = url[..setting.unwrap_or(url.len())].to_owned();
    if let Some(end) = url.rfind('@').filter(|end| *end >= start) {
        let end = end.min(shown.len());
        // Without a colon, what stands before the @ may itself be a password.
        let from = url[start.min(end)..end].find(':').map(|colon| start + colon + 1);
        if let Some(from) = from.or(is_redis.then_some(start.min(end))) {
            shown.replace_range(from..end, "***");
        }
    }
    if setting.is_some() {
        shown.push_str("***");
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passwords_are_hidden_however_the_url_is_written() {
        for (url, shown) in [
            ("postgres://ann:s3cret@db/app", "postgres://ann:***@db/app"),
            ("postgres://ann:s3@c/r?et@db/app", "postgres://ann:***@db/app"),
            ("postgres://ann@db:5432/app", "postgres://ann@db:5432/app"),
            ("postgres://db/app?password=s3cret", "postgres://db/app?password=***"),
            ("postgres://db?pass%77ord=s3cret", "postgres://db?pass%77ord=***"),
            ("postgres://db?a=b&scram_client_key=s3cret", "postgres://db?a=b&scram_client_key=***"),
            ("postgres://db?oauth_client_secret=s3cret", "postgres://db?oauth_client_secret=***"),
            ("host=db password = s3cret", "host=db password =***"),
            ("redis://:s3cret@cache:6379/0", "redis://:***@cache:6379/0"),
            ("redis://s3cret@cache", "redis://***@cache"),
            ("valkeys://s3cret@cache", "valkeys://***@cache"),
            ("unix:///socket?pass=s3cret", "unix:///socket?pass=***"),
            ("redis:/ann:s3cret@cache", "redis:***@cache"),
            (
                "redis-sentinel://compass/a?sentinel_password=s3",
                "redis-sentinel://compass/a?sentinel_password=***",
            ),
            (
                "redis-sentinel://:pass@a/b?sentinel_password=s3",
                "redis-sentinel://:***@a/b?sentinel_password=***",
            ),
            ("sqlite://passports.db?sync=off", "sqlite://passports.db?sync=off"),
        ] {
            assert_eq!(redact(url), shown);
        }
    }

    #[test]
    fn a_path_is_the_one_that_sqlx_or_celery_would_open() {
        for (scheme, rest, path) in [
            ("sqlite", "app.db?mode=rwc&cache=shared", "app.db"),
            ("sqlite", "/var/my%20b.db", "/var/my b.db"),
            ("sqlite", "100%.db", "100%.db"),
            ("db+sqlite", "/results.db", "results.db"),
            ("sqla+sqlite", "//var/results.db", "/var/results.db"),
            ("file", "localhost/tmp/q", "/tmp/q"),
            ("file", "localhosts/q", "localhosts/q"),
        ] {
            assert_eq!(local_path(scheme, rest).unwrap().0, std::path::absolute(path).unwrap());
        }
        assert!(local_path("sqlite", "app.db?mode=ro").unwrap_err().to_string().contains("mode"));
    }

    #[test]
    fn a_wrong_url_or_name_says_what_is_right() {
        for (url, name, expected) in [
            ("tasks.db", "app", "\"tasks.db\" is not a storage URL; use memory://"),
            ("mysql://ann:s3cret@db", "app", "\"mysql://ann:***@db\" names no known storage"),
            ("file://", "app", "file://: the path is missing"),
            ("file://q?mode=rwc", "app", "file://q?mode=rwc: the setting mode is unknown"),
            ("memory://", "../up", "the instance name \"../up\" must be"),
        ] {
            let error = open(url, name).err().unwrap().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn no_error_about_a_url_shows_its_password() {
        let passwords = ["s3cret", "s3cret?x", "x?s3cret=1", "x/s3cret", "s3cret#%zz", "x:s3cret@"];
        for scheme in ["redis", "rediss-sentinel", "redis-cluster", "valkey", "unix", "postgres"] {
            for (password, end) in passwords.map(|it| [(it, "/x/y/z?no=1"), (it, ":port")]).concat()
            {
                let url = format!("{scheme}://ann:{password}@host{end}");
                let said = open(&url, "app").map_or_else(|it| it.to_string(), |it| it.to_string());
                assert!(!said.contains("s3cret"), "{said}");
            }
        }
    }

    #[test]
    fn a_backend_that_is_not_compiled_in_names_its_feature() {
        let error = unserved("postgresql", "").to_string();
        assert_eq!(error, "postgresql:// needs the \"postgres\" feature of huey-rs");
    }
}
