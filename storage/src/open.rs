//! Chooses the backend for a URL. Nothing here connects, and no error shows a password.

use std::sync::Arc;

use crate::local::rows::Rows;
use crate::url::{backend, local_path, redact};
use crate::{Clock, Error, Result, Storage, Time};

const SCHEMES: &str = "memory://, sqlite://PATH, file://DIR, redis://HOST or postgres://HOST/DB";

/// Opens the storage that `url` names, for the instance called `instance`. This does not connect:
/// the storage connects, and sets itself up, on first use.
///
/// # Examples
///
/// ```
/// use huey_storage::{ErrorKind, open};
///
/// let storage = open("memory://", "app")?;
/// assert_eq!(storage.get(&["missing"])?.values, [None]);
///
/// let error = open("mysql://db", "app").err().unwrap();
/// assert_eq!(error.kind(), ErrorKind::Invalid);
/// # Ok::<(), huey_storage::Error>(())
/// ```
///
/// # Errors
///
/// Returns [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) if the URL is malformed, if its backend
/// is unknown or its Cargo feature is off, or if the instance name is not allowed. A name has
/// 1 to 64 ASCII letters, digits or `-_.:`, and does not start with a dot.
#[doc(alias("connect"))]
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
        _ => return Err(unsupported_scheme(&scheme, &shown)),
    };
    opened.map_err(|error| error.at(&shown))
}

/// A storage in memory that takes its time from `clock`.
#[doc(hidden)]
pub fn in_memory(clock: Clock) -> Arc<dyn Storage> {
    Arc::new(crate::memory::open(Rows::default(), clock))
}

fn unsupported_scheme(scheme: &str, shown: &str) -> Error {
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

#[cfg(test)]
mod tests {
    use super::*;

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
        let error = unsupported_scheme("postgresql", "").to_string();
        assert_eq!(error, "postgresql:// needs the \"postgres\" feature of huey-rs");
    }
}
