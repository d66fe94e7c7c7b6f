//! Tasks that this consumer cannot run. They move, once, to a lane of their queue that says why.
//! Only a consumer that may do better claims from that lane, so nothing spins and nothing blocks.

use std::time::Duration;

use huey_storage::{Place, Txn};

use super::{Ending, Opened, Report};
use crate::Huey;
use crate::registry::Definition;

/// No queue's or task's name has a control character, so this cannot clash with one.
const SEPARATOR: char = '\u{1f}';
/// A lane names at most this many builds. More than that take turns, this far apart.
const BUILDS_NAMED: usize = 16;
const TURN: Duration = Duration::from_secs(10);

/// The name of a queue in the storage, taken apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lane<'a> {
    pub queue: &'a str,
    /// The task that was set aside here, unless this is the queue itself.
    pub task: Option<&'a str>,
    /// The builds that know the task but could not read these messages, joined by dots.
    refused_by: &'a str,
}

impl<'a> Lane<'a> {
    pub fn parse(name: &'a str) -> Self {
        let mut parts = name.splitn(3, SEPARATOR);
        let (queue, task) = (parts.next().unwrap_or(name), parts.next());
        Self { queue, task, refused_by: parts.next().unwrap_or("") }
    }

    /// The lane of a queue's broadcasts for one consumer. It names no task.
    pub(crate) fn addressed(queue: &str, consumer: &str) -> String {
        format!("{queue}{SEPARATOR}{SEPARATOR}{consumer}")
    }

    /// The consumer whose broadcasts are here.
    pub fn addressee(&self) -> Option<&'a str> {
        Some(self.refused_by).filter(|_| self.task == Some(""))
    }

    /// Whether a consumer of this lane's queue should claim from it.
    pub fn is_worth_trying(&self, huey: &Huey, consumer: &str, build: fn() -> u32) -> bool {
        if let Some(addressee) = self.addressee() {
            return addressee == consumer;
        }
        let Some(task) = self.task else { return true };
        huey.registry().get(task).is_some_and(|known| {
            self.refused_by.is_empty() || !self.refused_by.contains(&reader(huey, known, build))
        })
    }
}

/// Identifies how one build, with or without a secret, reads one task's arguments.
fn reader(huey: &Huey, task: &Definition, build: fn() -> u32) -> String {
    let signature = format!("{:?}{}{}", task.parameters, task.types, huey.config.sealer.signs());
    format!(
        "{:08x}",
        signature.bytes().fold(build(), |hash, byte| hash.wrapping_mul(31) ^ u32::from(byte))
    )
}

pub(super) fn unknown(huey: &Huey, opened: &Opened) -> Ending {
    let stored = &opened.stored;
    let (name, id) = (&stored.task.name, &stored.task.id);
    let hint = match huey.registry().resolve(name) {
        Ok(longer) => {
            format!("task {name:?} is not in this binary (did you mean {:?}?)", longer.name)
        }
        Err(unknown) => unknown.to_string(),
    };
    tracing::warn!(id, "{hint}; left for a consumer that knows it");
    set_aside(opened, Lane::parse(&stored.task.queue).refused_by, Place::Now)
}

pub(super) fn unreadable(huey: &Huey, opened: &Opened, report: Report<'_>, why: &str) -> Ending {
    let stored = &opened.stored;
    let Some(task) = huey.registry().get(&stored.task.name) else { return unknown(huey, opened) };
    let id = &stored.task.id;
    tracing::warn!(task = task.name, id, why, "cannot read it; left for a consumer that can");
    let own = reader(huey, task, report.build);
    let earlier = Lane::parse(&stored.task.queue).refused_by.split('.').filter(|it| !it.is_empty());
    let builds: Vec<_> = [own.as_str()].into_iter().chain(earlier).take(BUILDS_NAMED).collect();
    let place = if builds.len() < BUILDS_NAMED { Place::Now } else { Place::After(TURN) };
    set_aside(opened, &builds.join("."), place)
}

fn set_aside(opened: &Opened, refused_by: &str, place: Place) -> Ending {
    let stored = &opened.stored;
    if Lane::parse(&stored.task.queue).addressee().is_some() {
        return Ending::of(stored, Txn::new().remove(&stored.task.id, stored.token));
    }
    // Cut short, because a lane's name must stay within the storage's limit whatever was stored.
    let [queue, name, refused_by] =
        [Lane::parse(&stored.task.queue).queue, &stored.task.name, refused_by]
            .map(|part| &part[..part.floor_char_boundary(300)]);
    let name = name.replace(SEPARATOR, "?");
    let lane = format!("{queue}{SEPARATOR}{name}{SEPARATOR}{refused_by}");
    let txn = Txn::new().requeue(&stored.task.id, stored.token, &lane, place, stored.strikes);
    // It may never run, so it must not keep its duplicates from running.
    Ending {
        beside: opened.header.unique.iter().map(|held| held.free(stored)).collect(),
        ..Ending::of(stored, txn)
    }
}
