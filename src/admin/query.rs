//! Which tasks an operation is about. `search` finds them.

use std::collections::HashSet;
use std::sync::Arc;

use huey_storage::{Stored, Task, Time};

use crate::admin::pattern::failure_pattern;
use crate::enqueue::bundle;
use crate::format::header::Header;
use crate::format::message;
use crate::format::record::{RecordHeader, StoredRecord};
use crate::format::subqueue::Subqueue;
use crate::format::tags::Tags;
use crate::task::config::Config;
use crate::types::failure::Failure;
use crate::types::moment::Moment;
use crate::types::record::Origin;
use crate::types::task_state::TaskState;

/// A page that has passed over this many tasks ends, full or not.
pub(super) const MAX_READ: usize = 10_000;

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
    /// Only a query with a tag can be without a state.
    pub(super) state: Option<TaskState>,
    pub(super) tags: Tags,
    pub(super) queue: Option<String>,
    pub(super) task: Option<String>,
    pub(super) group: Option<String>,
    error: Option<String>,
    pub(super) extra: ExtraFilters,
    pub(super) finished_before: Option<Time>,
    pub(super) is_newest_first: bool,
    pub(super) after: Option<String>,
    pub(super) limit: usize,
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

impl Query {
    /// The tasks in a state, a hundred to a page. Unfinished ones come in the order in which they
    /// would leave each queue, and finished ones in the order of their ids, which is by age.
    pub fn new(state: TaskState) -> Self {
        let (queue, task, group, error, extra, finished_before, after) = Default::default();
        Self {
            state: Some(state),
            tags: Tags::new(),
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

    /// The tasks with a [tag](crate::Call::tag), in any state. They come by state, and then in the order of their ids.
    /// Tags are indexed, so this reads no more in a large storage.
    pub fn tagged(tag: impl Into<String>) -> Self {
        Self { state: None, ..Self::new(TaskState::Pending).tag(tag) }
    }

    /// Only those with this tag, and with any others that are given. They come in the order of their ids.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.insert(tag.into());
        self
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

    /// Goes on from a page's [`next`](crate::Page::next).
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

    fn matches_tags(&self, task: &Task) -> bool {
        self.tags.is_empty() || self.tags.is_subset(&message::tags_of(task))
    }

    pub(super) fn filters_by_error(&self) -> bool {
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

    pub(super) fn matches_task(&self, config: &Config, stored: &Stored, now: Time) -> bool {
        let state = TaskState::of(stored, now);
        if self.state.is_some_and(|wanted| wanted != state)
            || self.finished_before.is_some()
            || !self.matches_tags(&stored.task)
        {
            return false;
        }
        let Task { name, queue, group, .. } = &stored.task;
        // Bundles are hidden, because revoking or purging one would lose the steps that it holds.
        if name == bundle::NAME {
            return false;
        }
        if self.extra.unfinished_ids.as_ref().is_some_and(|ids| !ids.contains(&stored.task.id)) {
            return false;
        }
        // A task that is due counts from its due time. For any other, the header says since when it waits.
        let is_due = state != TaskState::Scheduled;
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

    pub(super) fn matches_record(&self, config: &Config, record: &StoredRecord) -> bool {
        let RecordHeader { task, queue, group, last, .. } = &record.header;
        self.state.is_none_or(|state| record.state() == state)
            && (self.tags.is_empty() || self.matches_tags(&record.task()))
            && self.matches_routing(task, queue, group)
            && self.finished_before.is_none_or(|time| last.finished < time)
            && self.extra.as_of.is_none_or(|time| last.finished <= time)
            && self.matches_error(last.failure.as_ref())
            && (self.extra.entry.is_none()
                || self.matches_entry(&header_of(config, &record.task())))
    }
}

/// A message that cannot be trusted has an empty header.
pub(super) fn header_of(config: &Config, task: &Task) -> Header {
    message::open(&config.sealer, task).map(|(header, _)| header).unwrap_or_default()
}
