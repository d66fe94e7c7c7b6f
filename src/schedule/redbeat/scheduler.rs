//! Fires RedBeat's entries.
//!
//! RedBeat records an entry's last run in its `meta` field. That is in another storage than the
//! tasks, and two storages cannot commit together. So a tick's tasks are committed with a *mark*
//! that holds the meta from which they were fired, and the new meta is written afterwards. If a
//! scheduler dies in between, the next scheduler finds the mark still pending, and writes the meta
//! without firing again.

use std::time::{Duration, Instant};

use huey_storage::{Time, Txn};
use redis::cmd;
use serde::{Deserialize, Serialize};

use crate::format::json::to_json;
use crate::format::keys;
use crate::schedule::broken::BrokenEntries;
use crate::schedule::editing::Schedule;
use crate::schedule::firing::Firing;
use crate::schedule::redbeat::layout::RedBeatEntry;
use crate::schedule::redbeat::server::{Row, Server, Update, score};
use crate::schedule::redbeat::settings::RedBeat;
use crate::schedule::stored::entry_key;
use crate::types::error::{Error, Result};
use crate::types::names::check_name;

const PAGE_SIZE: usize = 500;
/// How many entries that are not due are read at each round, in case their meta has been edited.
const RECHECKS_PER_ROUND: usize = 100;
const MARK_TIME_TO_LIVE: Duration = Duration::from_secs(30 * 24 * 3600);

/// Enqueues the ticks of the entries in RedBeat's schedule.
pub struct RedBeatScheduler {
    pub(super) schedule: Schedule,
    pub(super) server: Server,
    /// Whether the lock was this instance's at the last round.
    has_lock: Option<bool>,
    broken: BrokenEntries,
    /// The rank in RedBeat's sorted set at which the next round starts to recheck entries.
    recheck_from: usize,
}

/// An entry's last firing, as the task storage records it.
#[derive(Serialize, Deserialize)]
struct Mark {
    /// The meta from which the entry was fired. This is cleared once the new meta has been written.
    pending: Option<String>,
    ran_at: Time,
    runs: u64,
}

impl RedBeatScheduler {
    pub(crate) fn new(schedule: Schedule, settings: &RedBeat) -> Result<Self> {
        huey_cron::zone(&settings.tz).map_err(Error::Invalid)?;
        if settings.lock_timeout.as_secs() < 2 || settings.timeout.is_zero() {
            return Err(Error::Invalid(
                "RedBeat's lock timeout must be at least 2s, and its timeout above 0".into(),
            ));
        }
        Ok(Self {
            schedule,
            server: Server::new(settings)?,
            has_lock: None,
            broken: BrokenEntries::default(),
            recheck_from: 0,
        })
    }

    /// Enqueues what is due, and returns the time until the next tick.
    pub fn tick(&mut self) -> Result<Duration> {
        self.server.settings.check_trust(&self.schedule.store().config.sealer)?;
        if self.has_lock.is_none() {
            self.warn()?;
        }
        if !self.hold_lock()? {
            return Ok(Duration::MAX);
        }
        self.broken.forget_old();
        let now = self.schedule.store().client.time()?;
        let read_at = Instant::now();
        let (due, later) = self.server.due(now)?;
        let mut next = later.map_or(Time::MAX, |score| Time::from((score * 1e6) as i64));
        let rechecks = self.server.range(self.recheck_from, RECHECKS_PER_ROUND)?;
        self.recheck_from = if rechecks.len() < RECHECKS_PER_ROUND {
            0
        } else {
            self.recheck_from + RECHECKS_PER_ROUND
        };

        let rechecks = rechecks
            .into_iter()
            .filter(|(_, score)| !(0.0..=now.micros() as f64 / 1e6).contains(score));
        let all: Vec<_> = due
            .into_iter()
            .map(|key| (key, None))
            .chain(rechecks.map(|(key, score)| (key, Some(score))))
            .collect();
        for page in all.chunks(PAGE_SIZE) {
            next = next.min(self.fire(page, now)?);
        }
        Ok(next.since(now).saturating_sub(read_at.elapsed()))
    }

    /// Logs a warning for each common mistake in the setup of RedBeat's Redis.
    fn warn(&self) -> Result<()> {
        let right = self.server.key(":schedule");
        let wrong = self.server.key("schedule");
        if self.server.ask::<String>(cmd("TYPE").arg(&wrong))? == "zset" {
            tracing::warn!(
                "{wrong} has members, but RedBeat's schedule is {right}; those in {wrong} do not fire"
            );
        }
        let memory = self.server.ask::<String>(cmd("INFO").arg("memory")).unwrap_or_default();
        if let Some(warning) = huey_storage::eviction_warning(&memory) {
            tracing::warn!("RedBeat: {warning}");
        }
        Ok(())
    }

    fn owner(&self) -> String {
        format!("huey-rs:{}", self.schedule.store().config.name)
    }

    fn hold_lock(&mut self) -> Result<bool> {
        let milliseconds =
            self.server.settings.lock_timeout.as_millis().min(u32::MAX.into()) as u64;
        let has_lock = self.server.lock(&self.owner(), milliseconds)?;
        match (self.has_lock.replace(has_lock), has_lock) {
            (None | Some(true), false) => {
                tracing::warn!("another scheduler has RedBeat's lock; standing by")
            }
            (None | Some(false), true) => tracing::info!("scheduling RedBeat's entries"),
            _ => {}
        }
        Ok(has_lock)
    }

    pub(super) fn read(&self, row: &Row) -> Result<RedBeatEntry> {
        let name = self.server.name(&row.key);
        let definition =
            row.definition.as_deref().ok_or("it has no definition; does Redis evict?".to_owned());
        let read = definition.and_then(|json| {
            RedBeatEntry::read(
                &self.schedule.store().config.registry,
                name,
                json,
                &row.meta,
                &self.server.settings,
            )
        });
        read.map_err(|why| Error::Invalid(format!("RedBeat's entry {name:?}: {why}")))
    }

    /// Fires the entries in `page` that are due, corrects the scores of the others, and returns
    /// their earliest next tick.
    fn fire(&mut self, page: &[(String, Option<f64>)], now: Time) -> Result<Time> {
        let schedule = self.schedule.clone();
        let store = schedule.store();
        let is_usable = |(key, _): &&(String, _)| match check_name(
            "name of RedBeat's entry",
            self.server.name(key),
        ) {
            Ok(()) => true,
            Err(error) => {
                self.broken.report(key, &error);
                false
            }
        };
        let (keys, scores): (Vec<_>, Vec<_>) = page.iter().filter(is_usable).cloned().unzip();
        let mark_keys: Vec<_> = keys.iter().map(|key| [keys::REDBEAT, key].concat()).collect();
        // The marks are read before the metas. Otherwise an old meta could be seen beside a mark
        // that is no longer pending, and its tick would fire twice.
        let marks = store.client.get(&mark_keys)?;
        // An entry that has been moved to the built-in schedule fires only from there.
        let moved = store
            .client
            .get(&keys.iter().map(|key| entry_key(self.server.name(key))).collect::<Vec<_>>())?;
        let rows = self.server.rows(&keys)?;

        let mut firings = Vec::new();
        let mut fired = Vec::new();
        let mut changes = Vec::new();
        let mut next = Time::MAX;
        for (at, row) in rows.iter().enumerate().filter(|(at, _)| moved[*at].is_none()) {
            let basis = Some(String::from_utf8_lossy(&row.meta).into_owned());
            let pending =
                marks[at].as_ref().and_then(|json| serde_json::from_slice::<Mark>(json).ok());
            let pending = pending.filter(|mark| mark.pending == basis);
            let decided = self.read(row).and_then(|redbeat| {
                let first =
                    redbeat.next(now).filter(|first| *first <= now && redbeat.entry.enabled);
                let (firing, mark) = match (pending, first) {
                    (Some(mark), _) => (Firing::default(), mark),
                    (None, None) => return Ok((redbeat, None)),
                    (None, Some(first)) => {
                        let (ticks, ran_at) = redbeat.due(first, now);
                        let mark = Mark { pending: basis, ran_at, runs: ticks.len() as u64 };
                        (Firing::new(store, &redbeat.entry, &ticks)?, mark)
                    }
                };
                Ok((redbeat, Some((firing, mark))))
            });
            match decided {
                Err(error) => self.broken.report(&row.key, &error),
                Ok((redbeat, None)) => {
                    let due = redbeat.next(now);
                    next = due.filter(|due| *due > now).map_or(next, |due| next.min(due));
                    if redbeat.entry.enabled && scores[at] != Some(score(due) as f64) {
                        changes.push(Update { row, meta: None, score: score(due) });
                    }
                }
                Ok((redbeat, Some((mut firing, mark)))) => {
                    let guard = Txn::new().if_key(&mark_keys[at], marks[at].clone());
                    firing.txn = guard
                        .put(&mark_keys[at], to_json(&mark), Some(MARK_TIME_TO_LIVE))
                        .and(firing.txn);
                    firings.push(firing);
                    fired.push((at, redbeat, mark));
                }
            }
        }
        // The lock is checked again, in case this process has been frozen since the round began.
        if !firings.is_empty() && !self.hold_lock()? {
            return Ok(Time::MAX);
        }
        let mut cleared_marks = Vec::new();
        for ((at, mut redbeat, mark), _) in fired
            .into_iter()
            .zip(Firing::commit(store, firings)?)
            .filter(|(_, is_applied)| *is_applied)
        {
            let meta = redbeat.ran(mark.ran_at, mark.runs);
            changes.push(Update {
                row: &rows[at],
                meta: Some(meta),
                score: score(redbeat.next(now)),
            });
            next = next.min(redbeat.next(now).unwrap_or(Time::MAX));
            let guard = Txn::new().if_key(&mark_keys[at], Some(to_json(&mark)));
            cleared_marks.push(guard.put(
                &mark_keys[at],
                to_json(&Mark { pending: None, ..mark }),
                Some(MARK_TIME_TO_LIVE),
            ));
        }
        self.server.update(&changes)?;
        store.client.commit_all(&cleared_marks)?;
        Ok(next)
    }
}

impl Drop for RedBeatScheduler {
    /// Releases the lock, so that a Celery beat can take over at once. If this instance has another
    /// scheduler, that scheduler takes the lock again.
    fn drop(&mut self) {
        if self.has_lock == Some(true)
            && let Err(error) = self.server.lock(&self.owner(), 0)
        {
            tracing::warn!(%error, "cannot release RedBeat's lock; it will expire");
        }
    }
}
