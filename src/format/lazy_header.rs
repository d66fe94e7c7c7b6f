//! The header of a claimed task, in a form that is cheap for the usual task.
//!
//! Most headers are *simple*: they have only the time of creation, and perhaps options. A whole
//! [`Header`] takes hundreds of bytes, so for a simple one it is made only if some code asks for it.

use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use huey_storage::Time;

use crate::format::envelope::OpenError;
use crate::format::json::to_json;
use crate::format::message::Header;
use crate::types::shared_options::SharedOptions;

#[derive(Clone)]
pub(crate) enum LazyHeader {
    Simple { created: Time, options: SharedOptions, whole: OnceLock<Box<Header>> },
    Whole(Box<Header>),
}

impl LazyHeader {
    fn simple(created: Time, options: SharedOptions) -> Self {
        Self::Simple { created, options, whole: OnceLock::new() }
    }

    pub fn is_simple(&self) -> bool {
        matches!(self, Self::Simple { .. })
    }

    pub fn created(&self) -> Time {
        match self {
            Self::Simple { created, .. } => *created,
            Self::Whole(header) => header.created,
        }
    }

    pub fn options(&self) -> &SharedOptions {
        match self {
            Self::Simple { options, .. } => options,
            Self::Whole(header) => &header.options,
        }
    }
}

impl From<Header> for LazyHeader {
    fn from(header: Header) -> Self {
        Self::Whole(header.into())
    }
}

impl Deref for LazyHeader {
    type Target = Header;

    fn deref(&self) -> &Header {
        match self {
            Self::Simple { created, options, whole } => {
                whole.get_or_init(|| simple_header(*created, options).into())
            }
            Self::Whole(header) => header,
        }
    }
}

impl DerefMut for LazyHeader {
    fn deref_mut(&mut self) -> &mut Header {
        if self.is_simple() {
            *self = Header::clone(self).into();
        }
        let Self::Whole(header) = self else { unreachable!("it has just been made whole") };
        header
    }
}

/// Reads the headers of one claim. Its tasks nearly always have the same options, which are then
/// parsed only once.
#[derive(Default)]
pub(crate) struct HeaderReader {
    /// The JSON after the time of creation in the last simple header, and the options in it.
    last: (Vec<u8>, SharedOptions),
}

impl HeaderReader {
    pub fn read(&mut self, json: &[u8]) -> Result<LazyHeader, OpenError> {
        let Some((created, rest)) = split_created(json) else {
            return Ok(Header::read(json)?.into());
        };
        if rest == b"}" {
            return Ok(LazyHeader::simple(created, SharedOptions::default()));
        }
        if rest != self.last.0 {
            let header = Header::read(json)?;
            // A header that is written back differently has other fields, which may be unknown.
            if header.options.is_empty()
                || to_json(&simple_header(created, &header.options)) != json
            {
                return Ok(header.into());
            }
            self.last = (rest.into(), header.options);
        }
        Ok(LazyHeader::simple(created, self.last.1.clone()))
    }
}

fn simple_header(created: Time, options: &SharedOptions) -> Header {
    Header { created, options: options.clone(), ..Header::default() }
}

/// Splits the JSON of a header after its first field, if that is the time of creation.
fn split_created(json: &[u8]) -> Option<(Time, &[u8])> {
    let json = json.strip_prefix(br#"{"created":"#)?;
    let (digits, rest) = json.split_at(json.iter().position(|byte| !byte.is_ascii_digit())?);
    Some((str::from_utf8(digits).ok()?.parse::<i64>().ok()?.into(), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_header_reads_as_it_does_by_itself() {
        let mut reader = HeaderReader::default();
        for (json, is_simple) in [
            (r#"{"created":1}"#, true),
            (r#"{"created":2,"options":{"retries":3}}"#, true),
            (r#"{"created":3,"options":{"retries":3}}"#, true),
            (r#"{"created":4,"options":{"retries":4}}"#, true),
            (r#"{"created":5,"options":{"retries":4,"unknown":1}}"#, false),
            (r#"{"created":6,"options":{"retries":4},"retried":1}"#, false),
            (r#"{"retried":1,"created":7}"#, false),
        ] {
            let lazy = reader.read(json.as_bytes()).unwrap();
            assert_eq!(
                (to_json(&*lazy), lazy.is_simple()),
                (to_json(&Header::read(json.as_bytes()).unwrap()), is_simple)
            );
        }
    }
}
