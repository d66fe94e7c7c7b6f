//! What is wrong with an instance, and the remedy for each thing.

use std::collections::BTreeMap;
use std::time::Instant;

use huey::statistics::{Consumer, Queue};
use huey::storage::{ErrorKind, FORMAT, Time};
use huey::{Huey, Query, Result, TaskState};
use serde::Serialize;

use crate::human::{counted, span};

/// Clocks may differ by this many seconds.
const SKEW: f64 = 2.0;
/// How many tasks or entries a check reads.
const SAMPLE: usize = 1000;

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub check: &'static str,
    pub ok: bool,
    pub detail: String,
    pub remedy: Option<String>,
}

fn fine(check: &'static str, detail: impl Into<String>) -> Finding {
    Finding { check, ok: true, detail: detail.into(), remedy: None }
}

fn problem(check: &'static str, detail: String, remedy: impl Into<String>) -> Finding {
    Finding { check, ok: false, detail, remedy: Some(remedy.into()) }
}

/// The problems, or else one finding that says that there is none.
fn or_fine(problems: Vec<Finding>, check: &'static str, detail: &str) -> Vec<Finding> {
    if problems.is_empty() { vec![fine(check, detail)] } else { problems }
}

pub(crate) fn examine(huey: &Huey) -> Result<Vec<Finding>> {
    let storage = huey.link().storage();
    match huey.link().time() {
        Err(error) if error.kind() == ErrorKind::Format => {
            let remedy = "run the release that wrote it, or restore a backup if it is damaged";
            return Ok(vec![problem("format", error.to_string(), remedy)]);
        }
        Err(error) => {
            let remedy = "check the URL and its login, and that the server runs and can be reached";
            return Ok(vec![problem("connection", error.to_string(), remedy)]);
        }
        Ok(_) => {}
    }
    let (queues, consumers) = (huey.queues()?, huey.consumers()?);
    let (asked, there) = (Instant::now(), huey.link().time()?);
    let took = asked.elapsed().as_secs_f64();
    let warning = |text: String| {
        let (detail, remedy) =
            text.rsplit_once("; ").unwrap_or((&text, "see the storage's manual"));
        problem("server", detail.into(), remedy)
    };
    let warnings = storage.warnings().into_iter().map(warning).collect();
    let findings = [
        vec![fine("connection", format!("{storage} answers in {}", span(took)))],
        vec![fine("format", format!("version {FORMAT}"))],
        or_fine(skew(there, took, &consumers), "clocks", "they agree with the storage's"),
        or_fine(warnings, "server", "no sign of eviction, vacuum lag or a network file system"),
        or_fine(without_progress(&consumers), "consumers", "none is stalled"),
        or_fine(stalled(&queues), "queues", "each that has tasks is served"),
        or_fine(
            [set_aside(&queues), unknown(huey, &queues)?].into_iter().flatten().collect(),
            "tasks",
            "none is unknown",
        ),
        or_fine(rejected(huey)?, "messages", "none has been rejected"),
        or_fine(unscheduled(huey, &consumers)?, "schedule", "no entry lacks a scheduler"),
    ];
    Ok(findings.into_iter().flatten().collect())
}

fn skew(storage: Time, round_trip: f64, consumers: &[Consumer]) -> Vec<Finding> {
    // A live lease was renewed no longer ago than its length.
    let theirs = consumers
        .iter()
        .map(|it| (format!("consumer {}", it.name), it.seen.into(), it.lease as f64));
    let judge = |(whose, clock, age): (String, Time, f64)| {
        let ahead = (clock.micros() - storage.micros()) as f64 / 1e6;
        let way = if ahead > 0.0 { "ahead of" } else { "behind" };
        let detail = format!("the clock of {whose} is {} {way} the storage's", span(ahead.abs()));
        let remedy =
            "run NTP on both machines; until then, times in records and statistics are off";
        (ahead > SKEW + round_trip || -ahead > SKEW + age)
            .then(|| problem("clocks", detail, remedy))
    };
    [("this machine".into(), Time::now(), 0.0)]
        .into_iter()
        .chain(theirs)
        .filter_map(judge)
        .collect()
}

pub(crate) fn without_progress(consumers: &[Consumer]) -> Vec<Finding> {
    let judge = |consumer: &Consumer| {
        let detail =
            format!("consumer {} is stalled: {}", consumer.name, consumer.stalled.as_ref()?);
        Some(problem(
            "consumers",
            detail,
            "see its log; it goes on by itself once the cause is gone",
        ))
    };
    consumers.iter().filter_map(judge).collect()
}

pub(crate) fn stalled(queues: &[Queue]) -> Vec<Finding> {
    let judge = |Queue { name, pending, paused, consumers, .. }: &Queue| {
        let has = format!("queue {name} has {}", counted(*pending, "pending task"));
        match (pending, paused, consumers) {
            (0, ..) | (_, false, 1..) => None,
            (_, true, _) => Some(problem("queues", format!("{has} and is paused"), "resume it")),
            _ => Some(problem(
                "queues",
                format!("{has} and no consumer"),
                "start a consumer, or add the queue to one's --queues",
            )),
        }
    };
    queues.iter().filter_map(judge).collect()
}

const UNKNOWN: &str =
    "deploy a consumer that reads them (`aliases` keeps an old name), or `purge --task` them";

pub(crate) fn set_aside(queues: &[Queue]) -> Vec<Finding> {
    let judge = |(task, count): (&String, &u64)| {
        let detail = format!(
            "no consumer knows the name or the arguments of {} called {task}",
            counted(*count, "task")
        );
        problem("tasks", detail, UNKNOWN)
    };
    queues.iter().flat_map(|queue| &queue.set_aside).map(judge).collect()
}

/// Where no consumer has looked, this program's own tasks stand in for theirs.
fn unknown(huey: &Huey, queues: &[Queue]) -> Result<Vec<Finding>> {
    let mut names = BTreeMap::<String, u64>::new();
    for queue in queues.iter().filter(|it| it.pending > 0 && (it.consumers == 0 || it.paused)) {
        for record in
            huey.list(&Query::new(TaskState::Pending).queue(&queue.name).limit(SAMPLE))?.items
        {
            if huey.registry().get(&record.task).is_none()
                && !queue.set_aside.contains_key(&record.task)
            {
                *names.entry(record.task).or_default() += 1;
            }
        }
    }
    let judge = |(task, count)| {
        problem(
            "tasks",
            format!("this program does not know {} called {task}", counted(count, "task")),
            UNKNOWN,
        )
    };
    Ok(names.into_iter().map(judge).collect())
}

fn rejected(huey: &Huey) -> Result<Vec<Finding>> {
    if huey.stats()?.rejected == 0 {
        return Ok(Vec::new());
    }
    let records =
        huey.list(&Query::new(TaskState::Rejected).newest_first(true).limit(SAMPLE))?.items;
    let Some(why) = records.first().and_then(|record| record.failure.as_ref()) else {
        return Ok(Vec::new());
    };
    let least = if records.len() == SAMPLE { "at least " } else { "" };
    let detail =
        format!("{least}{} rejected; the latest: {why}", counted(records.len() as u64, "message"));
    let remedy = "give producers and consumers one secret and `retry --all --state rejected`, or `purge --state rejected`";
    Ok(vec![problem("messages", detail, remedy)])
}

pub(crate) fn unscheduled(huey: &Huey, consumers: &[Consumer]) -> Result<Vec<Finding>> {
    if consumers.iter().any(|consumer| consumer.periodic) {
        return Ok(Vec::new());
    }
    let entries = huey.schedule().list("", None, SAMPLE)?.items;
    let why =
        if consumers.is_empty() { "no consumer runs" } else { "every consumer has --no-periodic" };
    let judge = |name| {
        problem(
            "schedule",
            format!("entries such as {name} do not fire, since {why}"),
            "run a consumer without --no-periodic",
        )
    };
    Ok(entries
        .iter()
        .find(|entry| entry.enabled)
        .map(|entry| judge(&entry.name))
        .into_iter()
        .collect())
}
