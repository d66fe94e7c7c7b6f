//! Finding tasks by state, a page at a time. Each page does a bounded amount of reading.

use huey_storage::{Cursor, State, Stored, Task, Time};

use crate::client::Client;
use crate::format::keys;
use crate::format::record::{RecordHeader, StoredRecord};
use crate::format::subqueue::Subqueue;
use crate::results::view;
use crate::statistics::counts;
use crate::store::Store;
use crate::types::error::{Error, Result};
use crate::types::moment::Moment;
use crate::types::record::Page;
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
    pattern: Option<String>,
    finished_before: Option<Time>,
    is_newest_first: bool,
    after: Option<String>,
    limit: usize,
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
    /// The tasks in a state, a hundred to a page. Waiting ones come in the order in which they
    /// would leave each queue, and finished ones in the order of their ids, which is by age.
    pub fn new(state: TaskState) -> Self {
        let (queue, task, group, error, pattern, finished_before, after) = Default::default();
        Self {
            state,
            queue,
            task,
            group,
            error,
            pattern,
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

    /// Only those that have ended with an error that holds this text, in any of its causes.
    pub fn error(self, text: impl Into<String>) -> Self {
        Self { error: Some(text.into()), ..self }
    }

    /// Only those whose failure has this [pattern](Failure::pattern).
    pub(crate) fn pattern(self, pattern: impl Into<String>) -> Self {
        Self { pattern: Some(pattern.into()), ..self }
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

    fn matches(&self, name: &str, queue: &str, group: &str) -> bool {
        let fits = |wanted: &Option<String>, found| wanted.as_ref().is_none_or(|it| it == found);
        fits(&self.task, name)
            && fits(&self.queue, Subqueue::parse(queue).queue)
            && fits(&self.group, group)
    }

    pub(crate) fn run(&self, store: &Store) -> Result<Found> {
        match self.state.is_finished() {
            true => self.finished(store),
            false if self.needs_finished_tasks() => Ok(Found::default()),
            false => self.unfinished(store),
        }
    }

    fn needs_finished_tasks(&self) -> bool {
        self.error.is_some() || self.pattern.is_some() || self.finished_before.is_some()
    }

    fn matches_record(&self, record: &StoredRecord) -> bool {
        let RecordHeader { task, queue, group, last, .. } = &record.header;
        let failure = last.failure.as_ref();
        record.state() == self.state
            && self.matches(task, queue, group)
            && self.finished_before.is_none_or(|time| last.finished < time)
            && self
                .error
                .as_ref()
                .is_none_or(|text| failure.is_some_and(|it| format!("{it:#}").contains(text)))
            && self
                .pattern
                .as_ref()
                .is_none_or(|pattern| failure.is_some_and(|it| it.pattern() == *pattern))
    }

    /// How many it matches, if the storage can say that without reading them.
    pub(crate) fn quick_count(&self, client: &Client) -> Result<Option<u64>> {
        if self.state.is_finished()
            || self.needs_finished_tasks()
            || self.task.is_some()
            || self.group.is_some()
        {
            return Ok(None);
        }
        let stats = counts::stats(client)?;
        Ok(match (self.state, &self.queue) {
            (TaskState::Pending, Some(queue))
                if stats.queues.values().sum::<u64>() == stats.pending =>
            {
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
                // One that is not signed says nothing that could be shown.
                let record =
                    StoredRecord::open(&store.config.sealer, &key[prefix.len()..], sealed).ok();
                found.finished.extend(record.filter(|record| self.matches_record(record)));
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
                let (cursor, Task { name, queue, group, .. }) = (stored.cursor(), &stored.task);
                match TaskState::of(&stored, found.now) {
                    same if same == self.state && self.matches(name, queue, group) => {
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

pub(crate) fn list(store: &Store, query: &Query) -> Result<Page> {
    let Found { unfinished, finished, next, now } = query.run(store)?;
    let mut items = view::of_unfinished(store, &unfinished, now)?;
    items.extend(finished.iter().map(|record| view::of_finished(&store.config, record)));
    Ok(Page { items, next })
}
