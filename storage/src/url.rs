//! From a URL to a backend. Nothing here connects, and no password gets past [`redact`].

use std::path::PathBuf;
use std::sync::Arc;

use crate::local::Local;
use crate::{Clock, Error, Result, Storage, Time};

const SCHEMES: &str = "memory://, sqlite://PATH, file://DIR, redis://HOST or postgres://HOST/DB";
const REDIS: [&str; 7] = [
    "redis",
    "rediss",
    "redis-unix",
    "redis-sentinel",
    "rediss-sentinel",
    "redis-cluster",
    "rediss-cluster",
];

/// Makes the storage that `url` names, for the instance called `instance`.
/// It connects, and sets itself up, on first use.
pub fn open(url: &str, instance: &str) -> Result<Arc<dyn Storage>> {
    check_instance(instance)?;
    let url = url.trim();
    let shown = redact(url);
    let Some((scheme, rest)) = url.split_once("://") else {
        return Err(Error::invalid(format!("{shown:?} is not a storage URL; use {SCHEMES}")));
    };
    let wrong = |error: Error| error.at(&shown);
    match scheme.to_ascii_lowercase().as_str() {
        "memory" if rest.is_empty() => Ok(in_memory(Arc::new(Time::now))),
        "memory" => Err(wrong(Error::invalid("memory:// takes nothing after it"))),
        "file" => {
            let (directory, sync) = local_path(rest).map_err(wrong)?;
            Ok(Arc::new(crate::file::open(directory, instance, sync)))
        }
        #[cfg(feature = "sqlite")]
        "sqlite" => {
            let (path, sync) = local_path(rest).map_err(wrong)?;
            Ok(Arc::new(crate::sqlite::open(path, instance, sync)))
        }
        #[cfg(feature = "redis")]
        scheme if REDIS.contains(&scheme) => {
            Ok(Arc::new(crate::redis::Redis::open(url, instance).map_err(wrong)?))
        }
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => {
            let url = format!("postgres://{rest}");
            Ok(Arc::new(crate::postgres::Postgres::open(&url, instance).map_err(wrong)?))
        }
        other => Err(unserved(other, &shown)),
    }
}

/// A storage in memory that takes its time from `clock`.
#[doc(hidden)]
pub fn in_memory(clock: Clock) -> Arc<dyn Storage> {
    Arc::new(Local::on_rows(Default::default(), clock))
}

fn unserved(scheme: &str, shown: &str) -> Error {
    let feature = match scheme {
        "sqlite" => scheme,
        _ if REDIS.contains(&scheme) => "redis",
        "postgres" | "postgresql" => "postgres",
        _ => return Error::invalid(format!("{shown:?} names no known storage; use {SCHEMES}")),
    };
    Error::invalid(format!("{scheme}:// needs the \"{feature}\" feature of huey-rs"))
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
fn local_path(rest: &str) -> Result<(PathBuf, bool)> {
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let sync = match query {
        "" | "sync=on" => true,
        "sync=off" => false,
        _ => return Err(Error::invalid("the only setting is ?sync=on or ?sync=off")),
    };
    match path {
        "" => Err(Error::invalid("the path is missing")),
        ":memory:" => Err(Error::invalid("use memory:// for a storage in memory")),
        _ => Ok((std::path::absolute(path)?, sync)),
    }
}

/// `url` with its passwords hidden. It need not be well formed, since errors show it too.
#[doc(hidden)]
pub fn redact(url: &str) -> String {
    let setting = url.to_ascii_lowercase().match_indices("pass").find_map(|(at, _)| {
        let (name, _) = url[at..].split_once('=')?;
        let is_name = name.trim_end().bytes().all(|byte| byte.is_ascii_alphabetic());
        is_name.then_some(at + name.len() + 1)
    });
    let start = url.find("://").map_or(0, |at| at + 3);
    let mut shown = url[..setting.unwrap_or(url.len())].to_owned();
    if let Some(end) = url.rfind('@').filter(|end| *end >= start) {
        let end = end.min(shown.len());
        // Without a colon, what stands before the @ may itself be a password.
        let from = url[start.min(end)..end].find(':').map(|colon| start + colon + 1);
        if let Some(from) =
            from.or(url.to_ascii_lowercase().starts_with("redis").then_some(start.min(end)))
        {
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
            ("host=db password = s3cret", "host=db password =***"),
            ("redis://:s3cret@cache:6379/0", "redis://:***@cache:6379/0"),
            ("redis://s3cret@cache", "redis://***@cache"),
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
    fn a_wrong_url_or_name_says_what_is_right() {
        for (url, name, expected) in [
            ("tasks.db", "app", "\"tasks.db\" is not a storage URL; use memory://"),
            ("mysql://ann:s3cret@db", "app", "\"mysql://ann:***@db\" names no known storage"),
            ("file://", "app", "file://: the path is missing"),
            ("file://q?mode=rwc", "app", "file://q?mode=rwc: the only setting is"),
            ("memory://", "../up", "the instance name \"../up\" must be"),
        ] {
            let error = open(url, name).err().unwrap().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn no_error_about_a_url_shows_its_password() {
        let passwords = ["s3cret", "s3cret?x", "x?s3cret=1", "x/s3cret", "s3cret#%zz", "x:s3cret@"];
        for scheme in REDIS.into_iter().chain(["postgres"]) {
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
