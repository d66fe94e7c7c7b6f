//! The settings after the `?` of a server's URL. An error never repeats any part of the URL, which
//! may be a piece of a password that was not percent-encoded.

use std::time::Duration;

use percent_encoding::percent_decode_str;

use crate::pool::{CALL_TIMEOUT, POOL_SIZE};
use crate::{Error, Result};

/// The settings that have not been taken yet, as they were written.
pub(crate) struct Settings<'a>(pub Vec<&'a str>);

impl<'a> Settings<'a> {
    /// A URL up to its settings, and those.
    pub fn split(url: &'a str) -> (&'a str, Self) {
        let (before, query) = url.split_once('?').unwrap_or((url, ""));
        (before, Self(query.split('&').filter(|it| !it.is_empty()).collect()))
    }

    /// Of a setting that is given twice, the last counts.
    pub fn take(&mut self, name: &str) -> Result<Option<String>> {
        let value = |setting: &'a str| setting.strip_prefix(name)?.strip_prefix('=');
        let taken = self.0.extract_if(.., |setting| value(setting).is_some()).last();
        taken.and_then(value).filter(|value| !value.is_empty()).map(decoded).transpose()
    }

    pub fn parse<T>(
        &mut self,
        name: &str,
        expected: &str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || Error::invalid(format!("the setting {name} must be {expected}"));
        self.take(name)?.map(|value| read(&value).ok_or_else(wrong)).transpose()
    }

    /// How long one call may take.
    pub fn timeout(&mut self) -> Result<Duration> {
        let seconds = |text: &str| text.parse().ok().filter(|it| (0.1..=3600.0).contains(it));
        let given = self.parse("timeout", "from 0.1 to 3600 seconds", seconds)?;
        Ok(given.map_or(CALL_TIMEOUT, Duration::from_secs_f64))
    }

    /// How many connections the application and its tasks share.
    pub fn pool_size(&mut self) -> Result<usize> {
        let count = |text: &str| text.parse().ok().filter(|it| (1..=1000).contains(it));
        Ok(self.parse("pool_size", "from 1 to 1000", count)?.unwrap_or(POOL_SIZE))
    }
}

pub(crate) fn decoded(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| Error::invalid("a percent-escape is not UTF-8"))
}
