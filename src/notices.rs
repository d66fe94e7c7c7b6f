//! What every consumer must know before it starts a task, such as which are revoked. A consumer
//! keeps all notices in memory, and after each claim reads one key to see whether they changed.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use event_listener::Event;
use huey_storage::{Stored, Time, Token, Txn};
use serde::{Deserialize, Serialize};

use crate::link::{Link, locked};
use crate::message::header_json;
use crate::{Result, keys};

/// What a notice is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    /// A claimed task, by id, is revoked. The number is when it was created.
    Claim,
    /// Tasks are revoked by name. The number is 1 if only the next one is.
    Task,
    /// A resource group may be held. The number tells one hold from the next.
    Group,
    /// A queue is paused.
    Queue,
    /// The line of a concurrency or a rate has this number for its capacity.
    Limit,
}

const SUBJECTS: [&str; 5] = ["claim/", "task/", "group/", "queue/", "limit/"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub until: Time,
    pub number: i64,
}

impl Notice {
    pub fn lasting(number: i64) -> Self {
        Self { until: Time::MAX, number }
    }
}

impl Subject {
    fn key(self, name: &str) -> String {
        [keys::NOTICES, SUBJECTS[self as usize], name].concat()
    }

    /// `now` is the storage's time.
    pub(crate) fn post(self, name: &str, notice: Notice, now: Time) -> Txn {
        let ttl = (notice.until < Time::MAX).then(|| notice.until.since(now));
        Txn::new().put(self.key(name), header_json(&notice), ttl).add(keys::NOTICE_COUNT, 1, None)
    }

    pub(crate) fn withdraw(self, name: &str) -> Txn {
        Txn::new().delete(self.key(name)).add(keys::NOTICE_COUNT, 1, None)
    }

    /// Holds only if the notice is still this, or still absent.
    pub(crate) fn if_still(self, name: &str, notice: Option<Notice>) -> Txn {
        Txn::new().if_key(self.key(name), notice.as_ref().map(header_json))
    }

    pub(crate) fn read(self, link: &Link, name: &str) -> Result<Option<Notice>> {
        Ok(link.value(&self.key(name))?.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    pub(crate) fn names(self, link: &Link) -> Result<Vec<String>> {
        Ok(link.scan_all(&self.key(""))?.into_iter().map(|(name, _)| name).collect())
    }

    /// Withdraws a notice, and says whether there was one.
    pub(crate) fn lift(self, link: &Link, name: &str) -> Result<bool> {
        let found = self.read(link, name)?.is_some();
        Ok(found && link.apply(self.withdraw(name))?)
    }
}

/// The notices that were in force at one moment.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Notices {
    count: Option<Vec<u8>>,
    /// When the first of them ends.
    stale_at: Option<Time>,
    by_subject: [HashMap<String, Notice>; SUBJECTS.len()],
    /// The claims of running tasks that the storage has given to someone else, or deleted.
    lost: HashSet<(String, Token)>,
}

impl Notices {
    pub fn about(&self, subject: Subject) -> &HashMap<String, Notice> {
        &self.by_subject[subject as usize]
    }

    pub fn get(&self, subject: Subject, name: &str) -> Option<Notice> {
        self.about(subject).get(name).copied()
    }

    pub(crate) fn is_lost(&self, stored: &Stored) -> bool {
        !self.lost.is_empty() && self.lost.contains(&(stored.task.id.clone(), stored.token))
    }
}

/// What a process that runs tasks knows of whether they should go on.
#[derive(Default)]
pub struct Board {
    notices: Mutex<Arc<Notices>>,
    /// Held while reading, so that an older reading never replaces a newer one.
    reading: Mutex<()>,
    /// The consumer has given up waiting for its tasks.
    halted: AtomicBool,
    pub(crate) changed: Event,
}

impl Board {
    pub fn notices(&self) -> Arc<Notices> {
        locked(&self.notices).clone()
    }

    pub fn set(&self, notices: Arc<Notices>) {
        *locked(&self.notices) = notices;
        self.changed.notify(usize::MAX);
    }

    /// The notices in force now.
    pub fn refresh(&self, link: &Link) -> Result<Arc<Notices>> {
        let (_reading, known) = (locked(&self.reading), self.notices());
        let mut seen = link.read(|storage| storage.get(&[keys::NOTICE_COUNT]))?;
        let count = seen.values.pop().flatten();
        if count == known.count && known.stale_at.is_none_or(|at| at > seen.now) {
            return Ok(known);
        }
        let mut notices = Notices { count, lost: known.lost.clone(), ..Notices::default() };
        for (key, json) in link.scan_all(keys::NOTICES)? {
            let mut names = SUBJECTS.iter().zip(&mut notices.by_subject);
            if let Some((name, all)) =
                names.find_map(|(it, all)| Some((key.strip_prefix(it)?, all)))
                && let Ok(notice @ Notice { until, .. }) = serde_json::from_slice(&json)
                && until > seen.now
            {
                all.insert(name.into(), notice);
                notices.stale_at = Some(notices.stale_at.map_or(until, |at| at.min(until)));
            }
        }
        self.set(Arc::new(notices));
        Ok(self.notices())
    }

    /// Tells the tasks that run under these claims that they have lost them.
    pub fn set_lost(&self, lost: HashSet<(String, Token)>) {
        let (_reading, known) = (locked(&self.reading), self.notices());
        if lost != known.lost {
            self.set(Arc::new(Notices { lost, ..Notices::clone(&known) }));
        }
    }

    pub fn halt(&self) {
        self.halted.store(true, SeqCst);
        self.changed.notify(usize::MAX);
    }

    pub(crate) fn is_halted(&self) -> bool {
        self.halted.load(SeqCst)
    }
}
