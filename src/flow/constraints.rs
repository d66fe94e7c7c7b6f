//! Lists every lock, limit and resource group that makes tasks wait or could, for an operator.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use huey_storage::{Op, Part, State, Time};
use serde::Serialize;

use crate::client::Client;
use crate::flow::group::{group_line, held_groups};
use crate::flow::lock::lock_line;
use crate::flow::notices::{NoticeCache, Subject};
use crate::format::keys;
use crate::task::config::Config;
use crate::types::error::Result;
use crate::types::moment::rfc3339;
use crate::types::options::Options;

/// A line that has permits but no waiting task is looked for among this many permits.
const MAX_PERMITS: usize = 5000;
/// The most that are listed of each kind. Those with the most waiting tasks come first.
const MAX_LISTED: usize = 200;

/// The things that can make a task wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ConstraintKind {
    /// A named lock.
    Lock,
    /// A limit on how many tasks run at once.
    Concurrency,
    /// A limit on how many tasks start in a period.
    Rate,
    /// A resource group, which can be held.
    Group,
}

impl ConstraintKind {
    const ALL: [Self; 4] = [Self::Lock, Self::Concurrency, Self::Rate, Self::Group];

    fn line_prefix(self) -> &'static str {
        match self {
            Self::Lock => keys::LOCKS,
            Self::Concurrency => keys::LIMITS,
            Self::Rate => keys::RATES,
            Self::Group => keys::GROUPS,
        }
    }
}

/// A lock, a limit or a resource group.
#[derive(Debug, Clone, Serialize)]
pub struct Constraint {
    /// What kind of constraint it is.
    pub kind: ConstraintKind,
    /// The name of the lock, limit or group. A task's own limit has the task's name.
    pub name: String,
    /// For a limit with `limit_by`, the value of that argument.
    pub key: Option<String>,
    /// The running tasks or the starts that count towards a limit, or the holds on a group.
    pub used: usize,
    /// A limit's capacity, if this program knows it or it has been set at run time.
    pub limit: Option<u32>,
    /// A rate's period, in seconds.
    pub period: Option<f64>,
    /// Whether the capacity was set at run time.
    pub is_set: bool,
    /// False for a limit whose key is known only by its digest.
    #[serde(skip)]
    pub can_be_changed: bool,
    /// When the holds on a group end, unless one lasts until the group is released.
    #[serde(with = "rfc3339")]
    pub until: Option<SystemTime>,
    /// Who holds a lock.
    pub owner: Option<String>,
    /// How many tasks wait for it.
    pub waiting: u64,
}

pub(crate) fn list(client: &Client, config: &Config) -> Result<Vec<Constraint>> {
    let reader = Reader::new(client, config)?;
    let mut waiting_by_line = BTreeMap::from_iter(client.counts(State::Parked)?);

    // A limit with `limit_by` has a line for each key, and none under its bare name.
    let is_limit = |line: &str| line.starts_with(keys::LIMITS) || line.starts_with(keys::RATES);
    let unkeyed = reader
        .in_code
        .iter()
        .filter(|(line, options)| options.limit_by.is_none() || !is_limit(line));
    let mut known: Vec<_> = unkeyed.map(|(line, _)| line.clone()).collect();
    known.extend(reader.overrides.keys().cloned());
    known.extend(Subject::Group.names(client)?.iter().map(|group| group_line(group)));
    known.extend(lines_with_permits(client)?);
    for line in known {
        waiting_by_line.entry(line).or_default();
    }
    reader.describe_all(&waiting_by_line)
}

/// The limits of 0 and the held groups for which tasks are waiting. This reads little if there are none.
pub(crate) fn stopping(client: &Client, config: &Config) -> Result<Vec<Constraint>> {
    let reader = Reader::new(client, config)?;
    let mut shut: BTreeSet<_> =
        held_groups(client)?.iter().map(|group| group_line(group)).collect();
    shut.extend(
        reader
            .overrides
            .iter()
            .filter(|(_, capacity)| **capacity == 0)
            .map(|(line, _)| line.clone()),
    );
    if shut.is_empty() {
        return Ok(Vec::new());
    }
    reader.describe_all(
        &client
            .counts(State::Parked)?
            .into_iter()
            .filter(|(line, _)| shut.contains(line))
            .collect(),
    )
}

/// Splits the name of a limit's line from its key. A key that was too long to be part of a name is
/// given as `#` and its digest.
pub(crate) fn split_key(line: &str) -> (&str, Option<String>) {
    match line.split_once('\u{1f}') {
        Some((name, key)) => (name, Some(key.replace('\u{1f}', "#"))),
        None => (line, None),
    }
}

struct Reader<'a> {
    client: &'a Client,
    in_code: BTreeMap<String, Options>,
    /// The capacities that have been set at run time, by line.
    overrides: BTreeMap<String, u32>,
}

impl<'a> Reader<'a> {
    fn new(client: &'a Client, config: &Config) -> Result<Self> {
        let notices = NoticeCache::default().refresh(client)?;
        let overrides = notices
            .about(Subject::Limit)
            .map(|(line, notice)| (line.clone(), notice.number as u32));
        Ok(Self { client, in_code: lines_in_code(config), overrides: overrides.collect() })
    }

    fn describe_all(&self, waiting_by_line: &BTreeMap<String, u64>) -> Result<Vec<Constraint>> {
        let hold_ends = hold_ends(self.client)?;
        let mut constraints = Vec::new();
        for kind in ConstraintKind::ALL {
            let mut lines: Vec<_> = waiting_by_line
                .iter()
                .filter(|(line, _)| line.starts_with(kind.line_prefix()))
                .collect();
            lines.sort_by_key(|(_, waiting)| std::cmp::Reverse(**waiting));
            for (line, &waiting) in lines.into_iter().take(MAX_LISTED) {
                let until =
                    hold_ends.get(line).filter(|end| **end < Time::MAX).map(|end| (*end).into());
                constraints.push(Constraint { waiting, until, ..self.describe(kind, line)? });
            }
        }
        Ok(constraints)
    }

    fn describe(&self, kind: ConstraintKind, line: &str) -> Result<Constraint> {
        let (bare_line, key) = split_key(line);
        let options = self.in_code.get(bare_line);
        let rate =
            options.and_then(|options| options.rate).filter(|_| kind == ConstraintKind::Rate);
        let concurrency = options
            .and_then(|options| options.concurrency)
            .filter(|_| kind == ConstraintKind::Concurrency);
        let overridden = self.overrides.get(line).copied();
        let mut holders = self.client.holders(line)?;
        Ok(Constraint {
            kind,
            name: bare_line[kind.line_prefix().len()..].into(),
            key,
            used: holders.len(),
            limit: overridden.or(concurrency).or(rate.map(|rate| rate.starts)),
            period: rate.map(|rate| rate.period.as_secs_f64()),
            is_set: overridden.is_some(),
            can_be_changed: !line.contains("\u{1f}\u{1f}"),
            owner: holders.pop().filter(|_| kind == ConstraintKind::Lock),
            until: None,
            waiting: 0,
        })
    }
}

/// When the last hold on each group's line ends. The names of holds start with a control character,
/// so they are the first permits in a listing.
fn hold_ends(client: &Client) -> Result<BTreeMap<String, Time>> {
    let now = client.time()?;
    let mut ends = BTreeMap::<String, Time>::new();
    for op in client
        .read(|storage| storage.export(Part::Permits { after: ("", ""), limit: MAX_PERMITS }))?
    {
        if let Op::Take { line, ttl, .. } = op
            && line.starts_with(keys::GROUPS)
            && ttl != Some(Duration::ZERO)
        {
            let end = ends.entry(line).or_default();
            *end = ttl.map_or(Time::MAX, |ttl| now + ttl).max(*end);
        }
    }
    Ok(ends)
}

/// When a lock guard took its lock, given its name as a holder. That name ends in a version 7 UUID.
pub fn guard_start(holder: &str) -> Option<SystemTime> {
    let id: uuid::Uuid = holder.strip_prefix("process ")?.rsplit(' ').next()?.parse().ok()?;
    let (seconds, nanos) = id.get_timestamp()?.to_unix();
    Some(SystemTime::UNIX_EPOCH + Duration::new(seconds, nanos))
}

/// The names under which this program's tasks share limits.
pub(crate) fn shared_limit_names(config: &Config) -> Vec<String> {
    lines_in_code(config).into_values().filter_map(|options| Some(options.limit?.into())).collect()
}

/// The lines that this program's tasks name, without any key, each with its task's options.
fn lines_in_code(config: &Config) -> BTreeMap<String, Options> {
    let mut lines = BTreeMap::new();
    for task in config.registry.tasks() {
        let options = config.task_options(task);
        let limit_name = options.limit.as_deref().unwrap_or(task.name);
        let named = [
            options.lock.as_deref().map(lock_line),
            options.concurrency.map(|_| [keys::LIMITS, limit_name].concat()),
            options.rate.map(|_| [keys::RATES, limit_name].concat()),
            options.group.as_deref().map(group_line),
        ];
        lines.extend(named.into_iter().flatten().map(|line| (line, options.clone())));
    }
    lines
}

/// Permits are listed by holder. Task ids sort before the names of lock guards, which start with
/// `process`, so the guards get a page of their own.
fn lines_with_permits(client: &Client) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for first_holder in ["", "process "] {
        let page = || Part::Permits { after: (first_holder, ""), limit: MAX_PERMITS };
        for op in client.read(|storage| storage.export(page()))? {
            if let Op::Take { line, ttl, .. } = op
                && ttl != Some(Duration::ZERO)
            {
                lines.push(line);
            }
        }
    }
    Ok(lines)
}
