//! The Redis backend. Each call is one Lua script, and `lua/start.lua` describes the keys.

mod address;
mod commit;
mod connection;
mod finish;
mod locate;
mod packed;
mod request;
mod scan;
mod scripts;
mod server;
mod transaction;
mod wire;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Once};
use std::task::Waker;

use self::connection::Connection;
use self::packed::Position;
use self::scan::Range;
use self::scripts::{CLAIM, MAX_ITEMS_PER_SCRIPT, MIGRATE, Scripts};
pub use self::server::Server;
use self::wire::Pack;
use crate::export::{MAX_PAGE_BYTES, time_left};
use crate::recent_claims::RecentClaims;
use crate::{
    Capacity, Claim, ClaimExtras, ClaimReport, Claimed, CommitId, Cursor, DUE, Format, LATER, Op,
    Part, Result, State, Storage, Stored, Time, Topic, Txn, UpgradeProgress, Values, Verdict,
    Watch,
};

pub(crate) struct Redis {
    scripts: Scripts,
    listener: Once,
    packed_claims: RecentClaims<Position>,
}

impl Redis {
    pub fn open(url: &str, instance: &str) -> Result<Self> {
        let prefix = format!("huey:{{{instance}}}:");
        let server = Arc::new(Server::new(url, &prefix)?);
        let scripts = Scripts::new(url, prefix, server);
        Ok(Self { scripts, listener: Once::new(), packed_claims: RecentClaims::default() })
    }

    /// Runs a query that goes through a hash or a sorted set with a cursor, until its end.
    fn scan_names(&self, query: &str, place: &str) -> Result<BTreeSet<String>> {
        let mut all = BTreeSet::new();
        let mut from = Some("0".to_owned());
        while let Some(cursor) = from {
            let (next, names): (String, Vec<String>) =
                self.scripts.query(&[&query, &place, &&*cursor, &MAX_ITEMS_PER_SCRIPT])?;
            all.extend(names);
            from = Some(next).filter(|next| next != "0");
        }
        Ok(all)
    }

    /// Lists the tasks under a lease, in order of id. No list of them is stored, because it would
    /// slow down every claim for the sake of this rare call.
    fn list_claimed(&self, lease: &str, after: Option<&str>, limit: usize) -> Result<Vec<Stored>> {
        let ids = self.scan_names("claimed", lease)?;
        let ids = Vec::from_iter(ids.iter().map(String::as_str).filter(|id| Some(*id) > after));
        let mut unread = &ids[..];
        let mut page = Vec::new();
        while page.len() < limit && !unread.is_empty() {
            let batch = &unread[..unread.len().min(limit - page.len()).min(MAX_ITEMS_PER_SCRIPT)];
            let (tasks, _): (_, bool) =
                self.scripts.query(&[&"tasks", &batch.to_vec(), &MAX_PAGE_BYTES])?;
            let tasks = wire::tasks(tasks)?;
            unread = &unread[tasks.len()..];
            let is_held = |task: &Stored| task.state == State::Claimed && task.place == lease;
            page.extend(tasks.into_iter().flatten().filter(is_held));
        }
        Ok(page)
    }
}

impl fmt::Display for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.scripts.url)
    }
}

impl Storage for Redis {
    fn commit(&self, id: CommitId, txns: &[Txn]) -> Result<Vec<Verdict>> {
        Txn::check(txns)?;
        commit::commit(&self.scripts, &self.packed_claims, id, txns)
    }

    fn claim(&self, claim: &Claim<'_>) -> Result<Claimed> {
        Ok(self.claim_with(claim, ClaimExtras::default())?.0)
    }

    fn claim_with(
        &self,
        claim: &Claim<'_>,
        extras: ClaimExtras<'_>,
    ) -> Result<(Claimed, ClaimReport)> {
        type Reply = (i64, i64, BTreeSet<String>, bool, Vec<u8>, Option<Vec<u8>>);
        let (queues, queue_limits): (Vec<&str>, Vec<usize>) = claim.queues.iter().copied().unzip();
        let args: [&dyn Pack; _] = [
            &Vec::from_iter([claim.lease].into_iter().chain(extras.key)),
            &(claim.token.bits() as i64),
            &queues,
            &queue_limits,
            &claim.max.min(Claim::MAX),
            &claim.max_bytes,
            &Claim::MAX,
            &i64::from(!extras.is_quick),
        ];
        let (now, next_due, waiting, is_packed, tasks, value): Reply =
            self.scripts.run(&CLAIM, &args)?;
        let tasks = if is_packed {
            let ids = wire::member_ids(&tasks)?;
            let positions = (0..).map(|index| Position { claimed_at: now, index });
            self.packed_claims.remember(claim.token, ids.iter().copied().zip(positions));
            wire::claimed_rows(&ids, self.scripts.read_rows(&ids)?, claim)?
        } else {
            wire::claimed(&tasks, claim)?
        };
        let claimed = Claimed {
            tasks,
            now: now.into(),
            next_due: Some(next_due.into()).filter(|due| *due < Time::MAX),
            waiting: waiting.into_iter().collect(),
        };
        let value = extras.key.map(|_| Values { now: now.into(), values: vec![value] });
        Ok((claimed, ClaimReport { value, ..ClaimReport::default() }))
    }

    fn refuse_replicas(&self) {
        self.scripts.refuse_replicas();
    }

    fn get(&self, keys: &[&str]) -> Result<Values> {
        let (now, values): (i64, _) = self.scripts.query(&[&"get", &keys.to_vec()])?;
        Ok(Values { now: now.into(), values })
    }

    fn scan(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        self.scripts.live_keys(Range::Forward { prefix }, after, limit)
    }

    fn scan_back(&self, from: &str, before: &str, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        self.scripts.live_keys(Range::Back { from }, before, limit)
    }

    fn find(&self, ids: &[&str]) -> Result<Vec<Option<Stored>>> {
        wire::tasks(self.scripts.query(&[&"find", &ids.to_vec()])?)
    }

    fn list(
        &self,
        state: State,
        place: &str,
        after: Option<&Cursor>,
        limit: usize,
    ) -> Result<Vec<Stored>> {
        if state == State::Claimed {
            return self.list_claimed(place, after.map(|cursor| cursor.id.as_str()), limit);
        }
        let state = state.letter();
        let mut page = Vec::<Stored>::new();
        while page.len() < limit {
            let last = page.last().map(Stored::cursor);
            let after = last.as_ref().or(after).map(|it| (it.rank, it.arrival as i64));
            let batch_size = MAX_ITEMS_PER_SCRIPT.min(limit - page.len());
            let mut args: Vec<&dyn Pack> =
                vec![&"list", &state, &place, &batch_size, &MAX_PAGE_BYTES];
            if let Some((rank, arrival)) = &after {
                args.extend([rank as &dyn Pack, arrival]);
            }
            let (tasks, more): (_, bool) = self.scripts.query(&args)?;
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
            let (places, counts, next): (Vec<String>, Vec<u64>, _) = self.scripts.query(&[
                &"counts",
                &state.letter(),
                &start.as_str(),
                &MAX_ITEMS_PER_SCRIPT,
                &DUE,
                &LATER,
            ])?;
            from = next;
            all.extend(places.into_iter().zip(counts).filter(|it| it.1 > 0));
        }
        all.sort();
        Ok(all)
    }

    fn ready_queues(&self, from: &str, before: &str, limit: usize) -> Result<Vec<String>> {
        self.scripts.query(&[&"ready_queues", &from, &before, &limit])
    }

    fn holders(&self, line: &str) -> Result<Vec<String>> {
        Ok(self.scan_names("holders", line)?.into_iter().collect())
    }

    fn export(&self, part: Part<'_>) -> Result<Vec<Op>> {
        match part {
            Part::Keys { prefix, after, limit } => self.scripts.export_keys(prefix, after, limit),
            Part::Permits { after: (holder, line), limit } => {
                let (now, names, expiries): (i64, Vec<String>, Vec<i64>) = self
                    .scripts
                    .query(&[&"permits", &holder, &line, &limit.min(MAX_ITEMS_PER_SCRIPT)])?;
                let take = |(name, expires): (String, i64)| {
                    let (holder, line) = name.split_once('\0')?;
                    let ttl = time_left(expires.into(), now.into());
                    Some(Op::Take { line: line.into(), holder: holder.into(), ttl })
                };
                Ok(names.into_iter().zip(expiries).filter_map(take).collect())
            }
            Part::Lines(lines) => {
                let numbers: Vec<Option<i64>> =
                    self.scripts.query(&[&"capacities", &lines.to_vec()])?;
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
        let watch = self.scripts.server.notifier.watch(topic, waker);
        self.listener
            .call_once(|| self.scripts.server.listen(format!("{}news", self.scripts.prefix)));
        watch
    }

    fn warnings(&self) -> Vec<String> {
        // This asks with INFO, because hosted servers often disable CONFIG.
        let ask =
            |redis: &mut Connection| Ok(redis::cmd("INFO").arg("memory").query::<String>(redis)?);
        eviction_warning(&self.scripts.server.with(ask).unwrap_or_default()).into_iter().collect()
    }

    fn sweep(&self, limit: usize) -> Result<usize> {
        // Callers take a count below the limit to mean that nothing is left, so a script that stops
        // early is followed by another.
        let (mut keys, mut permits, mut is_cut_short) = (0, 0, true);
        while is_cut_short {
            let args: [&dyn Pack; _] =
                [&"sweep", &(limit - keys), &(limit - permits), &MAX_PAGE_BYTES];
            let swept: (usize, usize, bool) = self.scripts.query(&args)?;
            (keys, permits, is_cut_short) = (keys + swept.0, permits + swept.1, swept.2);
        }
        Ok(keys + permits)
    }

    fn has_server(&self) -> bool {
        true
    }

    fn format(&self) -> Result<Format> {
        Ok(self.scripts.format_and_time()?.0)
    }

    fn upgrade(&self, progress: UpgradeProgress<'_>) -> Result<()> {
        let mut seen = 0;
        let mut keys_at_start = None;
        let mut next = Some(String::new());
        while let Some(after) = next {
            let (last, count, keys): (_, u64, u64) =
                self.scripts.run(&MIGRATE, &[&&*after, &MAX_ITEMS_PER_SCRIPT, &MAX_PAGE_BYTES])?;
            seen += count;
            if count > 0 {
                progress("keys", seen, seen.max(*keys_at_start.get_or_insert(keys)));
            }
            next = last;
        }
        Ok(())
    }
}

/// Returns a warning if `info`, the reply to `INFO memory`, shows that Redis may evict keys.
pub fn eviction_warning(info: &str) -> Option<String> {
    let policy = info.lines().find_map(|line| line.strip_prefix("maxmemory_policy:"))?.trim();
    (policy != "noeviction").then(|| {
        format!("Redis has maxmemory-policy {policy}, so it may drop what it holds; set it to noeviction")
    })
}
