//! The forms in which a transaction is held. Those that finish tasks have compact ones.
//!
//! As lists of guards and operations, finishing a task would take six allocations that a worker makes
//! and another thread frees. That costs more than running a small task does.

use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Guard, Op, Token};

/// This is enough for the key of a record if its task's id is a UUID.
const MAX_KEY_BYTES: usize = 46;

/// The record that a finished task leaves.
#[doc(hidden)]
#[derive(Debug, Clone)]
pub struct NewRecord {
    /// The key is this and then the task's id.
    pub prefix: &'static str,
    pub value: Vec<u8>,
    pub ttl: Duration,
}

/// Removes a task if it has its token, adds 1 to a counter, and may store a record.
#[derive(Debug, Clone)]
pub(crate) struct Finish {
    /// The record's prefix, if there is a record, and then the id.
    key: [u8; MAX_KEY_BYTES],
    id_start: u8,
    id_end: u8,
    pub token: Token,
    pub counter: &'static str,
    /// The record's value and time to live.
    pub record: Option<(Vec<u8>, Duration)>,
}

impl Finish {
    pub fn fits(id: &str, record: Option<&NewRecord>) -> bool {
        record.map_or(0, |record| record.prefix.len()) + id.len() <= MAX_KEY_BYTES
    }

    /// The id and the record must [fit](Self::fits).
    pub fn new(id: &str, token: Token, counter: &'static str, record: Option<NewRecord>) -> Self {
        let prefix = record.as_ref().map_or("", |record| record.prefix);
        let (id_start, id_end) = (prefix.len(), prefix.len() + id.len());
        let mut key = [0; MAX_KEY_BYTES];
        key[..id_start].copy_from_slice(prefix.as_bytes());
        key[id_start..id_end].copy_from_slice(id.as_bytes());
        let record = record.map(|record| (record.value, record.ttl));
        Self { key, id_start: id_start as u8, id_end: id_end as u8, token, counter, record }
    }

    /// The record's key, and the task's id.
    pub fn key_and_id(&self) -> (&str, &str) {
        let key = str::from_utf8(&self.key[..self.id_end.into()]).expect("it was made of texts");
        (key, &key[self.id_start.into()..])
    }
}

/// A compact form makes its lists when they are first asked for.
#[derive(Clone)]
pub(crate) enum Form {
    Listed(Lists),
    One(Finish, OnceLock<Box<Lists>>),
    /// Finishes several different tasks, and then applies further operations.
    Many(Box<(Vec<Finish>, Vec<Op>)>, OnceLock<Box<Lists>>),
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename = "Txn")]
pub(crate) struct Lists {
    pub guards: Vec<Guard>,
    pub ops: Vec<Op>,
}

/// What a transaction of any form holds. The guards and operations of its finishes come before the
/// others.
#[derive(Default)]
pub(crate) struct Parts<'a> {
    pub finishes: &'a [Finish],
    pub guards: &'a [Guard],
    pub ops: &'a [Op],
}

impl Form {
    #[inline]
    pub fn parts(&self) -> Parts<'_> {
        match self {
            Self::Listed(Lists { guards, ops }) => Parts { finishes: &[], guards, ops },
            Self::One(finish, _) => {
                Parts { finishes: std::slice::from_ref(finish), ..Parts::default() }
            }
            Self::Many(many, _) => Parts { finishes: &many.0, guards: &[], ops: &many.1 },
        }
    }

    #[inline]
    pub fn lists(&self) -> &Lists {
        match self {
            Self::Listed(lists) => lists,
            Self::One(_, lists) | Self::Many(_, lists) => {
                lists.get_or_init(|| self.clone().into_lists().into())
            }
        }
    }

    #[inline]
    pub fn into_lists(self) -> Lists {
        match self {
            Self::Listed(lists) => lists,
            Self::One(finish, _) => Lists::of([finish], Vec::new()),
            Self::Many(many, _) => Lists::of(many.0, many.1),
        }
    }
}

impl Lists {
    fn of(finishes: impl IntoIterator<Item = Finish>, more: Vec<Op>) -> Self {
        let Self { mut guards, mut ops } = Self::default();
        for finish in finishes {
            let (key, id) = finish.key_and_id();
            guards.push(Guard::Token { id: id.into(), token: finish.token });
            ops.push(Op::Remove { id: id.into() });
            ops.push(Op::Add { key: finish.counter.into(), amount: 1, ttl: None });
            let key = key.to_owned();
            ops.extend(finish.record.map(|(value, ttl)| Op::Put { key, value, ttl: Some(ttl) }));
        }
        ops.extend(more);
        Self { guards, ops }
    }
}
