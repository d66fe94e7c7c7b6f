//! Firing RedBeat's entries. Two storages cannot commit together, so a tick commits on the task
//! storage with a mark that names the meta it came from. The meta is written afterwards, and
//! whoever finds the mark still pending writes it in place of firing.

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
use crate::schedule::redbeat::server::{Row, Server, score};
use crate::schedule::redbeat::settings::RedBeat;
use crate::schedule::stored::entry_key;
use crate::types::error::{Error, Result};
use crate::types::names::check_name;

const PAGE: usize = 500;
/// How many entries that are not due are read at each round, in case their meta has been edited.
const PATROL: usize = 100;
const MARK_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

/// Enqueues the ticks of the entries in RedBeat's schedule.
pub struct RedBeatScheduler {
    pub(super) schedule: Schedule,
    pub(super) server: Server,
    /// Whether the lock was this instance's at the last round.
    has_lock: Option<bool>,
    broken: BrokenEntries,
    patrolled: usize,
}

#[derive(Serialize, Deserialize)]
struct Mark {
    /// The meta that was fired from, until the new one has been written.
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
            patrolled: 0,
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
        let (now, read) = (self.schedule.store().client.time()?, Instant::now());
        let (due, later) = self.server.due(now)?;
        let mut next = later.map_or(Time::MAX, |score| Time::from((score * 1e6) as i64));
        let patrol = self.server.range(self.patrolled, PATROL)?;
        self.patrolled = if patrol.len() < PATROL { 0 } else { self.patrolled + PATROL };

        let patrol = patrol
            .into_iter()
            .filter(|(_, score)| !(0.0..=now.micros() as f64 / 1e6).contains(score));
        let all: Vec<_> = due
            .into_iter()
            .map(|key| (key, None))
            .chain(patrol.map(|it| (it.0, Some(it.1))))
            .collect();
        for page in all.chunks(PAGE) {
            next = next.min(self.fire(page, now)?);
        }
        Ok(next.since(now).saturating_sub(read.elapsed()))
    }

    fn warn(&self) -> Result<()> {
        let (right, wrong) = (self.server.key(":schedule"), self.server.key("schedule"));
        if self.server.ask::<String>(cmd("TYPE").arg(&wrong))? == "zset" {
            tracing::warn!(
                "{wrong} has members, but RedBeat's schedule is {right}; those in {wrong} do not fire"
            );
        }
        let memory = self.server.ask::<String>(cmd("INFO").arg("memory")).unwrap_or_default();
        huey_storage::eviction_warning(&memory)
            .into_iter()
            .for_each(|it| tracing::warn!("RedBeat: {it}"));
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
        let read = definition.and_then(|it| {
            RedBeatEntry::read(
                &self.schedule.store().config.registry,
                name,
                it,
                &row.meta,
                &self.server.settings,
            )
        });
        read.map_err(|why| Error::Invalid(format!("RedBeat's entry {name:?}: {why}")))
    }

    /// Fires those of some entries that are due, mends their scores, and returns their next tick.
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
        // The marks before the metas: a meta is then never older than a mark that is not pending.
        let marks = store.client.get(&mark_keys)?;
        let moved = store
            .client
            .get(&keys.iter().map(|it| entry_key(self.server.name(it))).collect::<Vec<_>>())?;
        let rows = self.server.rows(&keys)?;

        let (mut firings, mut fired, mut changes, mut next) =
            (Vec::new(), Vec::new(), Vec::new(), Time::MAX);
        for (at, row) in rows.iter().enumerate().filter(|(at, _)| moved[*at].is_none()) {
            let basis = Some(String::from_utf8_lossy(&row.meta).into_owned());
            let pending = marks[at].as_ref().and_then(|it| serde_json::from_slice::<Mark>(it).ok());
            let pending = pending.filter(|mark| mark.pending == basis);
            let decided = self.read(row).and_then(|foreign| {
                let first =
                    foreign.next(now).filter(|first| *first <= now && foreign.entry.enabled);
                let (firing, mark) = match (pending, first) {
                    (Some(mark), _) => (Firing::default(), mark),
                    (None, None) => return Ok((foreign, None)),
                    (None, Some(first)) => {
                        let (ticks, ran_at) = foreign.due(first, now);
                        let mark = Mark { pending: basis, ran_at, runs: ticks.len() as u64 };
                        (Firing::new(store, &foreign.entry, &ticks)?, mark)
                    }
                };
                Ok((foreign, Some((firing, mark))))
            });
            match decided {
                Err(error) => self.broken.report(&row.key, &error),
                Ok((foreign, None)) => {
                    let due = foreign.next(now);
                    next = due.filter(|due| *due > now).map_or(next, |due| next.min(due));
                    if foreign.entry.enabled && scores[at] != Some(score(due) as f64) {
                        changes.push((row, None, score(due)));
                    }
                }
                Ok((foreign, Some((mut firing, mark)))) => {
                    let guard = Txn::new().if_key(&mark_keys[at], marks[at].clone());
                    firing.txn =
                        guard.put(&mark_keys[at], to_json(&mark), Some(MARK_LIFE)).and(firing.txn);
                    firings.push(firing);
                    fired.push((at, foreign, mark));
                }
            }
        }
        // Asked again, in case this process has been frozen since the round began.
        if !firings.is_empty() && !self.hold_lock()? {
            return Ok(Time::MAX);
        }
        let mut settled = Vec::new();
        for ((at, mut foreign, mark), _) in
            fired.into_iter().zip(Firing::commit(store, firings)?).filter(|it| it.1)
        {
            let meta = foreign.ran(mark.ran_at, mark.runs);
            changes.push((&rows[at], Some(meta), score(foreign.next(now))));
            next = next.min(foreign.next(now).unwrap_or(Time::MAX));
            let guard = Txn::new().if_key(&mark_keys[at], Some(to_json(&mark)));
            settled.push(guard.put(
                &mark_keys[at],
                to_json(&Mark { pending: None, ..mark }),
                Some(MARK_LIFE),
            ));
        }
        self.server.update(&changes)?;
        store.client.commit_all(&settled)?;
        Ok(next)
    }
}

impl Drop for RedBeatScheduler {
    /// Lets a Celery beat take over at once. Another scheduler of this instance takes it back.
    fn drop(&mut self) {
        if self.has_lock == Some(true) {
            let _ = self.server.lock(&self.owner(), 0);
        }
    }
}
