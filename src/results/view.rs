//! Builds the [`Record`] that users see from a stored task or a stored record.

use std::collections::BTreeMap;

use huey_storage::{State, Stored, Task, Time};
use serde_json::value::RawValue;

use crate::format::envelope::Segment;
use crate::format::json::from_json_or_default;
use crate::format::lease::ConsumerInfo;
use crate::format::message::{Header, StoredAttempt};
use crate::format::record::StoredRecord;
use crate::format::subqueue::Subqueue;
use crate::format::{codec, envelope, keys, message};
use crate::store::Store;
use crate::task::config::Config;
use crate::types::error::Result;
use crate::types::id::TaskId;
use crate::types::progress::Progress;
use crate::types::record::{Attempt, Record};
use crate::types::task_state::TaskState;

/// The record of a task, whether or not it has finished.
pub(crate) fn find(store: &Store, id: &TaskId) -> Result<Option<Record>> {
    if !id.is_valid() {
        return Ok(None);
    }
    // In this order, a task that finishes between the two reads is found by the second.
    if let Some(stored) = store.client.find(id.as_str())? {
        return Ok(of_unfinished(store, &[stored], store.client.time()?)?.pop());
    }
    let Some(record) = store.find_record(id.as_str())? else { return Ok(None) };
    let result = store.read_outcome(&record)?.ok();
    let result = result.and_then(|result| result_as_json(&store.config, &record, &result));
    Ok(Some(Record { result, ..of_finished(&store.config, &record) }))
}

/// For running tasks, this also reads their progress, and their start times from the leases.
pub(crate) fn of_unfinished(store: &Store, tasks: &[Stored], now: Time) -> Result<Vec<Record>> {
    let claimed = || tasks.iter().filter(|stored| stored.state == State::Claimed);
    let mut reports =
        store.client.get(&claimed().map(Progress::key).collect::<Vec<_>>())?.into_iter();
    let mut leases = BTreeMap::<&str, ConsumerInfo>::new();
    for stored in claimed() {
        if !leases.contains_key(&*stored.place) {
            let lease = store.client.value(&stored.place)?;
            leases.insert(&stored.place, from_json_or_default(lease.as_deref()));
        }
    }

    let mut records = Vec::new();
    for stored in tasks {
        let mut record =
            of_message(&store.config, &stored.task, TaskState::of(stored, now), stored.due);
        if stored.state == State::Claimed {
            let started = leases[&*stored.place].running.get(&stored.task.id);
            let report = reports.next().flatten();
            record.consumer = stored.place.strip_prefix(keys::LEASES).map(Into::into);
            record.started = started.map(|time| (*time).into());
            record.progress =
                report.and_then(|value| Progress::open(&store.config.sealer, stored, &value));
        }
        records.push(record);
    }
    Ok(records)
}

/// It has no result if that is in the result storage.
pub(crate) fn of_finished(config: &Config, record: &StoredRecord) -> Record {
    let header = &record.header;
    let last = &*header.last;
    let mut view = of_message(config, &record.task(), record.state(), header.due);
    view.attempts.extend(attempt(last));
    Record {
        started: last.started.map(Into::into),
        finished: Some(last.finished.into()),
        seconds: last.started.map(|started| last.finished.since(started).as_secs_f64()),
        consumer: Some(last.consumer.clone()).filter(|consumer| !consumer.is_empty()),
        progress: header.progress.clone(),
        result: result_as_json(config, record, record.inline_result()),
        failure: last.failure.clone(),
        children: header.children.iter().map(|id| id.as_str().into()).collect(),
        encrypted: view.encrypted || envelope::is_encrypted(&record.sealed),
        ..view
    }
}

/// A message that cannot be trusted shows only what is stored beside it.
fn of_message(config: &Config, task: &Task, state: TaskState, due: Time) -> Record {
    let untrusted = |_| (Header { created: due, ..Header::default() }, Segment::EMPTY);
    let (header, arguments) = message::open(&config.sealer, task).unwrap_or_else(untrusted);
    let convert = config.registry.get(&task.name).map(|signature| signature.arguments_json);
    Record {
        id: task.id.as_str().into(),
        task: task.name.clone(),
        state,
        queue: Subqueue::parse(&task.queue).queue.into(),
        group: Some(task.group.clone()).filter(|group| !group.is_empty()),
        priority: header.arriving.unwrap_or(task.priority),
        arguments: codec::shown(convert, arguments.of(&task.body)),
        headers: header.headers,
        origin: header.origin,
        next: header.dependents.into_iter().map(|dependent| dependent.to.into()).collect(),
        children: Vec::new(),
        encrypted: envelope::is_encrypted(&task.body),
        created: header.created.into(),
        due: due.into(),
        started: None,
        finished: None,
        seconds: None,
        consumer: None,
        attempts: header.attempts.iter().filter_map(attempt).collect(),
        progress: None,
        result: None,
        failure: None,
    }
}

/// `None` if the task did not run, as when it was revoked.
fn attempt(stored: &StoredAttempt) -> Option<Attempt> {
    let StoredAttempt { started, finished, consumer, failure } = stored.clone();
    Some(Attempt { started: started?.into(), finished: finished.into(), consumer, failure })
}

fn result_as_json(config: &Config, record: &StoredRecord, result: &[u8]) -> Option<Box<RawValue>> {
    let convert = config.registry.get(&record.header.task).map(|signature| signature.result_json);
    codec::shown(convert, result)
}
