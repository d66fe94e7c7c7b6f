//! Reads the parts of a storage URL that do not depend on a server: its scheme, a local path, and
//! the passwords that logs and errors must hide.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::settings::{Settings, switch};
use crate::{Error, Result};

/// The backend for a scheme. Celery puts `db+` or `sqla+` before the name of a database, and
/// SQLAlchemy puts the name of a driver after it.
pub(crate) fn backend(scheme: &str) -> Option<&'static str> {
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

/// The absolute path in a `file://` or `sqlite://` URL, and whether commits are synced to disk.
pub(crate) fn local_path(scheme: &str, rest: &str) -> Result<(PathBuf, bool)> {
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
    // Release 0.1 did not percent-decode the path, so it may have stored tasks at the path as
    // written.
    if decoded != written && !scheme.contains('+') && std::path::Path::new(written).exists() {
        tracing::warn!("using {written:?}, which exists, although the URL stands for {decoded:?}");
        return Ok((std::path::absolute(written)?, sync));
    }
    Ok((std::path::absolute(decoded)?, sync))
}

/// Returns `url` with its passwords hidden. The URL need not be well formed, because errors about a
/// malformed URL show it too.
#[doc(hidden)]
pub fn redact(url: &str) -> String {
    let setting = start_of_secret_setting(url);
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

/// Where the value of the first setting that may be a secret starts. [`redact`] hides everything
/// from there on, because a secret that is not percent-encoded has no certain end.
fn start_of_secret_setting(url: &str) -> Option<usize> {
    for (equals_sign, _) in url.match_indices('=') {
        let before = url[..equals_sign].trim_end();
        let name = before.rsplit(|it: char| !it.is_alphanumeric() && !"_%".contains(it)).next();
        let name =
            percent_encoding::percent_decode_str(name.unwrap_or_default()).decode_utf8_lossy();
        if ["pass", "secret", "scram"].iter().any(|word| name.to_lowercase().contains(word)) {
            return Some(equals_sign + 1);
        }
    }
    None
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
}
