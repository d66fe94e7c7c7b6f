//! The Redis backend. Each call is one Lua script, and `start.lua` describes the keys.

mod address;
mod connection;
mod locate;
mod server;
mod wire;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, LazyLock, Once};
use std::task::Waker;

use redis::{FromRedisValue, Script};

use self::connection::Connection;
pub use self::server::Server;
use self::wire::Pack;
use crate::commit_id::ANSWER_TTL;
use crate::export::{MAX_PAGE_BYTES, time_left};
use crate::{
    Capacity, Claim, Claimed, CommitId, Cursor, DUE, Error, ErrorKind, FORMAT, LATER, News, Op,
    Part, Result, State, Storage, Stored, Time, Topic, Txn, Values, Verdict, Watch, steps,
};

macro_rules! script {
    ($($file:literal),*) => {
        LazyLock::new(|| Script::new(concat!(include_str!("start.lua"), $(include_str!($file)),*)))
    };
}

static PUSH: LazyLock<Script> = script!("push.lua");
static COMMIT: LazyLock<Script> = script!("common.lua", "commit.lua");
static CLAIM: LazyLock<Script> = script!("common.lua", "claim.lua");
static QUERY: LazyLock<Script> = script!("common.lua", "query.lua");

/// The most keys, tasks, places or permits that one script reads. A longer read takes several
/// scripts, because Redis serves no other client while a script runs.
const MAX_ITEMS_PER_SCRIPT: usize = 1000;

pub(crate) struct Redis {
    url: String,
    prefix: String,
    server: Arc<Server>,
    listener: Once,
}

impl Redis {
    pub fn open(url: &str, instance: &str) -> Result<Self> {
        let prefix = format!("huey:{{{instance}}}:");
        let server = Arc::new(Server::new(url, &prefix)?);
        Ok(Self { url: crate::url::redact(url), prefix, server, listener: Once::new() })
    }

    fn run<T: FromRedisValue>(&self, script: &Script, args: &[&dyn Pack]) -> Result<T> {
        self.run_and(script, args, |_| Ok(()))
    }

    /// Runs a script, and then `after` on the same connection.
    fn run_and<T: FromRedisValue>(
        &self,
        script: &Script,
        args: &[&dyn Pack],
        after: impl FnOnce(&mut Connection) -> Result<()>,
    ) -> Result<T> {
        let mut packed = Vec::new();
        args.to_vec().pack(&mut packed);
        let mut call = script.key(&self.prefix);
        call.arg(FORMAT).arg(packed);
        let done = self.server.with(|redis| {
            let reply = call.invoke(redis)?;
            after(redis).map(|()| reply)
        });
        done.map_err(|error| error.at(&self.url))
    }

    /// Waits until as many replicas as the URL asks for have this connection's writes.
    fn await_replicas(&self, redis: &mut Connection) -> Result<()> {
        let wanted = self.server.address.replicas;
        let timeout = self.server.address.timeout;
        if wanted == 0 {
            return Ok(());
        }
        let milliseconds = (timeout.as_millis() as u64 / 2).min(1000);
        let found: u32 = redis::cmd("WAIT").arg(wanted).arg(milliseconds).query(redis)?;
        let few = || format!("the master has the task, but only {found} of {wanted} replicas do");
        if found >= wanted { Ok(()) } else { Err(Error::new(ErrorKind::Unavailable, few())) }
    }

    /// Reads one batch of keys as [`Op::Put`]s, expired ones included, and says whether there may
    /// be more. If `is_back` is true, it reads downwards from `after`, and `prefix` is the lowest
    /// key.
    fn keys(
        &self,
        is_back: bool,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<(Vec<Op>, bool)> {
        let start =
            if after < prefix && !is_back { format!("[{prefix}") } else { format!("({after}") };
        let is_back = i64::from(is_back);
        let limit = limit.min(MAX_ITEMS_PER_SCRIPT);
        let (now, keys, values, expiries, more): (i64, Vec<String>, Vec<Vec<u8>>, Vec<i64>, bool) =
            self.run(
                &QUERY,
                &[&"keys", &is_back, &start.as_str(), &prefix, &limit, &MAX_PAGE_BYTES],
            )?;
        let put = |((key, value), expires): (_, i64)| Op::Put {
            key,
            value,
            ttl: time_left(expires.into(), now.into()),
        };
        Ok((keys.into_iter().zip(values).zip(expiries).map(put).collect(), more))
    }

    /// Reads batches with [`Redis::keys`] until it has `limit` live keys or there are no more.
    fn live_keys(
        &self,
        is_back: bool,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, Vec<u8>)>> {
        let mut page = Vec::new();
        let mut after = after.to_owned();
        while page.len() < limit {
            let (puts, more) = self.keys(is_back, prefix, &after, (limit - page.len()).max(16))?;
            for op in puts {
                let Op::Put { key, value, ttl } = op else { continue };
                after.clone_from(&key);
                page.extend(ttl.is_none_or(|ttl| !ttl.is_zero()).then_some((key, value)));
            }
            if !more {
                break;
            }
        }
        page.truncate(limit);
        Ok(page)
    }
}

impl fmt::Display for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.url)
    }
}

impl Storage for Redis {
    fn commit(&self, id: CommitId, txns: &[Txn]) -> Result<Vec<Verdict>> {
        Txn::check(txns)?;
        let sender = format!("{:x}", id.sender);
        let sender = sender.as_str();
        let number = id.number as i64;
        let token = id.token().bits() as i64;
        let answer_ttl = ANSWER_TTL.as_secs() as i64;
        let is_new = txns.iter().any(Txn::is_new_work);
        let wait =
            |redis: &mut Connection| if is_new { self.await_replicas(redis) } else { Ok(()) };
        let answer: Vec<u8> = match wire::Pushes::of(txns, token) {
            Some(wire::Pushes { queue, ids, priorities, sizes, row_suffixes }) => {
                let args: [&dyn Pack; _] = [
                    &sender,
                    &number,
                    &answer_ttl,
                    &queue,
                    &ids,
                    &priorities,
                    &sizes,
                    &row_suffixes,
                ];
                self.run_and(&PUSH, &args, wait)?
            }
            None => {
                let changed = News::of(txns);
                let steps = steps::plan(txns);
                let notification = changed.keys + " " + changed.work;
                let is_new = i64::from(is_new);
                let args: [&dyn Pack; _] =
                    [&sender, &number, &token, &notification.trim(), &steps, &answer_ttl, &is_new];
                self.run_and(&COMMIT, &args, wait)?
            }
        };
        Ok(steps::verdicts(txns.len(), wire::failures(&answer)?))
    }

    fn claim(&self, claim: &Claim<'_>) -> Result<Claimed> {
        type Reply = (i64, i64, Vec<String>, Vec<String>, Vec<Option<Vec<u8>>>);
        let (queues, queue_limits): (Vec<&str>, Vec<usize>) = claim.queues.iter().copied().unzip();
        let token = claim.token.bits() as i64;
        let max = claim.max.min(Claim::MAX);
        let (now, next_due, waiting, ids, rows): Reply = self.run(
            &CLAIM,
            &[&claim.lease, &token, &queues, &queue_limits, &max, &claim.max_bytes, &Claim::MAX],
        )?;
        let mut tasks = Vec::with_capacity(ids.len());
        for (id, row) in ids.into_iter().zip(rows) {
            let Some(row) = row else { continue };
            // A claim does not rewrite the row, which still has the task's earlier state.
            let ready = wire::row(id, &row)?;
            let place = claim.lease.into();
            tasks.push(Stored { state: State::Claimed, token: claim.token, place, ..ready });
        }
        Ok(Claimed {
            tasks,
            now: now.into(),
            next_due: Some(next_due.into()).filter(|due| *due < Time::MAX),
            waiting,
        })
    }

    fn get(&self, keys: &[&str]) -> Result<Values> {
        let (now, values): (i64, _) = self.run(&QUERY, &[&"get", &keys.to_vec()])?;
        Ok(Values { now: now.into(), values })
    }

    fn scan(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        self.live_keys(false, prefix, after, limit)
    }

    fn scan_back(&self, from: &str, before: &str, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        self.live_keys(true, from, before, limit)
    }

    fn find(&self, ids: &[&str]) -> Result<Vec<Option<Stored>>> {
        wire::tasks(self.run(&QUERY, &[&"find", &ids.to_vec()])?)
    }

    fn list(
        &self,
        state: State,
        place: &str,
        after: Option<&Cursor>,
        limit: usize,
    ) -> Result<Vec<Stored>> {
        let state = state.letter();
        let mut page = Vec::<Stored>::new();
        while page.len() < limit {
            let last = page.last().map(Stored::cursor);
            let after =
                last.as_ref().or(after).map(|it| (it.rank, it.arrival as i64, it.id.as_str()));
            let batch_size = MAX_ITEMS_PER_SCRIPT.min(limit - page.len());
            let mut args: Vec<&dyn Pack> =
                vec![&"list", &state, &place, &batch_size, &MAX_PAGE_BYTES];
            if let Some((rank, arrival, id)) = &after {
                args.extend([rank as &dyn Pack, arrival, id]);
            }
            let (tasks, more): (_, bool) = self.run(&QUERY, &args)?;
            let before = page.len();
            page.extend(wire::tasks(tasks)?.into_iter().flatten());
            if !more || page.len() == before {
                break;
            }
        }
        Ok(page)
    }

    fn counts(&self, state: State) -> Result<Vec<(String, u64)>> {
        let mut all = Vec::new();
        let mut from = Some("-".to_owned());
        while let Some(start) = from {
            let (places, counts): (Vec<String>, Vec<u64>) = self.run(
                &QUERY,
                &[&"counts", &state.letter(), &start.as_str(), &MAX_ITEMS_PER_SCRIPT, &DUE, &LATER],
            )?;
            from = places.get(MAX_ITEMS_PER_SCRIPT - 1).map(|last| format!("({last}"));
            all.extend(places.into_iter().zip(counts).filter(|it| it.1 > 0));
        }
        Ok(all)
    }

    fn holders(&self, line: &str) -> Result<Vec<String>> {
        let mut all = BTreeSet::new();
        let mut from = Some("0".to_owned());
        while let Some(cursor) = from {
            let (next, holders): (String, Vec<String>) =
                self.run(&QUERY, &[&"holders", &line, &cursor.as_str(), &MAX_ITEMS_PER_SCRIPT])?;
            all.extend(holders);
            from = Some(next).filter(|next| next != "0");
        }
        Ok(all.into_iter().collect())
    }

    fn export(&self, part: Part<'_>) -> Result<Vec<Op>> {
        match part {
            Part::Keys { prefix, after, limit } => Ok(self.keys(false, prefix, after, limit)?.0),
            Part::Permits { after: (holder, line), limit } => {
                let (now, names, expiries): (i64, Vec<String>, Vec<i64>) = self
                    .run(&QUERY, &[&"permits", &holder, &line, &limit.min(MAX_ITEMS_PER_SCRIPT)])?;
                let take = |(name, expires): (String, i64)| {
                    let (holder, line) = name.split_once('\0')?;
                    let ttl = time_left(expires.into(), now.into());
                    Some(Op::Take { line: line.into(), holder: holder.into(), ttl })
                };
                Ok(names.into_iter().zip(expiries).filter_map(take).collect())
            }
            Part::Lines(lines) => {
                let numbers: Vec<Option<i64>> =
                    self.run(&QUERY, &[&"capacities", &lines.to_vec()])?;
                let resize = |(line, number): (&&str, Option<i64>)| {
                    Some(Op::Resize {
                        line: (*line).into(),
                        capacity: Capacity::from_number(number?),
                    })
                };
                Ok(lines.iter().zip(numbers).filter_map(resize).collect())
            }
        }
    }

    fn watch(&self, topic: Topic<'_>, waker: Waker) -> Watch {
        let watch = self.server.notifier.watch(topic, waker);
        self.listener.call_once(|| self.server.listen(format!("{}news", self.prefix)));
        watch
    }

    fn warnings(&self) -> Vec<String> {
        // This asks with INFO, because hosted servers often disable CONFIG.
        let ask =
            |redis: &mut Connection| Ok(redis::cmd("INFO").arg("memory").query::<String>(redis)?);
        eviction_warning(&self.server.with(ask).unwrap_or_default()).into_iter().collect()
    }

    fn sweep(&self, limit: usize) -> Result<usize> {
        self.run(&QUERY, &[&"sweep", &limit])
    }
}

/// Returns a warning if `info`, the reply to `INFO memory`, shows that Redis may evict keys.
pub fn eviction_warning(info: &str) -> Option<String> {
    let policy = info.lines().find_map(|line| line.strip_prefix("maxmemory_policy:"))?.trim();
    (policy != "noeviction").then(|| {
        format!("Redis has maxmemory-policy {policy}, so it may drop what it holds; set it to noeviction")
    })
}
