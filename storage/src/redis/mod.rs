//! The Redis backend. Each call is one Lua script, and `common.lua` describes the keys.

mod server;
mod wire;

use std::fmt;
use std::sync::{Arc, LazyLock, Once};
use std::task::Waker;

use redis::{Connection, FromRedisValue, Script};

use self::server::Server;
use self::wire::Pack;
use crate::pool::Pool;
use crate::txn::ANSWER_LIFE;
use crate::{
    Claim, Claimed, CommitId, Cursor, DUE, FORMAT, LATER, News, Result, State, Storage, Stored,
    Time, Topic, Txn, Values, Verdict, Watch, steps,
};

macro_rules! script {
    ($file:literal) => {
        LazyLock::new(|| Script::new(concat!(include_str!("common.lua"), include_str!($file))))
    };
}

static COMMIT: LazyLock<Script> = script!("commit.lua");
static CLAIM: LazyLock<Script> = script!("claim.lua");
static QUERY: LazyLock<Script> = script!("query.lua");

/// The most keys that one script of a scan looks at.
const STRETCH: usize = 1000;

pub(crate) struct Redis {
    url: String,
    prefix: String,
    server: Arc<Server>,
    pool: Pool<Connection>,
    listener: Once,
}

impl Redis {
    pub fn open(url: &str, instance: &str) -> Result<Self> {
        Ok(Self {
            url: crate::url::redact(url),
            prefix: format!("huey:{{{instance}}}:"),
            server: Arc::new(Server::new(url)?),
            pool: Pool::new(),
            listener: Once::new(),
        })
    }

    fn run<T: FromRedisValue>(&self, script: &Script, args: &[&dyn Pack]) -> Result<T> {
        let mut packed = Vec::new();
        args.to_vec().pack(&mut packed);
        let mut call = script.key(&self.prefix);
        call.arg(FORMAT).arg(packed);
        let done = self.pool.with(|| self.server.connect(), |redis| Ok(call.invoke(redis)?));
        done.map_err(|error| error.at(&self.url))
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
        let news = News::of(txns);
        let (sender, news) = (format!("{:x}", id.sender), news.keys + " " + news.work);
        let (number, token) = (id.number as i64, id.token().bits() as i64);
        let (steps, life) = (steps::plan(txns), ANSWER_LIFE.as_secs() as i64);
        let answer: Vec<u8> =
            self.run(&COMMIT, &[&sender.as_str(), &number, &token, &news.trim(), &steps, &life])?;
        Ok(steps::verdicts(txns.len(), wire::failures(&answer)?))
    }

    fn claim(&self, claim: &Claim<'_>) -> Result<Claimed> {
        type Reply = (i64, i64, Vec<String>, Vec<String>, Vec<Option<Vec<u8>>>);
        let (queues, mosts): (Vec<&str>, Vec<usize>) = claim.queues.iter().copied().unzip();
        let (token, max) = (claim.token.bits() as i64, claim.max.min(Claim::MAX));
        let (now, next_due, mut waiting, ids, rows): Reply = self.run(
            &CLAIM,
            &[&claim.lease, &token, &queues, &mosts, &max, &claim.max_bytes, &Claim::MAX],
        )?;
        waiting.sort();
        let tasks = ids.into_iter().zip(rows).filter_map(|(id, row)| Some(wire::row(id, &row?)));
        let (state, token) = (State::Claimed, claim.token);
        let held = |stored| Stored { state, token, place: claim.lease.into(), ..stored };
        Ok(Claimed {
            tasks: tasks.map(|stored| stored.map(held)).collect::<Result<_>>()?,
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
        let mut from = if after < prefix { format!("[{prefix}") } else { format!("({after}") };
        let mut page = Vec::new();
        while page.len() < limit {
            let stretch = (limit - page.len()).clamp(16, STRETCH);
            let (keys, values): (Vec<String>, Vec<Option<Vec<u8>>>) =
                self.run(&QUERY, &[&"scan", &from.as_str(), &prefix, &stretch])?;
            let more = keys.get(stretch - 1).map(|last| format!("({last}"));
            page.extend(
                keys.into_iter().zip(values).filter_map(|(key, value)| Some((key, value?))),
            );
            let Some(more) = more else { break };
            from = more;
        }
        page.truncate(limit);
        Ok(page)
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
        let after = after.map(|cursor| (cursor.rank, cursor.arrival as i64, cursor.id.as_str()));
        let mut args: Vec<&dyn Pack> = vec![&"list", &state, &place, &limit];
        if let Some((rank, arrival, id)) = &after {
            args.extend([rank as &dyn Pack, arrival, id]);
        }
        Ok(wire::tasks(self.run(&QUERY, &args)?)?.into_iter().flatten().collect())
    }

    fn counts(&self, state: State) -> Result<Vec<(String, u64)>> {
        let (places, counts): (Vec<String>, Vec<u64>) =
            self.run(&QUERY, &[&"counts", &state.letter(), &DUE, &LATER])?;
        let mut counts: Vec<_> = places.into_iter().zip(counts).filter(|it| it.1 > 0).collect();
        counts.sort();
        Ok(counts)
    }

    fn holders(&self, line: &str) -> Result<Vec<String>> {
        let mut holders: Vec<String> = self.run(&QUERY, &[&"holders", &line])?;
        holders.sort();
        Ok(holders)
    }

    fn watch(&self, topic: Topic<'_>, waker: Waker) -> Watch {
        let watch = self.server.bell.watch(topic, waker);
        self.listener.call_once(|| self.server.listen(format!("{}news", self.prefix)));
        watch
    }

    fn warnings(&self) -> Vec<String> {
        // INFO, since hosted servers often switch CONFIG off.
        let ask =
            |redis: &mut Connection| Ok(redis::cmd("INFO").arg("memory").query::<String>(redis)?);
        eviction_warning(&self.pool.with(|| self.server.connect(), ask).unwrap_or_default())
            .into_iter()
            .collect()
    }

    fn sweep(&self, limit: usize) -> Result<usize> {
        self.run(&QUERY, &[&"sweep", &limit])
    }
}

/// What to say of the answer to `INFO memory`.
pub fn eviction_warning(info: &str) -> Option<String> {
    let policy = info.lines().find_map(|line| line.strip_prefix("maxmemory_policy:"))?.trim();
    (policy != "noeviction").then(|| {
        format!("Redis has maxmemory-policy {policy}, so it may drop what it holds; set it to noeviction")
    })
}
