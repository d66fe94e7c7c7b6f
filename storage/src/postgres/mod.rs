//! The Postgres backend. Each call is one of the functions in the `.sql` files beside this.

mod address;
mod listener;
mod schema;
mod server;
mod tls;
mod vacuum;
mod wire;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;

use crossbeam_channel::Sender;
use postgres::error::SqlState;
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::ToSql;
use postgres::{Client, Row};

use self::address::Address;
pub(crate) use self::schema::set_up;
use self::schema::{Ddl, Installed};
use self::server::Connection;
use self::vacuum::Vacuum;
use self::wire::Arg;
use crate::export::{PAGE_BYTES, time_left};
use crate::local::tables::START;
use crate::pool::Pool;
use crate::time::micros;
use crate::txn::ANSWER_LIFE;
use crate::watch::locked;
use crate::{
    Bell, Capacity, Claim, Claimed, CommitId, Cursor, DUE, Error, LATER, News, Op, Part, Place,
    Result, Sql, State, Storage, Stored, Time, Topic, Txn, Values, Verdict, Watch, steps,
};

pub(crate) struct Postgres {
    database: Arc<Database>,
    new_watcher: OnceLock<Sender<()>>,
    vacuum: Vacuum,
}

/// What the listener's threads share with callers.
struct Database {
    url: String,
    instance: String,
    address: Arc<Address>,
    /// A call has gone through, so the schema is there.
    is_set_up: AtomicBool,
    pool: Pool<Connection>,
    /// A migration has a connection outside the pool, so only one runs at a time.
    migration: Mutex<()>,
    bell: Bell,
}

impl Postgres {
    pub fn open(url: &str, instance: &str) -> Result<Self> {
        let address = Arc::new(Address::parse(url)?);
        let database = Database {
            url: crate::url::redact(url),
            instance: instance.into(),
            is_set_up: AtomicBool::new(false),
            pool: Pool::new(address.pool_size),
            address,
            migration: Mutex::default(),
            bell: Bell::default(),
        };
        let (new_watcher, vacuum) = Default::default();
        Ok(Self { database: Arc::new(database), new_watcher, vacuum })
    }
}

impl Database {
    /// Calls a function of the schema with the instance and then `args`.
    fn call(&self, function: &str, mut args: Vec<Arg>) -> Result<Vec<Row>> {
        args.insert(0, self.instance.as_str().into());
        let slots: Vec<_> = (1..=args.len()).map(|number| format!("${number}")).collect();
        let sql = format!("SELECT * FROM {}.{function}({})", self.address.schema, slots.join(", "));
        self.run(move |client| {
            let typed = args.iter().map(|arg| (&*arg.0 as &(dyn ToSql + Sync), arg.1.clone()));
            let typed: Vec<_> = typed.collect();
            loop {
                match client.query_typed(&sql, &typed) {
                    // One side of a deadlock always goes through, so this ends.
                    Err(error) if error.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED) => {}
                    rows => {
                        // Behind a pooler, what another client listened for may arrive here.
                        let mut strays = client.notifications();
                        if !strays.is_empty() {
                            strays.iter().count()?;
                        }
                        return Ok(rows?);
                    }
                }
            }
        })
    }

    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Client) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let connect = || Connection::spawn(self.address.clone(), self.address.ddl);
        let done = self.pool.with(connect, |it| it.run(work)).map_err(|it| it.at(&self.url))?;
        self.is_set_up.store(true, Relaxed);
        Ok(done)
    }

    fn installed(&self) -> Result<Option<Installed>> {
        let name = self.address.schema.clone();
        self.run(move |client| schema::installed(client, &name))
    }

    fn call_one(&self, function: &str, args: Vec<Arg>) -> Result<Row> {
        last(&mut self.call(function, args)?)
    }
}

fn last(rows: &mut Vec<Row>) -> Result<Row> {
    rows.pop().ok_or_else(|| Error::damaged("a function of the schema returned no row"))
}

impl fmt::Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.database.url)
    }
}

impl Storage for Postgres {
    fn commit(&self, id: CommitId, txns: &[Txn]) -> Result<Vec<Verdict>> {
        Txn::check(txns)?;
        let news = News::of(txns);
        let numbers = [id.sender, id.number, id.token().bits()].map(|number| number as i64);
        let mut args = Vec::from(numbers.map(Arg::from));
        args.push(micros(ANSWER_LIFE).into());
        if let [txn] = txns
            && let ([], [Op::Push { task, place: Place::Now }]) = (txn.guards(), txn.ops())
        {
            args.extend([&task.id, &task.name, &task.queue, &task.group].map(|it| it[..].into()));
            args.extend([i64::from(task.priority).into(), task.body[..].into()]);
            return self.database.call("push", args).map(|_| vec![Verdict::Applied]);
        }
        args.extend([(!news.work.is_empty()).into(), news.keys[..].into()]);
        args.extend(wire::commit_args(txns));
        let row = self.database.call_one("commit", args)?;
        let refused = row.try_get::<_, Option<Vec<i64>>>(0)?.unwrap_or_default();
        let guards = row.try_get::<_, Option<Vec<i64>>>(1)?.unwrap_or_default();
        let findings = row.try_get::<_, Option<Vec<Option<Vec<u8>>>>>(2)?.unwrap_or_default();
        let failures = refused.into_iter().zip(guards).zip(findings);
        Ok(steps::verdicts(txns.len(), failures.map(|((txn, guard), found)| (txn, guard, found))))
    }

    fn claim(&self, claim: &Claim<'_>) -> Result<Claimed> {
        let (queues, mosts): (Vec<&str>, Vec<i64>) =
            claim.queues.iter().map(|&(queue, most)| (queue, wire::count(most))).unzip();
        let args = vec![
            claim.lease.into(),
            (claim.token.bits() as i64).into(),
            queues[..].into(),
            mosts.into(),
            claim.max.min(Claim::MAX).into(),
            claim.max_bytes.into(),
            Claim::MAX.into(),
        ];
        let mut rows = self.database.call("claim", args)?;
        let summary = last(&mut rows)?;
        let read = |row: &Row| Ok((row.try_get(9)?, wire::claimed(row, claim.lease, claim.token)?));
        let mut tasks: Vec<(i32, Stored)> = rows.iter().map(read).collect::<Result<_>>()?;
        tasks.sort_by_key(|(turn, it)| (*turn, -i64::from(it.task.priority), it.arrival));
        Ok(Claimed {
            tasks: tasks.into_iter().map(|(_, stored)| stored).collect(),
            now: summary.try_get::<_, i64>("_time")?.into(),
            next_due: summary.try_get::<_, Option<i64>>("_next_due")?.map(Time::from),
            waiting: summary.try_get("_waiting")?,
        })
    }

    fn get(&self, keys: &[&str]) -> Result<Values> {
        let row = self.database.call_one("get", vec![keys.into()])?;
        Ok(Values { now: row.try_get::<_, i64>(0)?.into(), values: row.try_get(1)? })
    }

    fn scan(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        let args = vec![prefix.into(), after.into(), wire::past(prefix).into(), limit.into()];
        let rows = self.database.call("scan", args)?;
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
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

    fn holders(&self, line: &str) -> Result<Vec<String>> {
        Ok(self.database.call_one("holders", vec![line.into()])?.try_get(0)?)
    }

    fn export(&self, part: Part<'_>) -> Result<Vec<Op>> {
        let (function, args) = match part {
            Part::Keys { prefix, after, limit } => {
                let end = wire::past(prefix).into();
                (
                    "export_keys",
                    vec![prefix.into(), after.into(), end, limit.into(), PAGE_BYTES.into()],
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
        self.database.call(function, args)?.iter().map(read).collect()
    }

    fn watch(&self, topic: Topic<'_>, waker: Waker) -> Watch {
        let watch = self.database.bell.watch(topic, waker);
        if !self.database.address.pgbouncer {
            let _ = self.new_watcher.get_or_init(|| listener::start(&self.database)).try_send(());
        }
        watch
    }

    fn warnings(&self) -> Vec<String> {
        let rows = self.database.call("warnings", Vec::new()).unwrap_or_default();
        let outdated = self.database.installed().ok().flatten().and_then(|it| it.warning());
        rows.iter().filter_map(|row| row.try_get(0).ok()).chain(outdated).collect()
    }

    fn migrate(&self) -> Result<()> {
        let database = &self.database;
        if matches!(database.installed(), Ok(Some(found)) if !found.is_outdated()) {
            return Ok(());
        }
        let _turn = locked(&database.migration);
        let connection = Connection::spawn(database.address.clone(), Ddl::Required)?;
        connection.run(|_| Ok(())).map_err(|error| error.at(&database.url))
    }

    fn sql(&self) -> Option<Sql> {
        let Database { instance, address, is_set_up, .. } = &*self.database;
        Some(Sql::postgres(instance, &address.schema, is_set_up.load(Relaxed)))
    }

    fn sweep(&self, limit: usize) -> Result<usize> {
        let row = self.database.call_one("sweep", vec![limit.into()])?;
        let swept = row.try_get::<_, i64>(0)? as usize;
        self.vacuum.consider(&self.database).map(|()| swept)
    }
}
