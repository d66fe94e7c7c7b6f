//! The checks that find out why tasks are not running. Every problem comes with a remedy, and no
//! check changes anything.

mod finding;
mod keys;
pub(crate) mod redbeat;

use std::collections::BTreeMap;
use std::time::Instant;

use huey::statistics::{Consumer, Queue};
use huey::storage::{self, ErrorKind, Format, Time};
use huey::{Huey, Query, Result, TaskState};

pub(crate) use self::finding::{Check, Finding};
use self::keys::{describe_retrying_keys, describe_tenants, halted_keys};
use super::constraints::{self, ConstraintKind};
use super::registry;
use super::write_probe::WriteProbe;
use crate::human::{counted, describe_isolation, span};

/// How many seconds a clock may differ from the storage's clock.
const MAX_CLOCK_SKEW: f64 = 2.0;
/// How many tasks or schedule entries a check reads.
const SAMPLE_SIZE: usize = 1000;

const UNKNOWN_TASK_REMEDY: &str =
    "deploy a consumer that reads them (`aliases` keeps an old name), or `purge --task` them";

/// An older format is no problem, because programs of an earlier release may still need it.
fn check_format(format: Format) -> Finding {
    match format {
        Format::Current(version) => Finding::ok(Check::Format, format!("version {version}")),
        Format::Outdated(version) => Finding::ok(
            Check::Format,
            format!("version {version}; `migrate` upgrades it to a faster one"),
        ),
        Format::Migrating(version) => Finding::problem(
            Check::Format,
            format!("the upgrade to version {version} has not ended"),
            "unless `migrate` is still running, run it again",
        ),
    }
}

/// Runs every check. If the storage cannot be read or written, that is the only problem reported.
pub(crate) fn run_all(huey: &Huey) -> Result<Vec<Finding>> {
    if let Err(error) = super::storage::time(huey) {
        return Ok(vec![unreadable_storage(&error)]);
    }
    let queues = huey.queues()?;
    let consumers = huey.consumers()?;
    // This call is timed and not the first one, which may have had to connect.
    let started = Instant::now();
    let storage_time = super::storage::time(huey)?;
    let round_trip = started.elapsed().as_secs_f64();

    let connection = format!("{} answers in {}", super::storage::name(huey), span(round_trip));
    let mut findings = vec![
        Finding::ok(Check::Connection, connection),
        check_format(super::storage::format(huey)?),
    ];
    if let Some(problem) = blocked_writes(huey, &WriteProbe::default()) {
        findings.push(problem);
        return Ok(findings);
    }
    findings.push(Finding::ok(Check::Writes, "the storage accepts them"));
    let mut report = |check, problems: Vec<Finding>, if_none: &str| {
        if problems.is_empty() {
            findings.push(Finding::ok(check, if_none));
        }
        findings.extend(problems);
    };
    let clocks = skewed_clocks(storage_time, round_trip, &consumers);
    report(Check::Clocks, clocks, "they agree with the storage's");
    let server = server_warnings(huey);
    report(Check::Server, server, "no sign of eviction, vacuum lag or a network file system");
    let held_up =
        [stalled_consumers, isolating_consumers].into_iter().flat_map(|check| check(&consumers));
    report(Check::Consumers, held_up.collect(), "none is stalled");
    report(Check::Queues, unserved_queues(&queues), "each that has tasks is served");
    report(Check::Limits, stopping_constraints(huey)?, "no limit of 0 or held group stops a task");
    let blocked = huey.blocked_keys()?;
    report(Check::Order, halted_keys(&blocked), &describe_retrying_keys(&blocked));
    report(Check::Tenants, Vec::new(), &describe_tenants(&huey.tenants()?));
    let mut tasks = unroutable_tasks(&queues);
    tasks.extend(unknown_tasks(huey, &queues)?);
    report(Check::Tasks, tasks, "none is unknown");
    report(Check::Messages, rejected_messages(huey)?, "none has been rejected");
    report(
        Check::Schedule,
        schedule_problems(huey, &consumers)?,
        "no entry lacks a scheduler or has a revoked task",
    );
    Ok(findings)
}

/// Runs only the checks that are cheap enough to repeat every few seconds, and returns only their
/// problems.
pub(crate) fn quick_problems(
    huey: &Huey,
    probe: &WriteProbe,
    queues: &[Queue],
    consumers: &[Consumer],
) -> Result<Vec<Finding>> {
    if let Some(problem) = blocked_writes(huey, probe) {
        return Ok(vec![problem]);
    }
    let mut problems = stalled_consumers(consumers);
    problems.extend(isolating_consumers(consumers));
    problems.extend(unserved_queues(queues));
    problems.extend(unroutable_tasks(queues));
    problems.extend(stopping_constraints(huey)?);
    problems.extend(halted_keys(&huey.blocked_keys()?));
    problems.extend(schedule_problems(huey, consumers)?);
    Ok(problems)
}

pub(crate) fn blocked_writes(huey: &Huey, probe: &WriteProbe) -> Option<Finding> {
    let detail = format!(
        "the storage can be read but not written, so no task can run: {}",
        probe.problem(huey)?
    );
    let remedy =
        "look for a program that holds a lock on it, or for a server that is full or read-only";
    Some(Finding::problem(Check::Writes, detail, remedy))
}

/// Finds the limits of 0 and the held groups for which tasks are waiting.
fn stopping_constraints(huey: &Huey) -> Result<Vec<Finding>> {
    let mut problems = Vec::new();
    for constraint in constraints::stopping(huey)? {
        let name = constraints::full_name(&constraint);
        let tasks = counted(constraint.waiting, "task");
        let (detail, remedy) = if constraint.kind == ConstraintKind::Group {
            (
                format!(
                    "the group {name} is held {}, which stops {tasks}",
                    constraints::describe_hold(&constraint)
                ),
                "release it",
            )
        } else {
            (format!("the limit of {name} is 0, which stops {tasks}"), "raise it or unset it")
        };
        problems.push(Finding::problem(Check::Limits, detail, remedy));
    }
    Ok(problems)
}

fn unreadable_storage(error: &storage::Error) -> Finding {
    if error.kind() == ErrorKind::Format {
        let remedy = "run the release that wrote it, or restore a backup if it is damaged";
        Finding::problem(Check::Format, error.to_string(), remedy)
    } else {
        let remedy = "check the URL and its login, and that the server runs and can be reached";
        Finding::problem(Check::Connection, error.to_string(), remedy)
    }
}

fn skewed_clocks(storage_time: Time, round_trip: f64, consumers: &[Consumer]) -> Vec<Finding> {
    let mut problems = Vec::new();
    // `max_age` is how many seconds ago the clock may have been read.
    let mut check = |owner: &str, reading: Time, max_age: f64| {
        let ahead = (reading.micros() - storage_time.micros()) as f64 / 1e6;
        if ahead > MAX_CLOCK_SKEW + round_trip || -ahead > MAX_CLOCK_SKEW + max_age {
            let skew = span(ahead.abs());
            let direction = if ahead > 0.0 { "ahead of" } else { "behind" };
            let detail = format!("the clock of {owner} is {skew} {direction} the storage's");
            let remedy =
                "run NTP on both machines; until then, times in records and statistics are off";
            problems.push(Finding::problem(Check::Clocks, detail, remedy));
        }
    };
    check("this machine", Time::now(), 0.0);
    for consumer in consumers {
        // A consumer records its clock when it renews its lease. The lease is still live, so that
        // was at most one lease length ago.
        check(&format!("consumer {}", consumer.name), consumer.seen.into(), consumer.lease as f64);
    }
    problems
}

fn server_warnings(huey: &Huey) -> Vec<Finding> {
    let mut problems = Vec::new();
    for warning in super::storage::warnings(huey) {
        // A storage puts the remedy, if it has one, after the warning's last semicolon.
        let (detail, remedy) =
            warning.rsplit_once("; ").unwrap_or((&warning, "see the storage's manual"));
        problems.push(Finding::problem(Check::Server, detail, remedy));
    }
    problems
}

pub(super) fn stalled_consumers(consumers: &[Consumer]) -> Vec<Finding> {
    let mut problems = Vec::new();
    for consumer in consumers {
        if let Some(cause) = &consumer.stalled {
            let detail = format!("consumer {} is stalled: {cause}", consumer.name);
            let remedy = "see its log; it goes on by itself once the cause is gone";
            problems.push(Finding::problem(Check::Consumers, detail, remedy));
        }
    }
    problems
}

fn isolating_consumers(consumers: &[Consumer]) -> Vec<Finding> {
    let problem = |consumer: &Consumer| {
        let detail = describe_isolation(consumer)?;
        let remedy = "it goes on once that has ended; a long task avoids this with `ctx.checkpoint`, or under -k process";
        Some(Finding::problem(Check::Consumers, detail, remedy))
    };
    consumers.iter().filter_map(problem).collect()
}

/// Finds the queues that have pending tasks but are paused or have no consumer.
fn unserved_queues(queues: &[Queue]) -> Vec<Finding> {
    let mut problems = Vec::new();
    for queue in queues.iter().filter(|queue| is_unserved(queue)) {
        let (cause, remedy) = if queue.paused {
            ("is paused", "resume it")
        } else {
            ("no consumer", "start a consumer, or add the queue to one's --queues")
        };
        let pending = counted(queue.pending, "pending task");
        let detail = format!("queue {} has {pending} and {cause}", queue.name);
        problems.push(Finding::problem(Check::Queues, detail, remedy));
    }
    problems
}

fn is_unserved(queue: &Queue) -> bool {
    queue.pending > 0 && (queue.paused || queue.consumers == 0)
}

/// Finds the tasks that consumers have set aside because they cannot read them.
fn unroutable_tasks(queues: &[Queue]) -> Vec<Finding> {
    let mut problems = Vec::new();
    for (name, count) in queues.iter().flat_map(|queue| &queue.set_aside) {
        let tasks = counted(*count, "task");
        let detail =
            format!("no consumer knows the name or the arguments of {tasks} called {name}");
        problems.push(Finding::problem(Check::Tasks, detail, UNKNOWN_TASK_REMEDY));
    }
    problems
}

/// Finds the tasks in unserved queues that this program does not have. No consumer has tried to
/// read them yet, so the check assumes that the consumers have the same tasks as this program.
fn unknown_tasks(huey: &Huey, queues: &[Queue]) -> Result<Vec<Finding>> {
    let mut counts = BTreeMap::<String, u64>::new();
    for queue in queues.iter().filter(|queue| is_unserved(queue)) {
        let query = Query::new(TaskState::Pending).queue(&queue.name).limit(SAMPLE_SIZE);
        for record in huey.list(&query)?.items {
            let is_already_reported = queue.set_aside.contains_key(&record.task);
            if !is_already_reported && !registry::contains(huey, &record.task) {
                *counts.entry(record.task).or_default() += 1;
            }
        }
    }
    let mut problems = Vec::new();
    for (name, count) in counts {
        let detail = format!("this program does not know {} called {name}", counted(count, "task"));
        problems.push(Finding::problem(Check::Tasks, detail, UNKNOWN_TASK_REMEDY));
    }
    Ok(problems)
}

fn rejected_messages(huey: &Huey) -> Result<Vec<Finding>> {
    if huey.stats()?.rejected == 0 {
        return Ok(Vec::new());
    }
    let query = Query::new(TaskState::Rejected).newest_first(true).limit(SAMPLE_SIZE);
    let records = huey.list(&query)?.items;
    let Some(latest) = records.first().and_then(|record| record.failure.as_ref()) else {
        return Ok(Vec::new());
    };
    let at_least = if records.len() == SAMPLE_SIZE { "at least " } else { "" };
    let messages = counted(records.len() as u64, "message");
    let detail = format!("{at_least}{messages} rejected; the latest: {latest}");
    let remedy = "give producers and consumers one secret and `retry --all --state rejected`, \
        or `purge --state rejected`";
    Ok(vec![Finding::problem(Check::Messages, detail, remedy)])
}

/// Finds the enabled entries that cannot run, because no consumer runs a scheduler or because their
/// task is revoked by name.
pub(crate) fn schedule_problems(huey: &Huey, consumers: &[Consumer]) -> Result<Vec<Finding>> {
    let has_scheduler = consumers.iter().any(|consumer| consumer.periodic);
    let revoked = huey.revoked_tasks()?;
    if has_scheduler && revoked.is_empty() {
        return Ok(Vec::new());
    }
    let mut entries = huey.schedule().list("", None, SAMPLE_SIZE)?.items;
    entries.retain(|entry| entry.enabled);

    let mut problems = Vec::new();
    if let Some(entry) = entries.first().filter(|_| !has_scheduler) {
        let cause = if consumers.is_empty() {
            "no consumer runs"
        } else {
            "every consumer has --no-periodic"
        };
        let detail = format!("entries such as {} do not fire, since {cause}", entry.name);
        problems.push(Finding::problem(
            Check::Schedule,
            detail,
            "run a consumer without --no-periodic",
        ));
    }
    for task in &revoked {
        if let Some(entry) =
            entries.iter().find(|entry| registry::current_name(huey, &entry.task) == task)
        {
            let detail = format!(
                "the runs of entry {} end as revoked, since the task {task} is revoked by name",
                entry.name
            );
            let finding =
                Finding::problem(Check::Schedule, detail, "restore the task, or disable the entry");
            problems.push(Finding { task: Some(task.clone()), ..finding });
        }
    }
    Ok(problems)
}
