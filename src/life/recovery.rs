//! Claims that end without an outcome: handed back by a live consumer, or taken from a dead one.
//!
//! The storage knows what was claimed, not what started, so one death proves nothing. A task that
//! has been through two is a suspect: it starts only after a committed mark, among ever fewer
//! others, and at last alone. Only a death while it ran alone counts as its crash.

use std::time::Duration;

use huey_storage::{Place, Stored, Txn};

use super::{Ending, Job, Opened};
use crate::{Event, EventKind, Huey, keys};

pub(super) const MOST_CRASHES: u16 = 3;
const DEATHS_OF_A_SUSPECT: u16 = 2;
/// A mark goes with its claim. This only bounds one whose task an operator has deleted.
pub(super) const MARK_LIFE: Duration = Duration::from_secs(90 * 24 * 3600);

/// What the storage remembers against a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Strikes {
    /// How many consumers have died while it may have been running.
    pub deaths: u16,
    /// How many deaths of a worker or consumer were its doing.
    pub crashes: u16,
}

impl Strikes {
    pub fn is_suspect(self) -> bool {
        self.deaths >= DEATHS_OF_A_SUSPECT
    }

    /// How many tasks, this one included, a consumer with so many slots may run at once.
    pub fn company(self, slots: usize) -> usize {
        let narrowings = self.deaths.saturating_sub(DEATHS_OF_A_SUSPECT);
        slots.checked_shr(4 * u32::from(narrowings)).unwrap_or(0).max(1)
    }

    pub(super) fn after_crash(self) -> Self {
        Self { crashes: self.crashes.saturating_add(1), ..self }
    }
}

impl From<u32> for Strikes {
    fn from(bits: u32) -> Self {
        Self { deaths: bits as u16, crashes: (bits >> 16) as u16 }
    }
}

impl From<Strikes> for u32 {
    fn from(strikes: Strikes) -> Self {
        u32::from(strikes.crashes) << 16 | u32::from(strikes.deaths)
    }
}

pub fn mark_key(stored: &Stored) -> String {
    [keys::STARTED, &stored.task.id].concat()
}

fn mark(stored: &Stored, alone: bool) -> Vec<u8> {
    format!("{}{}", stored.token.bits(), if alone { " alone" } else { "" }).into()
}

impl Job {
    /// What must be committed before a suspect starts.
    pub fn start_mark(&self, alone: bool) -> Txn {
        let stored = &self.stored;
        let held = Txn::new().if_token(&stored.task.id, stored.token);
        held.put(mark_key(stored), mark(stored, alone), Some(MARK_LIFE))
    }
}

/// Returns a task to its place in its queue, at no cost to it.
pub fn hand_back(stored: &Stored) -> Ending {
    Ending { is_returning: true, ..Ending::of(stored, requeue(stored, stored.strikes.into())) }
}

/// Returns a dead consumer's task, given the value at its [`mark_key`], unless that consumer has
/// renewed its lease after all.
pub fn recover(stored: &Stored, found: Option<&[u8]>) -> Txn {
    let old = Strikes::from(stored.strikes);
    let new = if found == Some(&mark(stored, true)) {
        old.after_crash()
    } else if found == Some(&mark(stored, false)) || !old.is_suspect() {
        Strikes { deaths: old.deaths.saturating_add(1), ..old }
    } else {
        old
    };
    Ending::of(stored, requeue(stored, new)).txn.if_key(&stored.place, None)
}

pub(super) fn requeue(stored: &Stored, strikes: Strikes) -> Txn {
    let task = &stored.task;
    Txn::new().requeue(&task.id, stored.token, &task.queue, Place::Now, strikes.into())
}

impl Huey {
    /// Tells the listeners that a running task has been handed back.
    #[doc(hidden)]
    pub fn interrupted(&self, stored: &Stored) {
        let attempt = Opened::new(self, stored.clone()).0.attempt();
        self.hooks().tell(&Event::of(EventKind::Interrupted, &stored.task, attempt));
    }
}
