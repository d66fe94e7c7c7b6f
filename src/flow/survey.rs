//! Every lock, limit and group that holds tasks up or could, for an operator.

use std::collections::BTreeMap;

use huey_storage::{Op, Part, State, Txn};
use serde::Serialize;

use super::{group_line, lock_line};
use crate::notices::Subject;
use crate::{Huey, Options, Result, keys};

/// Lines that only have permits are looked for among so many of those.
const MOST_PERMITS: usize = 5000;
/// Of each kind. Those with the most tasks waiting come first.
const MOST_SHOWN: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CurbKind {
    Lock,
    Concurrency,
    Rate,
    Group,
}

const KINDS: [(CurbKind, &str); 4] = [
    (CurbKind::Lock, keys::LOCKS),
    (CurbKind::Concurrency, keys::LIMITS),
    (CurbKind::Rate, keys::RATES),
    (CurbKind::Group, keys::GROUPS),
];

/// A lock, a limit or a group.
#[derive(Debug, Clone, Serialize)]
pub struct Curb {
    pub kind: CurbKind,
    pub name: String,
    /// The value of the argument that a limit goes by.
    pub key: Option<String>,
    /// The running tasks or the starts that count towards a limit, or the holds on a group.
    pub used: usize,
    /// A limit's number, if this program knows it or it has been set.
    pub limit: Option<u32>,
    /// The seconds of a rate.
    pub period: Option<f64>,
    /// The number was set at run time.
    pub is_set: bool,
    /// A lock's holder.
    pub owner: Option<String>,
    pub waiting: u64,
}

impl Huey {
    #[doc(hidden)]
    pub fn curbs(&self) -> Result<Vec<Curb>> {
        let (link, in_code) = (self.link(), self.lines_in_code());
        let mut waiting = BTreeMap::from_iter(link.read(|storage| storage.counts(State::Parked))?);
        let set = Subject::Limit.names(link)?;
        let held = Subject::Group.names(link)?.into_iter().map(|group| group_line(&group));
        let unkeyed = in_code.iter().filter(|it| {
            it.1.limit_by.is_none()
                || !it.0.starts_with(keys::LIMITS) && !it.0.starts_with(keys::RATES)
        });
        let known = unkeyed.map(|(line, _)| line.clone()).chain(set.iter().cloned());
        for line in known.chain(held).chain(self.lines_with_permits()?) {
            waiting.entry(line).or_default();
        }

        let mut curbs = Vec::new();
        for (kind, prefix) in KINDS {
            let mut lines: Vec<_> =
                waiting.iter().filter(|(line, _)| line.starts_with(prefix)).collect();
            lines.sort_by_key(|(_, waiting)| std::cmp::Reverse(**waiting));
            for (line, &waiting) in lines.into_iter().take(MOST_SHOWN) {
                let (base, key) =
                    line.split_once('\u{1f}').map_or((&**line, None), |it| (it.0, Some(it.1)));
                let (options, mut holders) = (in_code.get(base), link.read(|it| it.holders(line))?);
                let rate = options.and_then(|it| it.rate).filter(|_| kind == CurbKind::Rate);
                let concurrency =
                    options.and_then(|it| it.concurrency).filter(|_| kind == CurbKind::Concurrency);
                let set = if set.contains(line) { Subject::Limit.read(link, line)? } else { None };
                curbs.push(Curb {
                    kind,
                    name: base[prefix.len()..].into(),
                    key: key.map(|key| key.replace('\u{1f}', "#")),
                    used: holders.len(),
                    limit: set
                        .map(|it| it.number as u32)
                        .or(concurrency)
                        .or(rate.map(|it| it.starts)),
                    period: rate.map(|it| it.period.as_secs_f64()),
                    is_set: set.is_some(),
                    owner: holders.pop().filter(|_| kind == CurbKind::Lock),
                    waiting,
                });
            }
        }
        Ok(curbs)
    }

    /// The names that this program's tasks share limits under.
    #[doc(hidden)]
    pub fn limit_names(&self) -> Vec<String> {
        self.lines_in_code().into_values().filter_map(|it| Some(it.limit?.into())).collect()
    }

    /// The lines that this program's tasks name, without any key.
    fn lines_in_code(&self) -> BTreeMap<String, Options> {
        let mut lines = BTreeMap::new();
        for task in self.registry().tasks() {
            let options = self.options(Some(task), &Options::new());
            let limit =
                |prefix: &str| [prefix, options.limit.as_deref().unwrap_or(task.name)].concat();
            let named = [
                options.lock.as_deref().map(lock_line),
                options.concurrency.map(|_| limit(keys::LIMITS)),
                options.rate.map(|_| limit(keys::RATES)),
                options.group.as_deref().map(group_line),
            ];
            lines.extend(named.into_iter().flatten().map(|line| (line, options.clone())));
        }
        lines
    }

    /// Tasks hold most permits, under ids that sort before the names of guards.
    fn lines_with_permits(&self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for first in ["", "process "] {
            let part = || Part::Permits { after: (first, ""), limit: MOST_PERMITS };
            lines.extend(self.link().read(|it| it.export(part()))?.into_iter().filter_map(|op| {
                match op {
                    Op::Take { line, ttl, .. } if ttl.is_none_or(|ttl| !ttl.is_zero()) => {
                        Some(line)
                    }
                    _ => None,
                }
            }));
        }
        Ok(lines)
    }

    /// Frees a lock whoever holds it, and says who did.
    #[doc(hidden)]
    pub fn break_lock(&self, name: &str) -> Result<Option<String>> {
        let owner = self.lock(name).owner()?;
        if let Some(owner) = &owner {
            self.link().apply(Txn::new().release(lock_line(name), owner))?;
        }
        Ok(owner)
    }
}
