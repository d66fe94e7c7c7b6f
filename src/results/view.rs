//! Builds the [`Record`] that users see from a stored task or a stored record.

use std::collections::BTreeMap;
use std::sync::Arc;

use huey_storage::{State, Stored, Task, Time};
use serde_json::value::RawValue;

use crate::flow::constraints::split_key;
use crate::flow::notices::NoticeCache;
use crate::format::envelope::Segment;
use crate::format::header::{Header, MAX_LISTED_STEPS, StoredAttempt};
use crate::format::json::from_json_or_default;
use crate::format::lease::ConsumerInfo;
use crate::format::record::StoredRecord;
use crate::format::sequence::Sequence;
use crate::format::subqueue::Subqueue;
use crate::format::{codec, envelope, keys, message};
use crate::store::Store;
use crate::task::config::Config;
use crate::task::loaded::LoadedTask;
use crate::types::blocker::Blocker;
use crate::types::error::Result;
use crate::types::failure::Failure;
use crate::types::id::TaskId;
use crate::types::progress::Progress;
use crate::types::record::{Attempt, Record};
use crate::types::task_state::TaskState;

/// The record of a task, whether or not it has finished.
pub(crate) fn find(store: &Store, id: &TaskId) -> Result<Option<Record>> {
    if !id.is_valid() {
        return Ok(None);
    }
    if let Some(record) = find_stored(store, id)? {
        return Ok(Some(record));
    }
    store.unpack_carriers(id.as_str())?;
    find_stored(store, id)
}

fn find_stored(store: &Store, id: &TaskId) -> Result<Option<Record>> {
    // In this order, a task that finishes between the two reads is found by the second.
    if let Some(stored) = store.client.find(id.as_str())? {
        return Ok(of_unfinished(store, &[stored], store.client.time()?)?.pop());
    }
    let Some(record) = store.find_record(id.as_str())? else { return Ok(None) };
    let result = store.read_outcome(&record)?.ok();
    let result = result.and_then(|result| result_as_json(&store.config, &record, &result));
    Ok(Some(Record { result, ..of_finished(&store.config, &record) }))
}

/// This also reads the tasks' progress, and the start times of running tasks from the leases.
pub(crate) fn of_unfinished(store: &Store, tasks: &[Stored], now: Time) -> Result<Vec<Record>> {
    let claimed = || tasks.iter().filter(|stored| stored.state == State::Claimed);
    let reports = store.client.get(&tasks.iter().map(Progress::key).collect::<Vec<_>>())?;
    let notices = if claimed().next().is_some() {
        NoticeCache::default().refresh(&store.client)?
    } else {
        Arc::default()
    };
    let mut leases = BTreeMap::<&str, ConsumerInfo>::new();
    for stored in claimed() {
        if !leases.contains_key(&*stored.place) {
            let lease = store.client.value(&stored.place)?;
            leases.insert(&stored.place, from_json_or_default(lease.as_deref()));
        }
    }

    let mut records = Vec::new();
    for (stored, report) in tasks.iter().zip(reports) {
        let mut record =
            of_message(&store.config, &stored.task, TaskState::of(stored, now), stored.due);
        let open = |value: Vec<u8>| {
            Progress::open(&store.config.sealer, stored, record.created.into(), &value)
        };
        record.progress = report.and_then(open);
        if stored.state == State::Parked {
            record.waits_for = blocker(store, stored);
        }
        if stored.state == State::Claimed {
            let started = leases[&*stored.place].running.get(&stored.task.id);
            record.consumer = stored.place.strip_prefix(keys::LEASES).map(Into::into);
            record.stop_requested = notices.revokes(
                &stored.task.id,
                record.created.into(),
                store.config.registry.current_name(&stored.task.name),
            ) || notices
                .cancels(|| message::held_resources(&stored.task).workflow());
            record.started = started.map(|time| (*time).into());
        }
        records.push(record);
    }
    Ok(records)
}

/// The record has no result if that is in the result storage.
pub(crate) fn of_finished(config: &Config, record: &StoredRecord) -> Record {
    let header = &record.header;
    let last = &*header.last;
    let mut view = of_message(config, &record.task(), record.state(), header.due);
    let number = view.attempts.last().map_or(1, |attempt| attempt.number + 1);
    view.attempts.extend(attempt(last, number));
    let failed_step = last.failure.as_ref().and_then(Failure::upstream_id);
    if let Some(id) = failed_step
        .filter(|id| view.previous.len() == MAX_LISTED_STEPS && !view.previous.contains(id))
    {
        view.previous.push(id);
    }
    Record {
        lacks_inputs: record.lacks_inputs(&config.sealer),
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
    let runs = header.attempts.iter().filter(|attempt| attempt.started.is_some());
    let attempts = runs
        .zip(header.dropped_attempts + 1..)
        .filter_map(|(run, number)| attempt(run, number))
        .collect();
    let dependents = header.dependents.iter().map(|dependent| &dependent.to);
    let tenant = Subqueue::parse(&task.queue).keyed().filter(|keyed| keyed.is_tenant);
    let (sequence, ordered_key) = header.sequence.as_ref().map(Sequence::name_and_key).unzip();
    Record {
        sequence: sequence.map(Into::into),
        ordered_key: ordered_key.map(Into::into),
        fair_key: tenant.map(|keyed| keyed.key.into()),
        waits_for: None,
        stop_requested: false,
        // The stored copy of a running step still looks as it did while it waited.
        lacks_inputs: header.is_waiting()
            && state != TaskState::Running
            && header.membership.is_none(),
        workflow: header.membership.as_ref().map(|membership| membership.id.as_str().into()),
        step_name: header.step_name.clone(),
        previous: header.members.iter().map(|id| id.as_str().into()).collect(),
        next: dependents.chain(&header.former_dependents).map(|id| id.as_str().into()).collect(),
        id: task.id.as_str().into(),
        task: task.name.clone(),
        state,
        queue: Subqueue::parse(&task.queue).queue.into(),
        group: Some(task.group.clone()).filter(|group| !group.is_empty()),
        priority: header.arriving.unwrap_or(task.priority),
        arguments: codec::shown(convert, arguments.of(&task.body)),
        headers: header.headers,
        tags: header.tags.into_iter().collect(),
        origin: header.origin,
        children: Vec::new(),
        encrypted: envelope::is_encrypted(&task.body),
        created: header.created.into(),
        due: due.into(),
        started: None,
        finished: None,
        seconds: None,
        consumer: None,
        attempts,
        progress: None,
        result: None,
        failure: None,
    }
}

/// Reads what a parked task waits for from the name of its line.
fn blocker(store: &Store, stored: &Stored) -> Option<Blocker> {
    let line = &stored.place;
    let (prefix, name) = line.split_at(line.find('/')? + 1);
    let limit = || match split_key(name) {
        (name, Some(key)) => format!("{name} for {key}"),
        (name, None) => name.into(),
    };
    let header = || LoadedTask::new(&store.config, stored.clone()).header;
    Some(match prefix {
        keys::GATES => Blocker::Steps(header().dependencies?.count),
        keys::LOCKS => Blocker::Lock(name.into()),
        keys::LIMITS => Blocker::Concurrency(limit()),
        keys::RATES => Blocker::Rate(limit()),
        keys::GROUPS => Blocker::Group(name.into()),
        keys::DUPLICATES => Blocker::Original(header().duplicate_of.clone()?.id.into()),
        keys::SEQUENCES => Blocker::Turn(limit()),
        keys::STAGES => Blocker::Enqueue,
        keys::WAITS => Blocker::SignalOrCall,
        _ => return None,
    })
}

/// `None` if the task did not run, as when it was revoked.
fn attempt(stored: &StoredAttempt, number: u32) -> Option<Attempt> {
    let StoredAttempt { started, finished, consumer, failure } = stored.clone();
    Some(Attempt { number, started: started?.into(), finished: finished.into(), consumer, failure })
}

fn result_as_json(config: &Config, record: &StoredRecord, result: &[u8]) -> Option<Box<RawValue>> {
    let convert = config.registry.get(&record.header.task).map(|signature| signature.result_json);
    codec::shown(convert, result)
}
