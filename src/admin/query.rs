//! Finding tasks by state, a page at a time. Each page does a bounded amount of reading.

use std::collections::HashSet;
use std::sync::Arc;

use huey_storage::{Cursor, State, Stored, Task, Time};

use crate::admin::pattern::failure_pattern;
use crate::client::Client;
use crate::enqueue::bundle;
use crate::format::message::Header;
use crate::format::record::{RecordHeader, StoredRecord};
use crate::format::subqueue::Subqueue;
use crate::format::{keys, message};
use crate::results::view;
use crate::statistics::counts;
use crate::store::Store;
use crate::task::config::Config;
use crate::types::error::{Error, Result};
use crate::types::failure::Failure;
use crate::types::moment::Moment;
use crate::types::record::{Origin, Page};
use crate::types::task_state::TaskState;

const PAGE_SIZE: usize = 200;
/// A page that has passed over this many tasks ends, full or not.
const MAX_READ: usize = 10_000;

/// Which tasks to [list](crate::Huey::list), [revoke](crate::Huey::revoke_all) or [purge](crate::Huey::purge).
///
/// ```
/// use huey::{Query, TaskState};
///
/// # let huey = huey::Huey::builder("my-app").storage("memory://").build()?;
/// let timeouts = Query::new(TaskState::Failed).queue("mail").error("timed out");
/// for record in huey.list(&timeouts.clone().newest_first(true).limit(10))?.items {
///     println!("{} {:?}", record.id, record.failure);
/// }
/// huey.retry_all(&timeouts)?;
/// # Ok::<(), huey::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Query {
    pub(crate) state: TaskState,
    queue: Option<String>,
    task: Option<String>,
    group: Option<String>,
    error: Option<String>,
    extra: ExtraFilters,
    finished_before: Option<Time>,
    is_newest_first: bool,
    after: Option<String>,
    limit: usize,
}

/// The filters that only the command line and the dashboard have.
#[derive(Debug, Clone, Default)]
pub struct ExtraFilters {
    /// Text in lower case that the task's name contains.
    pub name_part: Option<String>,
    /// The pattern of the task's latest error.
    pub pattern: Option<String>,
    /// The schedule entry that enqueued the task.
    pub entry: Option<String>,
    /// Leaves out the tasks that have come into their state after this time.
    pub as_of: Option<Time>,
    /// Of the unfinished tasks, only those with these ids match. This is more exact than `as_of`,
    /// because a storage does not record when a task was claimed or handed back.
    pub unfinished_ids: Option<Arc<HashSet<String>>>,
}

impl ExtraFilters {
    /// Adds these filters to a query.
    pub fn apply(self, query: Query) -> Query {
        Query { extra: self, ..query }
    }
}

/// What a query matched.
#[derive(Default)]
pub(crate) struct Found {
    pub unfinished: Vec<Stored>,
    pub finished: Vec<StoredRecord>,
    pub next: Option<String>,
    now: Time,
}

impl Query {
    /// The tasks in a state, a hundred to a page. Unfinished ones come in the order in which they
    /// would leave each queue, and finished ones in the order of their ids, which is by age.
    pub fn new(state: TaskState) -> Self {
        let (queue, task, group, error, extra, finished_before, after) = Default::default();
        Self {
            state,
            queue,
            task,
            group,
            error,
            extra,
            finished_before,
            is_newest_first: false,
            after,
            limit: 100,
        }
    }

    /// Only those in this queue.
    pub fn queue(self, queue: impl Into<String>) -> Self {
        Self { queue: Some(queue.into()), ..self }
    }

    /// Only those with this name.
    pub fn task(self, name: impl Into<String>) -> Self {
        Self { task: Some(name.into()), ..self }
    }

    /// Only those in this resource group.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// Only those whose latest error contains this text, in any case and in any of its causes. That
    /// includes tasks which wait for a retry.
    pub fn error(self, text: impl Into<String>) -> Self {
        Self { error: Some(text.into().to_lowercase()), ..self }
    }

    /// Only those that ended before this time.
    pub fn finished_before<K>(self, time: impl Moment<K>) -> Self {
        Self { finished_before: Some(time.time().into()), ..self }
    }

    /// Lists finished tasks in the reverse order.
    pub fn newest_first(self, is_newest_first: bool) -> Self {
        Self { is_newest_first, ..self }
    }

    /// Goes on from a page's [`next`](Page::next).
    pub fn after(self, next: impl Into<String>) -> Self {
        Self { after: Some(next.into()), ..self }
    }

    /// The most tasks on a page, from 1 to 10,000.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit: limit.clamp(1, MAX_READ), ..self }
    }

    /// The filters on what is stored beside a task's message.
    fn matches_routing(&self, name: &str, queue: &str, group: &str) -> bool {
        let fits =
            |wanted: &Option<String>, found| wanted.as_ref().is_none_or(|wanted| wanted == found);
        fits(&self.task, name)
            && fits(&self.queue, Subqueue::parse(queue).queue)
            && fits(&self.group, group)
            && self.extra.name_part.as_ref().is_none_or(|part| name.to_lowercase().contains(part))
    }

    fn filters_by_error(&self) -> bool {
        self.error.is_some() || self.extra.pattern.is_some()
    }

    fn matches_error(&self, failure: Option<&Failure>) -> bool {
        let Some(failure) = failure else { return !self.filters_by_error() };
        self.error.as_ref().is_none_or(|text| format!("{failure:#}").to_lowercase().contains(text))
            && self
                .extra
                .pattern
                .as_ref()
                .is_none_or(|pattern| failure_pattern(failure) == *pattern)
    }

    fn matches_entry(&self, header: &Header) -> bool {
        let is_from =
            |entry| matches!(&header.origin, Some(Origin::Schedule(name)) if name == entry);
        self.extra.entry.as_ref().is_none_or(is_from)
    }

    fn matches_task(&self, config: &Config, stored: &Stored) -> bool {
        let Task { name, queue, group, .. } = &stored.task;
        // Bundles are hidden, because revoking or purging one would lose the steps that it holds.
        if name == bundle::NAME {
            return false;
        }
        if self.extra.unfinished_ids.as_ref().is_some_and(|ids| !ids.contains(&stored.task.id)) {
            return false;
        }
        // A task that is due counts from its due time. For any other, the header says since when it waits.
        let is_due = self.state != TaskState::Scheduled;
        let as_of = self.extra.as_of.unwrap_or(Time::MAX);
        if !self.matches_routing(name, queue, group) || is_due && stored.due > as_of {
            return false;
        }
        if !self.filters_by_error() && self.extra.entry.is_none() && (is_due || as_of == Time::MAX)
        {
            return true;
        }
        let header = header_of(config, &stored.task);
        let last = header.attempts.last();
        self.matches_error(last.and_then(|attempt| attempt.failure.as_ref()))
            && self.matches_entry(&header)
            && (is_due || last.map_or(header.created, |attempt| attempt.finished) <= as_of)
    }

    fn matches_record(&self, config: &Config, record: &StoredRecord) -> bool {
        let RecordHeader { task, queue, group, last, .. } = &record.header;
        record.state() == self.state
            && self.matches_routing(task, queue, group)
            && self.finished_before.is_none_or(|time| last.finished < time)
            && self.extra.as_of.is_none_or(|time| last.finished <= time)
            && self.matches_error(last.failure.as_ref())
            && (self.extra.entry.is_none()
                || self.matches_entry(&header_of(config, &record.task())))
    }

    pub(crate) fn run(&self, store: &Store) -> Result<Found> {
        match self.state.is_finished() {
            true => self.finished(store),
            false if self.finished_before.is_some() => Ok(Found::default()),
            false => self.unfinished(store),
        }
    }

    /// How many tasks match now, if the storage can say that without reading them.
    pub(crate) fn quick_count(&self, client: &Client) -> Result<Option<u64>> {
        let filters = [&self.task, &self.group, &self.extra.name_part, &self.extra.entry];
        if self.state.is_finished()
            || self.extra.unfinished_ids.is_some()
            || self.finished_before.is_some()
            || self.filters_by_error()
            || filters.iter().any(|filter| filter.is_some())
        {
            return Ok(None);
        }
        let stats = counts::without_overdue_queues(client)?;
        let are_all_in_queues = stats.queues.values().sum::<u64>() == stats.pending;
        Ok(match (self.state, &self.queue) {
            (TaskState::Pending, Some(queue)) if are_all_in_queues => {
                Some(stats.queues.get(queue).copied().unwrap_or(0))
            }
            (state, None) => Some(stats.count(state)),
            _ => None,
        })
    }

    fn finished(&self, store: &Store) -> Result<Found> {
        let (prefix, mut found) = (keys::record_prefix(self.state), Found::default());
        let mut after = match &self.after {
            Some(id) => [prefix, id].concat(),
            None if self.is_newest_first => keys::end_of(prefix),
            None => prefix.into(),
        };
        for _ in 0..MAX_READ / PAGE_SIZE {
            let page = store.client.read(|storage| match self.is_newest_first {
                true => storage.scan_back(prefix, &after, PAGE_SIZE),
                false => storage.scan(prefix, &after, PAGE_SIZE),
            })?;
            let is_last = page.len() < PAGE_SIZE;
            for (key, sealed) in page {
                if found.finished.len() == self.limit {
                    return Ok(Found { next: Some(after[prefix.len()..].into()), ..found });
                }
                // A record without a valid signature is left out, since nothing in it can be trusted.
                let record =
                    StoredRecord::open(&store.config.sealer, &key[prefix.len()..], sealed).ok();
                found
                    .finished
                    .extend(record.filter(|record| self.matches_record(&store.config, record)));
                after = key;
            }
            if is_last {
                return Ok(found);
            }
        }
        Ok(Found { next: Some(after[prefix.len()..].into()), ..found })
    }

    fn unfinished(&self, store: &Store) -> Result<Found> {
        type Position = (State, String, i64, u64, String);
        let from = self.after.as_deref().map(serde_json::from_str::<Position>).transpose();
        let from =
            from.map_err(|_| Error::Invalid("`after` is not the `next` of a page".into()))?;
        let (mut found, mut read) = (Found { now: store.client.time()?, ..Found::default() }, 0);
        // Reads on in one place, and says whether that filled the page.
        let mut fills = |state, place: &str, mut after: Option<Cursor>| loop {
            let page = store.client.read(|it| it.list(state, place, after.as_ref(), PAGE_SIZE))?;
            let is_last = page.len() < PAGE_SIZE;
            for stored in page {
                let cursor = stored.cursor();
                match TaskState::of(&stored, found.now) {
                    same if same == self.state && self.matches_task(&store.config, &stored) => {
                        found.unfinished.push(stored)
                    }
                    TaskState::Scheduled if self.state == TaskState::Pending => return Ok(false),
                    _ => {}
                }
                read += 1;
                if found.unfinished.len() == self.limit || read == MAX_READ {
                    let position: Position =
                        (state, place.into(), cursor.rank, cursor.arrival, cursor.id);
                    found.next = serde_json::to_string(&position).ok();
                    return Ok(true);
                }
                after = Some(cursor);
            }
            if is_last {
                return Ok::<_, Error>(false);
            }
        };
        // Finding the places counts every task, so that is put off until the last one is used up.
        if let Some((state, place, rank, arrival, id)) = from.clone()
            && fills(state, &place, Some(Cursor { rank, arrival, id }))?
        {
            return Ok(found);
        }
        for (state, place) in self.places(store)? {
            let is_ahead = from.as_ref().is_none_or(|from| (from.0, &from.1) < (state, &place));
            if is_ahead && fills(state, &place, None)? {
                break;
            }
        }
        Ok(found)
    }

    /// Where in the storage such tasks can be, in order.
    fn places(&self, store: &Store) -> Result<Vec<(State, String)>> {
        let scheduled = (State::Scheduled, String::new());
        let state = match self.state {
            TaskState::Scheduled => return Ok(vec![scheduled]),
            TaskState::Waiting => State::Parked,
            TaskState::Running => State::Claimed,
            _ => State::Ready,
        };
        let places =
            store.client.read(|storage| storage.counts(state))?.into_iter().map(|it| (state, it.0));
        if state != State::Ready {
            return Ok(places.collect());
        }
        let is_wanted =
            |place: &str| self.queue.as_ref().is_none_or(|it| it == Subqueue::parse(place).queue);
        Ok(places.filter(|(_, place)| is_wanted(place)).chain([scheduled]).collect())
    }
}

/// A message that cannot be trusted has an empty header.
pub(super) fn header_of(config: &Config, task: &Task) -> Header {
    message::open(&config.sealer, task).map(|(header, _)| header).unwrap_or_default()
}

pub(crate) fn list(store: &Store, query: &Query) -> Result<Page> {
    let Found { unfinished, finished, next, now } = query.run(store)?;
    let mut items = view::of_unfinished(store, &unfinished, now)?;
    items.extend(finished.iter().map(|record| view::of_finished(&store.config, record)));
    Ok(Page { items, next })
}
