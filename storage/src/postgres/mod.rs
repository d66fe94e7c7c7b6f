//! The Postgres backend. Each call is one of the functions in the folder `sql`.

mod address;
mod buckets;
mod claim;
mod claimed;
mod connect;
mod database;
mod hints;
mod listener;
mod locations;
mod parameters;
mod password_file;
mod schema;
mod session;
mod tls;
mod transport;
mod vacuum;
mod wire;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use crossbeam_channel::Sender;
use tokio_postgres::Row;

use self::buckets::Buckets;
use self::claim::Claims;
use self::database::Database;
use self::hints::SweepHint;
use self::vacuum::Vacuum;
use self::wire::Arg;
use crate::commit_id::ANSWER_TTL;
use crate::export::{MAX_PAGE_BYTES, time_left};
use crate::finishes::Finishes;
use crate::sql::Dialect;
use crate::steps::FailedGuard;
use crate::task::START;
use crate::time::micros;
use crate::{
    Capacity, Claim, ClaimExtras, ClaimReport, Claimed, CommitId, Cursor, DUE, Error, Format,
    LATER, News, Op, Part, Place, Result, Sql, State, Storage, Stored, Token, Topic, Txn,
    UpgradeProgress, Values, Verdict, Watch, steps,
};

pub(crate) struct Postgres {
    database: Arc<Database>,
    /// Tells the listener's threads of a new watcher. The first watch starts those threads.
    new_watcher: OnceLock<Sender<()>>,
    vacuum: Vacuum,
    claims: Claims,
    sweep_hint: SweepHint,
    bucket_sweep_hint: SweepHint,
}

impl Postgres {
    pub fn open(url: &str, instance: &str) -> Result<Self> {
        Ok(Self {
            database: Arc::new(Database::new(url, instance)?),
            new_watcher: OnceLock::new(),
            vacuum: Vacuum::default(),
            claims: Claims::default(),
            sweep_hint: SweepHint::default(),
            bucket_sweep_hint: SweepHint::default(),
        })
    }

    /// Calls a function that sweeps from a hint on, and returns how much it has deleted.
    fn sweep_from(&self, function: &str, hint: &SweepHint, limit: usize) -> Result<usize> {
        let row = self.database.call_one(function, vec![limit.into(), hint.start().into()])?;
        hint.record(row.try_get(1)?);
        Ok(row.try_get::<_, i64>(0)? as usize)
    }

    /// Applies a commit that only finishes tasks. Returns false if it has to be sent as steps.
    fn try_finishes(&self, id: CommitId, txns: &[Txn], changed_keys: &str) -> Result<bool> {
        let has_function = self.database.known_format() > 1;
        let Some(finishes) = has_function.then(|| Finishes::of(txns)).flatten() else {
            return Ok(false);
        };
        let Finishes { ids, tokens, records, others, counters, sums } = finishes;
        // Such a key could be in a bucket, and only the function `commit` moves a key out of one.
        let mut other_keys = others.iter().map(|other| other.key).chain(counters.iter().copied());
        if other_keys.any(|key| buckets::split(key).is_some()) {
            return Ok(false);
        }
        let (buckets, mut records) = Buckets::of(records);
        records.extend(others);
        let located = self.claims.recent.take(&ids, &tokens);
        let location_args = locations::args(&located);
        let mut args = vec![
            (id.sender as i64).into(),
            (id.number as i64).into(),
            micros(ANSWER_TTL).into(),
            changed_keys.into(),
            located.other_ids.into(),
            located.other_tokens.into(),
            Vec::from_iter(records.iter().map(|record| record.key)).into(),
            Vec::from_iter(records.iter().map(|record| record.ttl)).into(),
            Vec::from_iter(records.iter().map(|record| record.value)).into(),
            counters.into(),
            sums.into(),
        ];
        args.extend(buckets.into_args());
        args.extend(location_args);
        Ok(self.database.call_one("finish", args)?.try_get(0)?)
    }
}

impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.database.url)
    }
}

impl Storage for Postgres {
    fn commit(&self, id: CommitId, txns: &[Txn]) -> Result<Vec<Verdict>> {
        Txn::check(txns)?;
        let changed = News::of(txns);
        if self.try_finishes(id, txns, &changed.keys)? {
            return Ok(vec![Verdict::Applied; txns.len()]);
        }
        let numbers = [id.sender, id.number, id.token().bits()].map(|number| number as i64);
        let mut args = Vec::from(numbers.map(Arg::from));
        args.push(micros(ANSWER_TTL).into());
        // Most single enqueues push one ready task, for which there is a cheaper function.
        if let [txn] = txns
            && let ([], [Op::Push { task, place: Place::Now }]) = (txn.guards(), txn.ops())
        {
            args.extend([&task.id, &task.name, &task.queue, &task.group].map(|it| it[..].into()));
            args.extend([i64::from(task.priority).into(), task.body[..].into()]);
            return self.database.call("push", args).map(|_| vec![Verdict::Applied]);
        }
        args.extend([(!changed.work.is_empty()).into(), changed.keys[..].into()]);
        args.extend(wire::commit_args(txns));
        self.claims.recent.forget_those_in(txns);
        let row = self.database.call_one("commit", args)?;
        self.claims.hints.record_commit(txns);
        let refused = row.try_get::<_, Option<Vec<i64>>>(0)?.unwrap_or_default();
        let guards = row.try_get::<_, Option<Vec<i64>>>(1)?.unwrap_or_default();
        let found_values = row.try_get::<_, Option<Vec<Option<Vec<u8>>>>>(2)?.unwrap_or_default();
        let failures = refused.into_iter().zip(guards).zip(found_values);
        let failures = failures.map(|((txn, guard), found)| FailedGuard {
            txn: txn as usize,
            guard: guard as usize,
            found,
        });
        Ok(steps::verdicts(txns.len(), failures))
    }

    fn claim(&self, claim: &Claim<'_>) -> Result<Claimed> {
        Ok(self.claim_with(claim, ClaimExtras::default())?.0)
    }

    fn claim_with(
        &self,
        claim: &Claim<'_>,
        extras: ClaimExtras<'_>,
    ) -> Result<(Claimed, ClaimReport)> {
        self.claims.claim(&self.database, claim, extras)
    }

    fn refuse_replicas(&self) {
        self.database.refuse_standbys();
    }

    fn get(&self, keys: &[&str]) -> Result<Values> {
        let row = self.database.call_one("get", vec![keys.into()])?;
        Ok(Values { now: row.try_get::<_, i64>(0)?.into(), values: row.try_get(1)? })
    }

    fn scan(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        let args = vec![prefix.into(), after.into(), wire::prefix_end(prefix).into(), limit.into()];
        let rows = self.database.call("scan", args)?;
        wire::with_prefix(&rows, prefix).map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    fn scan_back(&self, from: &str, before: &str, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        let rows =
            self.database.call("scan_back", vec![from.into(), before.into(), limit.into()])?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    fn find(&self, ids: &[&str]) -> Result<Vec<Option<Stored>>> {
        let rows = self.database.call("find", vec![ids.into()])?;
        let read = |row| wire::stored(row).map(|stored| (stored.task.id.clone(), stored));
        let found: HashMap<String, Stored> = rows.iter().map(read).collect::<Result<_>>()?;
        Ok(ids.iter().map(|id| found.get(*id).cloned()).collect())
    }

    fn list(
        &self,
        state: State,
        place: &str,
        after: Option<&Cursor>,
        limit: usize,
    ) -> Result<Vec<Stored>> {
        let (rank, arrival) = after.map_or(START, |cursor| (cursor.rank, cursor.arrival));
        let list = format!("{}{place}", state.letter());
        let args = vec![list[..].into(), rank.into(), (arrival as i64).into(), limit.into()];
        self.database.call("list", args)?.iter().map(wire::stored).collect()
    }

    fn counts(&self, state: State) -> Result<Vec<(String, u64)>> {
        let rows =
            self.database.call("counts", vec![state.letter().into(), DUE.into(), LATER.into()])?;
        let read = |row: &Row| Ok((row.try_get(0)?, row.try_get::<_, i64>(1)? as u64));
        let mut counts: Vec<(String, u64)> = rows.iter().map(read).collect::<Result<_>>()?;
        counts.sort();
        Ok(counts)
    }

    fn ready_queues(&self, from: &str, before: &str, limit: usize) -> Result<Vec<String>> {
        if self.database.known_format() < 2 {
            // A claim of format 1 lists every queue, even with the functions of version 0.1.
            let nothing =
                Claim { lease: "", token: Token::fresh(), queues: &[], max: 0, max_bytes: 0 };
            let queues = self.claim(&nothing)?.waiting.into_iter();
            return Ok(queues
                .filter(|it| (from..before).contains(&it.as_str()))
                .take(limit)
                .collect());
        }
        let args = vec![from.into(), before.into(), limit.into()];
        Ok(self.database.call_one("ready_queues", args)?.try_get(0)?)
    }

    fn holders(&self, line: &str) -> Result<Vec<String>> {
        Ok(self.database.call_one("holders", vec![line.into()])?.try_get(0)?)
    }

    fn export(&self, part: Part<'_>) -> Result<Vec<Op>> {
        let (function, args) = match part {
            Part::Keys { prefix, after, limit } => {
                let end = wire::prefix_end(prefix).into();
                (
                    "export_keys",
                    vec![prefix.into(), after.into(), end, limit.into(), MAX_PAGE_BYTES.into()],
                )
            }
            Part::Permits { after: (holder, line), limit } => {
                ("export_permits", vec![holder.into(), line.into(), limit.into()])
            }
            Part::Lines(lines) => ("export_lines", vec![lines.into()]),
        };
        let read = |row: &Row| {
            let number = |column| row.try_get::<_, i64>(column);
            let ttl = || Ok::<_, Error>(time_left(number(2)?.into(), number(3)?.into()));
            let name = row.try_get(0)?;
            Ok(match part {
                Part::Keys { .. } => Op::Put { key: name, value: row.try_get(1)?, ttl: ttl()? },
                Part::Permits { .. } => {
                    Op::Take { line: name, holder: row.try_get(1)?, ttl: ttl()? }
                }
                Part::Lines(_) => {
                    Op::Resize { line: name, capacity: Capacity::from_number(number(1)?) }
                }
            })
        };
        let prefix = if let Part::Keys { prefix, .. } = part { prefix } else { "" };
        wire::with_prefix(&self.database.call(function, args)?, prefix).map(read).collect()
    }

    fn watch(&self, topic: Topic<'_>, waker: Waker) -> Watch {
        let watch = self.database.notifier.watch(topic, waker);
        if !self.database.is_pooled() {
            let _ = self.new_watcher.get_or_init(|| listener::start(&self.database)).try_send(());
        }
        watch
    }

    fn warnings(&self) -> Vec<String> {
        let rows = self.database.call("warnings", Vec::new()).unwrap_or_default();
        let of_schema = self.database.run(|it| schema::warnings(it, &self.database.address.schema));
        rows.iter()
            .filter_map(|row| row.try_get(0).ok())
            .chain(of_schema.unwrap_or_default())
            .collect()
    }

    fn migrate(&self) -> Result<()> {
        self.database.migrate()
    }

    fn has_server(&self) -> bool {
        true
    }

    fn format(&self) -> Result<Format> {
        Ok(match self.database.read_format()? {
            format @ schema::FORMAT => Format::Current(format),
            format => Format::Outdated(format),
        })
    }

    fn upgrade(&self, progress: UpgradeProgress<'_>) -> Result<()> {
        self.database.upgrade(progress)
    }

    fn sql(&self) -> Option<Sql> {
        let schema = &self.database.address.schema;
        Some(Sql {
            instance: self.database.instance.clone(),
            enqueue: format!("SELECT {schema}.enqueue($1::text)"),
            put: format!("SELECT {schema}.put($1::text)"),
            dialect: Dialect::Postgres,
            schema: schema.clone(),
            set_up_script: schema::set_up,
            is_set_up: self.database.is_set_up(),
        })
    }

    fn sweep(&self, limit: usize) -> Result<usize> {
        // Format 1 may have the released functions, and another process may have upgraded it.
        let is_latest = self.database.known_format() == schema::FORMAT
            || self.database.read_format()? == schema::FORMAT;
        let swept = if is_latest {
            let records = self.sweep_from("sweep_buckets", &self.bucket_sweep_hint, limit)?;
            records + self.sweep_from("sweep_from", &self.sweep_hint, limit - records)?
        } else {
            self.database.call_one("sweep", vec![limit.into()])?.try_get::<_, i64>(0)? as usize
        };
        self.vacuum.start_if_needed(&self.database).map(|()| swept)
    }
}
