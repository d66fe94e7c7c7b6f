//! Choosing tasks across several states, for commands and pages alike.

use std::time::{Instant, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use huey::internal::Action;
use huey::{Error, Huey, Query, Record, Result, TaskState};

pub(crate) const UNFINISHED: &[TaskState] =
    &[TaskState::Pending, TaskState::Scheduled, TaskState::Waiting, TaskState::Running];
/// What `purge` deletes unless it is told otherwise.
pub(crate) const UNSTARTED: &[TaskState] =
    &[TaskState::Waiting, TaskState::Pending, TaskState::Scheduled];

#[derive(Debug, Clone, Default)]
pub(crate) struct Selection {
    pub states: Vec<TaskState>,
    pub queue: Option<String>,
    /// A name, or an ending of one that this program knows.
    pub task: Option<String>,
    pub group: Option<String>,
    pub error: Option<String>,
    pub pattern: Option<String>,
    pub finished_before: Option<SystemTime>,
}

pub(crate) fn state(text: &str) -> Result<TaskState, String> {
    let found = TaskState::ALL.iter().find(|state| state.name().eq_ignore_ascii_case(text.trim()));
    let names = || TaskState::ALL.iter().map(|state| state.name()).collect::<Vec<_>>().join(", ");
    found.copied().ok_or_else(|| format!("a state is one of {}", names()))
}

impl Selection {
    fn queries(&self, huey: &Huey) -> Vec<(TaskState, Query)> {
        let full =
            |task: &String| huey.registry().resolve(task).map_or(task.clone(), |it| it.name.into());
        let query = |state: &TaskState| {
            let query = self.queue.iter().fold(Query::new(*state), Query::queue);
            let query = self.task.iter().map(full).fold(query, Query::task);
            let query = self.group.iter().fold(query, Query::group);
            let query = self.error.iter().fold(query, Query::error);
            let query = self.pattern.iter().fold(query, Query::pattern);
            (*state, self.finished_before.into_iter().fold(query, Query::finished_before))
        };
        TaskState::ALL.iter().filter(|state| self.states.contains(state)).map(query).collect()
    }

    /// Acts on all of them, and returns how many. `progress` hears the count so far.
    pub fn act(&self, huey: &Huey, action: Action, progress: &mut dyn FnMut(u64)) -> Result<u64> {
        let (mut queries, mut all) = (self.queries(huey), 0);
        // Ending the step before a waiting one would cancel that.
        queries.sort_by_key(|(state, _)| *state != TaskState::Waiting);
        for (_, query) in queries {
            let mut so_far = all;
            all += huey.act(action, &query, &mut |more| {
                so_far += more as u64;
                progress(so_far);
            })? as u64;
        }
        Ok(all)
    }

    /// Up to `limit` records, finished ones newest first, and where to go on. It ends short at
    /// `deadline`.
    pub fn page(
        &self,
        huey: &Huey,
        after: Option<&str>,
        limit: usize,
        deadline: Option<Instant>,
    ) -> Result<(Vec<Record>, Option<String>)> {
        let (mut from, mut records) = (after.map(Mark::read).transpose()?, Vec::new());
        for (state, query) in self.queries(huey) {
            let mut after = match from.take_if(|mark| mark.0 as u8 <= state as u8) {
                Some(Mark(at, after)) => after.filter(|_| at == state),
                None if from.is_some() => continue,
                None => None,
            };
            loop {
                // A full page still looks for one more, so that the last does not offer an empty next.
                let room = limit - records.len();
                let query = after.iter().fold(query.clone(), Query::after).newest_first(true);
                let page = huey.list(&query.limit(room))?;
                if room == 0 && !page.items.is_empty() {
                    return Ok((records, Some(Mark(state, after).write())));
                }
                records.extend(page.items);
                after = page.next;
                if after.is_none() {
                    break;
                } else if records.len() == limit && room == 0
                    || deadline.is_some_and(|it| it < Instant::now())
                {
                    return Ok((records, Some(Mark(state, after).write())));
                }
            }
        }
        Ok((records, None))
    }
}

/// A state, and the position in it. Written so that it needs no quoting.
struct Mark(TaskState, Option<String>);

impl Mark {
    fn write(&self) -> String {
        format!(
            "{}.{}",
            self.0,
            BASE64_URL_SAFE_NO_PAD.encode(self.1.as_deref().unwrap_or_default())
        )
    }

    fn read(text: &str) -> Result<Self> {
        let read = |(name, after): (&str, &str)| {
            let after = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(after).ok()?).ok()?;
            Some(Self(state(name).ok()?, Some(after).filter(|after| !after.is_empty())))
        };
        text.trim()
            .split_once('.')
            .and_then(read)
            .ok_or_else(|| Error::Invalid("`after` is not what a page ended with".into()))
    }
}
