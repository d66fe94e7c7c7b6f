//! The header of a claimed task, in a form that is cheap for the usual task.
//!
//! Most headers are *simple*: they have only the time of creation, perhaps options, and perhaps a place
//! in a large chord. A whole [`Header`] takes hundreds of bytes, so for a simple one it is made only if
//! some code asks for it.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use huey_storage::Time;

use crate::format::envelope::OpenError;
use crate::format::gate::{Dependent, Gate};
use crate::format::header::{Header, Membership};
use crate::format::json::to_json;
use crate::format::workflow::WorkflowKey;
use crate::types::shared_options::SharedOptions;

#[derive(Clone)]
pub(crate) enum LazyHeader {
    Simple(Simple, OnceLock<Box<Header>>),
    Whole(Box<Header>),
}

#[derive(Clone, Default)]
pub(crate) struct Simple {
    created: Time,
    options: SharedOptions,
    callback: Option<Arc<Callback>>,
    /// Which of the callback's inputs this member provides.
    index: usize,
}

/// What all the members of a large chord have in common.
struct Callback {
    step: Dependent,
    gate: Gate,
    membership: Option<Box<Membership>>,
}

/// A task for which only one step waits, at a counted gate.
pub(crate) struct Member {
    pub gate: Gate,
    pub index: usize,
    pub ignores_result: bool,
}

impl Simple {
    /// The simple part of a header.
    fn of(header: &Header) -> Self {
        let callback = counted_dependent(header);
        Self {
            created: header.created,
            options: header.options.clone(),
            callback: callback.map(|step| {
                let (gate, membership) = (header.gate_of(step), header.membership.clone());
                Callback { step: step.clone(), gate, membership }.into()
            }),
            index: callback.map_or(0, |step| step.index),
        }
    }

    fn header(&self) -> Header {
        let callback = self.callback.as_deref();
        let dependent = callback.map(|it| Dependent { index: self.index, ..it.step.clone() });
        Header {
            created: self.created,
            options: self.options.clone(),
            dependents: Vec::from_iter(dependent),
            membership: callback.and_then(|it| it.membership.clone()),
            ..Header::default()
        }
    }
}

fn counted_dependent(header: &Header) -> Option<&Dependent> {
    let is_only_one = header.dependents.len() == 1 && header.caller.is_none();
    header.dependents.first().filter(|step| step.is_counted && is_only_one)
}

impl LazyHeader {
    pub fn is_simple(&self) -> bool {
        matches!(self, Self::Simple(..))
    }

    pub fn created(&self) -> Time {
        match self {
            Self::Simple(simple, _) => simple.created,
            Self::Whole(header) => header.created,
        }
    }

    pub fn options(&self) -> &SharedOptions {
        match self {
            Self::Simple(simple, _) => &simple.options,
            Self::Whole(header) => &header.options,
        }
    }

    pub fn has_history(&self) -> bool {
        matches!(self, Self::Whole(header) if header.has_history)
    }

    /// Whether a step or a caller waits for the task.
    pub fn has_dependents(&self) -> bool {
        match self {
            Self::Simple(simple, _) => simple.callback.is_some(),
            Self::Whole(header) => !header.dependents.is_empty() || header.caller.is_some(),
        }
    }

    pub fn membership(&self) -> Option<&Membership> {
        match self {
            Self::Simple(simple, _) => simple.callback.as_ref()?.membership.as_deref(),
            Self::Whole(header) => header.membership.as_deref(),
        }
    }

    pub fn workflow(&self) -> Option<WorkflowKey> {
        Some(self.membership()?.key(self.created()))
    }

    pub fn member(&self) -> Option<Member> {
        let (step, gate, index) = match self {
            Self::Simple(simple, _) => {
                let Callback { step, gate, .. } = simple.callback.as_deref()?;
                (step, gate.clone(), simple.index)
            }
            Self::Whole(header) => {
                let step = counted_dependent(header)?;
                (step, header.gate_of(step), step.index)
            }
        };
        Some(Member { gate, index, ignores_result: step.ignores_result })
    }
}

impl From<Header> for LazyHeader {
    fn from(header: Header) -> Self {
        Self::Whole(header.into())
    }
}

impl From<Simple> for LazyHeader {
    fn from(simple: Simple) -> Self {
        Self::Simple(simple, OnceLock::new())
    }
}

impl Deref for LazyHeader {
    type Target = Header;

    fn deref(&self) -> &Header {
        match self {
            Self::Simple(simple, whole) => whole.get_or_init(|| simple.header().into()),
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

/// Reads the headers of one claim. They nearly always differ only in one number, which is the time of
/// creation or a member's index. The rest is then parsed only once.
#[derive(Default)]
pub(crate) struct HeaderReader {
    /// The last simple header, and its JSON before and after that number.
    last: Option<(Simple, [Vec<u8>; 2])>,
}

impl HeaderReader {
    pub fn read(&mut self, json: &[u8]) -> Result<LazyHeader, OpenError> {
        if let Some(simple) = self.like_last(json) {
            return Ok(simple.into());
        }
        if let Some(created) = number_between(json, CREATED, b"}") {
            return Ok(Simple { created: created.into(), ..Simple::default() }.into());
        }
        let header = Header::read(json)?;
        // Without options or a counted gate it has some other field, so the comparison below is not needed.
        if header.options.is_empty() && counted_dependent(&header).is_none() {
            return Ok(header.into());
        }
        // A header that is written back differently has other fields, which may be unknown.
        let simple = Simple::of(&header);
        if to_json(&simple.header()) != json {
            return Ok(header.into());
        }
        let field = if simple.callback.is_some() { INDEX } else { CREATED };
        self.last = around_number(json, field).map(|text| (simple.clone(), text));
        Ok(simple.into())
    }

    fn like_last(&self, json: &[u8]) -> Option<Simple> {
        let (last, [before, after]) = self.last.as_ref()?;
        let number = number_between(json, before, after)?;
        Some(match last.callback {
            Some(_) => Simple { index: number.try_into().ok()?, ..last.clone() },
            None => Simple { created: number.into(), ..last.clone() },
        })
    }
}

/// The JSON before each of the two numbers. No string can contain these, because its quotes are escaped.
const CREATED: &[u8] = br#"{"created":"#;
const INDEX: &[u8] = br#","index":"#;

/// The JSON before and after the number that follows `field`.
fn around_number(json: &[u8], field: &[u8]) -> Option<[Vec<u8>; 2]> {
    let start = json.windows(field.len()).position(|window| window == field)? + field.len();
    let digits = json[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    Some([json[..start].into(), json[start + digits..].into()])
}

fn number_between(json: &[u8], before: &[u8], after: &[u8]) -> Option<i64> {
    let digits = json.strip_prefix(before)?.strip_suffix(after)?;
    digits.iter().all(u8::is_ascii_digit).then(|| str::from_utf8(digits).ok()?.parse().ok())?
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
            (r#"{"created":8,"feeds":[{"to":"a","counted":true}]}"#, true),
            (r#"{"created":8,"feeds":[{"to":"a","index":9,"counted":true}]}"#, true),
            (r#"{"created":8,"feeds":[{"to":"a","index":10,"counted":true}]}"#, true),
            (r#"{"created":9,"feeds":[{"to":"a","index":11,"counted":true}]}"#, true),
            (r#"{"created":9,"feeds":[{"to":"b","index":12,"bare":true,"counted":true}]}"#, true),
            (r#"{"created":9,"feeds":[{"to":"b","index":13}]}"#, false),
            (r#"{"created":9,"feeds":[{"to":"b","counted":true}],"workflow":{"id":"b"}}"#, true),
            (r#"{"created":9,"options":{"retries":4},"workflow":{"id":"b"}}"#, false),
        ] {
            let lazy = reader.read(json.as_bytes()).unwrap();
            let whole = LazyHeader::from(Header::read(json.as_bytes()).unwrap());
            let member =
                |it: &LazyHeader| it.member().map(|it| (it.gate, it.index, it.ignores_result));
            assert_eq!(
                (to_json(&*lazy), member(&lazy), lazy.is_simple()),
                (to_json(&*whole), member(&whole), is_simple)
            );
        }
    }
}
