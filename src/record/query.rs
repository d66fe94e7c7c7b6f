//! Finding tasks by state, a page at a time. Each page does a bounded amount of reading.

use huey_storage::{Cursor, State, Stored, Task, Time};

use super::{Kept, Record, TaskState};
use crate::life::Lane;
use crate::{Error, Huey, Moment, Result};

const STRIDE: usize = 200;
/// A page that has passed over this many tasks ends, full or not.
const MOST_READ: usize = 10_000;

/// Which tasks to [list](Huey::list), [revoke](Huey::revoke_all) or [purge](Huey::purge).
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

/// Some items of a longer list.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Page<T = Record> {
    /// There may be fewer than the limit, or none, and still be a next page.
    pub items: Vec<T>,
    /// What to pass as `after` for the next page, unless this is the last.
    pub next: Option<String>,
}

/// What a query matched.
#[derive(Default)]
pub(crate) struct Found {
    pub unfinished: Vec<Stored>,
    pub finished: Vec<Kept>,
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

    #[doc(hidden)]
    pub fn pattern(self, pattern: impl Into<String>) -> Self {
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
        Self { limit: limit.clamp(1, MOST_READ), ..self }
    }

    fn matches(&self, name: &str, queue: &str, group: &str) -> bool {
        let fits = |wanted: &Option<String>, found| wanted.as_ref().is_none_or(|it| it == found);
        fits(&self.task, name)
            && fits(&self.queue, Lane::parse(queue).queue)
            && fits(&self.group, group)
    }

    pub(crate) fn run(&self, huey: &Huey) -> Result<Found> {
        match self.state.is_finished() {
            true => self.finished(huey),
            false if self.asks_of_the_end() => Ok(Found::default()),
            false => self.unfinished(huey),
        }
    }

    fn asks_of_the_end(&self) -> bool {
        self.error.is_some() || self.pattern.is_some() || self.finished_before.is_some()
    }

    fn matches_record(&self, kept: &Kept) -> bool {
        let super::Header { task, queue, group, last, .. } = &kept.header;
        let failure = last.failure.as_ref();
        kept.state() == self.state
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
    pub(crate) fn quick_count(&self, huey: &Huey) -> Result<Option<u64>> {
        if self.state.is_finished()
            || self.asks_of_the_end()
            || self.task.is_some()
            || self.group.is_some()
        {
            return Ok(None);
        }
        let stats = huey.stats()?;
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

    fn finished(&self, huey: &Huey) -> Result<Found> {
        let (prefix, mut found) = (self.state.prefix(), Found::default());
        let mut after = match &self.after {
            Some(id) => [prefix, id].concat(),
            None if self.is_newest_first => crate::keys::end_of(prefix),
            None => prefix.into(),
        };
        for _ in 0..MOST_READ / STRIDE {
            let page = huey.link().read(|storage| match self.is_newest_first {
                true => storage.scan_back(prefix, &after, STRIDE),
                false => storage.scan(prefix, &after, STRIDE),
            })?;
            let is_last = page.len() < STRIDE;
            for (key, sealed) in page {
                if found.finished.len() == self.limit {
                    return Ok(Found { next: Some(after[prefix.len()..].into()), ..found });
                }
                // One that is not signed says nothing that could be shown.
                let kept = Kept::open(huey, &key[prefix.len()..], sealed).ok();
                found.finished.extend(kept.filter(|kept| self.matches_record(kept)));
                after = key;
            }
            if is_last {
                return Ok(found);
            }
        }
        Ok(Found { next: Some(after[prefix.len()..].into()), ..found })
    }

    fn unfinished(&self, huey: &Huey) -> Result<Found> {
        type Position = (State, String, i64, u64, String);
        let from = self.after.as_deref().map(serde_json::from_str::<Position>).transpose();
        let from =
            from.map_err(|_| Error::Invalid("`after` is not the `next` of a page".into()))?;
        let (mut found, mut read) = (Found { now: huey.link().time()?, ..Found::default() }, 0);
        // Reads on in one place, and says whether that filled the page.
        let mut fills = |state, place: &str, mut after: Option<Cursor>| loop {
            let page = huey.link().read(|it| it.list(state, place, after.as_ref(), STRIDE))?;
            let is_last = page.len() < STRIDE;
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
                if found.unfinished.len() == self.limit || read == MOST_READ {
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
        for (state, place) in self.places(huey)? {
            let is_ahead = from.as_ref().is_none_or(|from| (from.0, &from.1) < (state, &place));
            if is_ahead && fills(state, &place, None)? {
                break;
            }
        }
        Ok(found)
    }

    /// Where in the storage such tasks can be, in order.
    fn places(&self, huey: &Huey) -> Result<Vec<(State, String)>> {
        let scheduled = (State::Scheduled, String::new());
        let state = match self.state {
            TaskState::Scheduled => return Ok(vec![scheduled]),
            TaskState::Waiting => State::Parked,
            TaskState::Running => State::Claimed,
            _ => State::Ready,
        };
        let places =
            huey.link().read(|storage| storage.counts(state))?.into_iter().map(|it| (state, it.0));
        if state != State::Ready {
            return Ok(places.collect());
        }
        let is_wanted =
            |place: &str| self.queue.as_ref().is_none_or(|it| it == Lane::parse(place).queue);
        Ok(places.filter(|(_, place)| is_wanted(place)).chain([scheduled]).collect())
    }
}

impl Huey {
    /// A page of records. [`stats`](Self::stats) has the counts.
    pub fn list(&self, query: &Query) -> Result<Page> {
        let Found { unfinished, finished, next, now } = query.run(self)?;
        let mut items = Record::unfinished(self, &unfinished, now)?;
        items.extend(finished.iter().map(|kept| kept.record(self)));
        Ok(Page { items, next })
    }
}
