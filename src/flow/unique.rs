//! Unique tasks. A key holds the id of the task that has it, and an enqueue is guarded by that
//! key's absence. The key is only ever deleted on condition that it still holds that id.

use huey_storage::{Place, State, Stored, Txn, Verdict};
use serde::{Deserialize, Serialize};

use super::canonical;
use crate::enqueue::{Message, Plan, Receipt};
use crate::life::Opened;
use crate::link::Link;
use crate::message::{self, Header, is_default};
use crate::{Huey, Options, Result, TaskId, keys};

/// The key that a task was given.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Held {
    pub digest: String,
    /// It outlives the task's run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_window: bool,
}

/// A task with the same key, for whose end this one waits.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Twin {
    pub id: String,
    /// This one then takes that one's outcome, and does not run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopts: bool,
}

impl Held {
    pub fn new(task: &str, options: &Options, arguments: &[u8]) -> Self {
        let digest = match &options.unique_key {
            Some(key) => canonical::digest([task, key]),
            None => {
                let mut arguments = canonical::arguments(arguments);
                arguments.retain(|name, _| {
                    options.unique_by.as_ref().is_none_or(|by| by.0.contains(name))
                });
                let pairs = arguments.iter().flat_map(|(name, value)| [name.as_str(), value]);
                canonical::digest([task].into_iter().chain(pairs))
            }
        };
        Self { digest, is_window: options.unique_for.is_some() }
    }

    pub fn key(&self) -> String {
        [keys::UNIQUE, &self.digest].concat()
    }

    /// Gives the key to task `id`, if it still has the value `found`.
    pub fn take(&self, id: &str, options: &Options, found: Option<Vec<u8>>) -> Txn {
        let life = options.unique_for.into_iter().chain(options.unique_max_age).min();
        Txn::new().if_key(self.key(), found).put(self.key(), id, life)
    }

    pub fn free(&self, Stored { task, token, .. }: &Stored) -> Txn {
        Txn::new()
            .if_token(&task.id, *token)
            .if_key(self.key(), Some(task.id.clone().into()))
            .delete(self.key())
    }
}

/// What becomes of a call whose key may be taken.
pub(crate) enum Meeting {
    /// The task with this id stands for it, once any change to that one is applied.
    Duplicate(String, Option<Txn>),
    /// It takes the key, and waits for the twin if there is one.
    First(Option<Twin>),
}

impl Huey {
    /// Stores a call whose key was found with the id `found`, or finds the task that stands for it.
    pub(crate) fn duplicate(&self, mut plan: Plan, mut found: Option<Vec<u8>>) -> Result<Receipt> {
        let link = &self.producer;
        loop {
            let Some((held, options)) = plan.unique.clone() else { return Ok(plan.duplicate()) };
            match self.meet(link, plan.main(), &options, found.as_deref())? {
                Meeting::Duplicate(first, change) => {
                    if change.map_or(Ok(Verdict::Applied), |txn| link.share(txn))?
                        == Verdict::Applied
                    {
                        return Ok(Receipt { id: first.into(), is_duplicate: true });
                    }
                }
                Meeting::First(twin) => {
                    plan.messages[plan.main].header.twin = twin;
                    let take = held.take(&plan.main().task.id, &options, found);
                    match link
                        .share(take.and(plan.chosen()).and(plan.pushes(&self.config.sealer)))?
                    {
                        Verdict::Applied => return Ok(self.stored(&plan)),
                        Verdict::Refused { guard: 0, .. } => {}
                        Verdict::Refused { .. } => return Ok(plan.duplicate()),
                    }
                }
            }
            found = link.value(&held.key())?;
        }
    }

    /// Decides for the call `later`, whose key has the value `found`.
    pub(crate) fn meet(
        &self,
        link: &Link,
        later: &Message,
        options: &Options,
        found: Option<&[u8]>,
    ) -> Result<Meeting> {
        let first = String::from_utf8_lossy(found.unwrap_or_default()).into_owned();
        let (debounces, pulls) =
            (options.debounce == Some(true), options.pull_forward == Some(true));
        let stored = if TaskId::from(&*first).is_possible() { link.find(&first)? } else { None };
        Ok(match stored {
            None if found.is_some() && options.unique_for.is_some() && !debounces => {
                Meeting::Duplicate(first, None)
            }
            Some(stored)
                if debounces && let Some(unstarted) = self.if_unstarted(link, &stored)? =>
            {
                Meeting::Duplicate(first, Some(self.supersede(stored, later).and(unstarted)))
            }
            Some(stored) if !debounces => {
                Meeting::Duplicate(first, self.sooner(&stored, &later.place).filter(|_| pulls))
            }
            // The first is running, or has just ended.
            running => Meeting::First(running.map(|_| Twin { id: first, adopts: false })),
        })
    }

    /// The guard under which a task has not started, if that can be known. One that is claimed only
    /// to be parked behind its twin cannot have started while the twin is there.
    fn if_unstarted(&self, link: &Link, stored: &Stored) -> Result<Option<Txn>> {
        if stored.state != State::Claimed {
            return Ok(Some(Txn::new()));
        }
        let twin = Opened::new(self, stored.clone()).0.header.twin;
        let twin = twin.map(|twin| link.find(&twin.id)).transpose()?.flatten();
        Ok(twin.map(|twin| Txn::new().if_token(twin.task.id, twin.token)))
    }

    /// Gives a waiting task the arguments, options and start time of a later call.
    fn supersede(&self, stored: Stored, later: &Message) -> Txn {
        let (Opened { stored, header, .. }, _) = Opened::new(self, stored);
        let Header { created, options, headers, expires_at, arriving, .. } = later.header.clone();
        // Two consumers may take the calls of one transaction in either order.
        if arriving.is_some() && created < header.revised.unwrap_or(header.created) {
            return Txn::new().if_token(&stored.task.id, stored.token);
        }
        let header = Header {
            options,
            headers,
            expires_at,
            retried: 0,
            revised: Some(created),
            unique: later.header.unique.clone(),
            ..header
        };
        let task = huey_storage::Task { id: stored.task.id.clone(), ..later.task.clone() };
        let task = message::seal(&self.config.sealer, &task, &header, &later.arguments);
        Txn::new().remove(&stored.task.id, stored.token).push(task, later.place.clone())
    }

    fn sooner(&self, stored: &Stored, place: &Place) -> Option<Txn> {
        let is_sooner = match place {
            Place::At(time) => *time < stored.due,
            Place::After(delay) => self.now() + *delay < stored.due,
            _ => true,
        };
        let Stored { task, token, strikes, state, .. } = stored;
        (is_sooner && *state == State::Scheduled)
            .then(|| Txn::new().requeue(&task.id, *token, &task.queue, place.clone(), *strikes))
    }
}
