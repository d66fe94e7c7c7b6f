//! Lists every lock, limit and resource group that makes tasks wait or could, for an operator.

use std::collections::BTreeMap;
use std::time::Duration;

use huey_storage::{Op, Part, State};
use serde::Serialize;

use crate::client::Client;
use crate::flow::group::group_line;
use crate::flow::lock::lock_line;
use crate::flow::notices::Subject;
use crate::format::keys;
use crate::task::config::Config;
use crate::types::error::Result;
use crate::types::options::Options;

/// A line that has permits but no waiting task is looked for among this many permits.
const MAX_PERMITS: usize = 5000;
/// The most that are listed of each kind. Those with the most waiting tasks come first.
const MAX_LISTED: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
/// The things that can make a task wait.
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
    /// Who holds a lock.
    pub owner: Option<String>,
    /// How many tasks wait for it.
    pub waiting: u64,
}

pub(crate) fn list(client: &Client, config: &Config) -> Result<Vec<Constraint>> {
    let in_code = lines_in_code(config);
    let overridden = Subject::Limit.names(client)?;
    let mut waiting_by_line = BTreeMap::from_iter(client.counts(State::Parked)?);

    // A limit with `limit_by` has a line for each key, and none under its bare name.
    let is_limit = |line: &str| line.starts_with(keys::LIMITS) || line.starts_with(keys::RATES);
    let unkeyed =
        in_code.iter().filter(|(line, options)| options.limit_by.is_none() || !is_limit(line));
    let mut known: Vec<_> = unkeyed.map(|(line, _)| line.clone()).collect();
    known.extend(overridden.iter().cloned());
    known.extend(Subject::Group.names(client)?.iter().map(|group| group_line(group)));
    known.extend(lines_with_permits(client)?);
    for line in known {
        waiting_by_line.entry(line).or_default();
    }

    let mut constraints = Vec::new();
    for kind in ConstraintKind::ALL {
        let prefix = kind.line_prefix();
        let mut lines: Vec<_> =
            waiting_by_line.iter().filter(|(line, _)| line.starts_with(prefix)).collect();
        lines.sort_by_key(|(_, waiting)| std::cmp::Reverse(**waiting));
        for (line, &waiting) in lines.into_iter().take(MAX_LISTED) {
            let (bare_line, key) = match line.split_once('\u{1f}') {
                Some((bare_line, key)) => (bare_line, Some(key.replace('\u{1f}', "#"))),
                None => (line.as_str(), None),
            };
            let options = in_code.get(bare_line);
            let rate =
                options.and_then(|options| options.rate).filter(|_| kind == ConstraintKind::Rate);
            let concurrency = options
                .and_then(|options| options.concurrency)
                .filter(|_| kind == ConstraintKind::Concurrency);
            let notice =
                if overridden.contains(line) { Subject::Limit.read(client, line)? } else { None };
            let mut holders = client.holders(line)?;
            constraints.push(Constraint {
                kind,
                name: bare_line[prefix.len()..].into(),
                key,
                used: holders.len(),
                limit: notice
                    .map(|notice| notice.number as u32)
                    .or(concurrency)
                    .or(rate.map(|rate| rate.starts)),
                period: rate.map(|rate| rate.period.as_secs_f64()),
                is_set: notice.is_some(),
                owner: holders.pop().filter(|_| kind == ConstraintKind::Lock),
                waiting,
            });
        }
    }
    Ok(constraints)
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
