//! The settings after the `?` of a storage's URL. An error never repeats a value, nor a name that
//! may be a piece of a password which was not percent-encoded.

use percent_encoding::percent_decode_str;

use crate::{Error, Result};

/// The names and values that have not been taken yet. The values are still percent-encoded.
pub(crate) struct Settings(Vec<(String, Option<String>)>);

impl Settings {
    /// Splits a URL into the part before the `?` and its settings.
    pub fn split(url: &str) -> (&str, Self) {
        let (before, query) = url.split_once('?').unwrap_or((url, ""));
        let read = |setting: &str| {
            let (name, value) =
                setting.split_once('=').map_or((setting, None), |it| (it.0, Some(it.1)));
            (percent_decode_str(name).decode_utf8_lossy().into(), value.map(String::from))
        };
        (before, Self(query.split('&').filter(|it| !it.is_empty()).map(read).collect()))
    }

    /// Takes every setting whose name `is_wanted`, and returns their names and values in order.
    pub fn take_all(&mut self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<(String, String)>> {
        let taken = self.0.extract_if(.., |(name, value)| value.is_some() && is_wanted(name));
        taken.map(|(name, value)| Ok((name, decoded(&value.unwrap_or_default())?))).collect()
    }

    /// Takes a setting that has several names. If it is given twice, the last counts.
    pub fn take_any(&mut self, names: &[&str]) -> Result<Option<String>> {
        let last = self.take_all(|name| names.contains(&name))?.pop();
        Ok(last.map(|(_, value)| value).filter(|value| !value.is_empty()))
    }

    pub fn take(&mut self, name: &str) -> Result<Option<String>> {
        self.take_any(&[name])
    }

    /// Takes a setting and converts it with `read`. If that fails, the error says that the setting
    /// must be `expected`.
    pub fn parse<T>(
        &mut self,
        name: &str,
        expected: &str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let wrong = || Error::invalid(format!("the setting {name} must be {expected}"));
        self.take(name)?.map(|value| read(&value).ok_or_else(wrong)).transpose()
    }

    pub fn ignore(&mut self, names: &[&str]) {
        self.0.retain(|(name, _)| !names.contains(&name.as_str()));
    }

    /// Fails if any setting has not been taken. The `hint` says which ones there are.
    pub fn refuse_others(&self, hint: &str) -> Result<()> {
        let mut texts =
            self.0.iter().flat_map(|(name, value)| [Some(name), value.as_ref()]).flatten();
        match self.0.first() {
            None => Ok(()),
            Some((name, Some(_))) if !texts.any(|text| text.contains('@')) => Err(Error::invalid(
                format!("the setting {} is unknown; {hint}", name.escape_debug()),
            )),
            Some(_) => Err(Error::invalid(format!(
                "a setting is unknown; percent-encode any @, ? or & in a password; {hint}"
            ))),
        }
    }
}

#[cfg(any(feature = "redis", feature = "postgres"))]
impl Settings {
    /// Takes the setting that says how long one call may take.
    pub fn timeout(&mut self) -> Result<std::time::Duration> {
        let seconds = |text: &str| text.parse().ok().filter(|it| (0.1..=3600.0).contains(it));
        let given = self.parse("timeout", "from 0.1 to 3600 seconds", seconds)?;
        Ok(given.map_or(crate::pool::CALL_TIMEOUT, std::time::Duration::from_secs_f64))
    }

    /// Takes the setting that says how many connections the application and its tasks share.
    pub fn pool_size(&mut self) -> Result<usize> {
        let count = |text: &str| text.parse().ok().filter(|it| (1..=1000).contains(it));
        Ok(self
            .parse("pool_size", "from 1 to 1000", count)?
            .unwrap_or(crate::pool::DEFAULT_POOL_SIZE))
    }
}

/// Reads a value that means on or off, in any of the usual spellings.
pub(crate) fn switch(value: &str) -> Option<bool> {
    match value.to_ascii_lowercase().as_str() {
        "on" | "true" | "yes" | "1" => Some(true),
        "off" | "false" | "no" | "0" => Some(false),
        _ => None,
    }
}

pub(crate) fn decoded(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| Error::invalid("a percent-escape is not UTF-8"))
}
