//! RedBeat's keys in Redis: the sorted set of entries by their next tick, a hash for each entry,
//! and the lock of whoever schedules.

use huey_storage::{Error as StorageError, ErrorKind, RedisServer, Time, redact};
use redis::{Cmd, Connection, FromRedisValue, RedisResult, cmd};

use super::RedBeat;
use crate::{Error, Result};

const LOCK: &str = include_str!("lock.lua");
const UPDATE: &str = include_str!("update.lua");

pub(super) struct Server {
    pub settings: RedBeat,
    redis: RedisServer,
}

/// An entry as Redis has it.
pub(super) struct Row {
    pub key: String,
    pub definition: Option<Vec<u8>>,
    pub meta: Vec<u8>,
}

/// RedBeat's score: whole seconds, or -1 for an entry with no tick left.
pub(super) fn score(next: Option<Time>) -> i64 {
    next.map_or(-1, |next| next.micros() / 1_000_000)
}

impl Server {
    pub fn new(settings: &RedBeat) -> Result<Self> {
        let wrong =
            |error| Error::Invalid(format!("RedBeat at {}: {error}", redact(&settings.url)));
        let redis = RedisServer::new(&settings.url, &settings.prefix).map_err(wrong)?;
        Ok(Self { redis: redis.timeout(settings.timeout), settings: settings.clone() })
    }

    pub fn key(&self, name: &str) -> String {
        [&self.settings.prefix, name].concat()
    }

    pub fn name<'a>(&self, key: &'a str) -> &'a str {
        key.strip_prefix(&self.settings.prefix).unwrap_or(key)
    }

    pub fn with<T>(&mut self, work: impl FnOnce(&mut Connection) -> RedisResult<T>) -> Result<T> {
        self.redis.with(|connection| Ok(work(connection)?)).map_err(|error| {
            let message = format!("RedBeat at {}: {error}", redact(&self.settings.url));
            StorageError::new(ErrorKind::Unavailable, message).into()
        })
    }

    pub fn ask<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        self.with(|connection| command.query(connection))
    }

    /// Takes or renews the lock for `milliseconds`, or frees it if that is 0. Says whether
    /// `owner` had it or got it.
    pub fn lock(&mut self, owner: &str, milliseconds: u64) -> Result<bool> {
        let key = self.key(":lock");
        self.ask(cmd("EVAL").arg(LOCK).arg(1).arg(key).arg(owner).arg(milliseconds))
    }

    /// Keys and scores, by rank.
    pub fn range(&mut self, first: usize, count: usize) -> Result<Vec<(String, f64)>> {
        let index = self.key(":schedule");
        let found: Vec<(Vec<u8>, f64)> =
            self.ask(cmd("ZRANGE").arg(index).arg(first).arg(first + count - 1).arg("WITHSCORES"))?;
        Ok(found
            .into_iter()
            .map(|(key, score)| (String::from_utf8_lossy(&key).into(), score))
            .collect())
    }

    /// The keys that are due by `now`, and the score after those.
    pub fn due(&mut self, now: Time) -> Result<(Vec<String>, Option<f64>)> {
        let (index, now) = (self.key(":schedule"), now.micros() as f64 / 1e6);
        let due: Vec<Vec<u8>> = self.ask(cmd("ZRANGEBYSCORE").arg(&index).arg(0).arg(now))?;
        let later: Vec<(Vec<u8>, f64)> =
            self.ask(cmd("ZRANGEBYSCORE").arg(&index).arg(format!("({now}")).arg(&[
                "+inf",
                "WITHSCORES",
                "LIMIT",
                "0",
                "1",
            ]))?;
        Ok((
            due.iter().map(|key| String::from_utf8_lossy(key).into()).collect(),
            later.first().map(|it| it.1),
        ))
    }

    pub fn rows(&mut self, keys: &[String]) -> Result<Vec<Row>> {
        let mut pipe = redis::pipe();
        // A key that is no hash reads as a missing entry, and fails no other.
        let read = "local row = redis.pcall('HMGET', KEYS[1], 'definition', 'meta') return {row[1] or false, row[2] or ''}";
        keys.iter().for_each(|key| _ = pipe.cmd("EVAL").arg(read).arg(1).arg(key));
        let rows: Vec<(Option<Vec<u8>>, Vec<u8>)> =
            if keys.is_empty() { Vec::new() } else { self.with(|it| pipe.query(it))? };
        Ok(keys
            .iter()
            .zip(rows)
            .map(|(key, (definition, meta))| Row { key: key.clone(), definition, meta })
            .collect())
    }

    /// Sets each entry's score, and its meta if there is one, unless it has changed since its row.
    pub fn update(&mut self, changes: &[(&Row, Option<String>, i64)]) -> Result<()> {
        let (mut pipe, index) = (redis::pipe(), self.key(":schedule"));
        for (row, meta, score) in changes {
            pipe.cmd("EVAL").arg(UPDATE).arg(2).arg(&row.key).arg(&index);
            pipe.arg(&row.definition).arg(&row.meta).arg(score).arg(meta);
        }
        if changes.is_empty() { Ok(()) } else { self.with(|connection| pipe.exec(connection)) }
    }
}
